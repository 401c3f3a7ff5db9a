"""Numbers with value labels, as Stata, SPSS and SAS keep them."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from dmlsweep.errors import InputError
from dmlsweep.tables.columns import Categories, tidy

# The key in a frame's `attrs` of each column's labels, by their codes.
VALUE_LABELS = "value_labels"
Labels = Mapping[float, str]

_NO_ANSWER = re.compile(
    r"\b(refus\w*|missing|unknown|(don.?t|do not|does not) know|dk|n/?a|niu|no (answer|response)|"
    r"inap\w*|skip\w*|declined?|prefer not|"
    r"not (applicable|asked|answered|ascertained|available|in universe|known|reported|stated))\b",
    re.IGNORECASE,
)
_USUAL_CODE = re.compile(r"-\d+|9*[789]|7{2,}|8{2,}")


def observed(values: np.ndarray) -> np.ndarray:
    return np.unique(values[~np.isnan(values)])


def as_categories(values: np.ndarray, labels: Labels) -> Categories:
    """In the order of the codes. Codes that share a label stay apart."""
    codes = observed(values)
    names = [tidy(labels.get(code, code)) or tidy(code) for code in codes.tolist()]
    counts = Counter(names)
    levels = (
        name if counts[name] == 1 else f"{name} ({tidy(code)})"
        for name, code in zip(names, codes.tolist(), strict=True)
    )
    return Categories(np.where(np.isnan(values), -1, np.searchsorted(codes, values)), tuple(levels))


def refuse_unanswered(name: object, values: np.ndarray, labels: Labels) -> None:
    """A code for "refused" and the like must not pass for a quantity."""
    codes = observed(values).tolist()
    suspects = [code for code in codes if _NO_ANSWER.search(labels.get(code, ""))]
    rest = [code for code in codes if code not in suspects]
    plain = [code for code in rest if code not in labels]
    if len(plain) > 1:
        # A label with a number in it, such as "95 or more", describes a quantity.
        worded = [code for code in rest if code in labels and not re.search(r"\d", labels[code])]
        suspects += [code for code in worded if _stands_apart(code, plain[0], plain[-1], rest)]
    if suspects:
        listed = ", ".join(f"{tidy(code)} ({labels[code]!r})" for code in suspects)
        raise InputError(
            f"column {name!r} has {listed} among its numbers. If that means a missing value, give "
            f"--missing-codes {','.join(map(tidy, suspects))} (missing_codes= in Python); "
            "otherwise declare the column categorical, or save it without labels"
        )


def _stands_apart(code: float, low: float, high: float, codes: list[float]) -> bool:
    """Unlike the labelled ends of a scale, which follow on from the unlabelled values."""
    if code == 0 or low <= code <= high or (code + 1 if code < low else code - 1) in codes:
        return code < 0 <= low and min(codes) != -max(codes)
    return bool(_USUAL_CODE.fullmatch(tidy(code))) or max(low - code, code - high) > high - low


def describe(name: object, values: np.ndarray, labels: Labels) -> str | None:
    shown = [
        f"{tidy(code)} = {labels[code]}" for code in observed(values).tolist() if code in labels
    ]
    listed = ", ".join(shown[:7]) + ", ..." * (len(shown) > 7)
    return f"The codes of {name!r} are used as numbers ({listed})." if shown else None


def level_of(chosen: object, labels: Labels) -> object:
    """A level may be named by its code."""
    by_code = {tidy(code): label for code, label in labels.items()}
    return chosen if tidy(chosen) in labels.values() else by_code.get(tidy(chosen), chosen)
