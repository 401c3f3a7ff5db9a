"""Numbers with value labels, as Stata, SPSS and SAS keep them.

A label does not make its column a category: an age may have one only for 999, "Refused". So the
file's reader keeps the numbers, which are called codes, and passes the labels on. Here `values` is
a column of codes (n,), with NaN where one is missing.
"""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from dmlsweep.errors import InputError
from dmlsweep.tables.categories import Categories
from dmlsweep.tables.cells import tidy

# The key in a frame's `attrs` of a mapping from each column's name to its Labels.
VALUE_LABELS = "value_labels"
Labels = Mapping[float, str]

_NONRESPONSE_LABEL = re.compile(
    r"\b(refus\w*|missing|unknown|(don.?t|do not|does not) know|dk|n/?a|niu|no (answer|response)|"
    r"inap\w*|skip\w*|declined?|prefer not|"
    r"not (applicable|asked|answered|ascertained|available|in universe|known|reported|stated))\b",
    re.IGNORECASE,
)
# Surveys code non-response as a negative number, or as one such as 9, 97, 998, 77 or 888.
_NONRESPONSE_CODE = re.compile(r"-\d+|9*[789]|7{2,}|8{2,}")
# Enough for a note to show a whole seven-point scale.
_MAX_LABELS_SHOWN = 7


def observed_codes(values: np.ndarray) -> np.ndarray:
    return np.unique(values[~np.isnan(values)])


def as_categories(values: np.ndarray, labels: Labels) -> Categories:
    """Make a level of each code, in ascending order. Codes that share a label stay apart."""
    codes = observed_codes(values)
    names = {}
    for code in codes.tolist():
        label = tidy(labels.get(code, ""))
        names[code] = label if label else tidy(code)
    counts = Counter(names.values())
    levels = tuple(
        name if counts[name] == 1 else f"{name} ({tidy(code)})" for code, name in names.items()
    )
    return Categories(np.where(np.isnan(values), -1, np.searchsorted(codes, values)), levels)


def refuse_nonresponse_codes(name: object, values: np.ndarray, labels: Labels) -> None:
    """Refuse a code such as 999, "Refused", in a column that is to be used as a quantity.

    Such a code is known by its English label, or else by lying apart from the unlabelled values.
    """
    codes = observed_codes(values).tolist()
    suspects = [code for code in codes if _NONRESPONSE_LABEL.search(labels.get(code, ""))]
    remaining = [code for code in codes if code not in suspects]
    unlabelled = [code for code in remaining if code not in labels]
    if len(unlabelled) > 1:
        for code in remaining:
            # A label with a number in it, such as "95 or more", describes a quantity.
            if code not in labels or re.search(r"\d", labels[code]):
                continue
            if _lies_off_scale(code, unlabelled[0], unlabelled[-1], remaining):
                suspects.append(code)
    if suspects:
        listed = ", ".join(f"{tidy(code)} ({labels[code]!r})" for code in suspects)
        raise InputError(
            f"column {name!r} has {listed} among its numbers. If that means a missing value, give "
            f"--missing-codes {','.join(map(tidy, suspects))} (missing_codes= in Python); "
            "otherwise declare the column categorical, or save it without labels"
        )


def _lies_off_scale(code: float, low: float, high: float, codes: list[float]) -> bool:
    """Whether a labelled code is no point of the scale whose unlabelled values span low to high.

    The ends of a scale are often labelled too, but they follow on from the other `codes`.
    """
    inner_neighbour = code + 1 if code < low else code - 1
    if code == 0 or low <= code <= high or inner_neighbour in codes:
        # A −1 next to 0, 1, 2, … is suspect all the same, unless the scale is symmetric about 0.
        is_symmetric = min(codes) == -max(codes)
        return code < 0 <= low and not is_symmetric
    distance = max(low - code, code - high)
    return _NONRESPONSE_CODE.fullmatch(tidy(code)) is not None or distance > high - low


def used_as_numbers_note(name: object, values: np.ndarray, labels: Labels) -> str | None:
    """Tell the user that labelled codes are taken as a quantity, if any such code occurs."""
    codes = observed_codes(values).tolist()
    labelled = [f"{tidy(code)} = {labels[code]}" for code in codes if code in labels]
    if not labelled:
        return None
    listed = ", ".join(labelled[:_MAX_LABELS_SHOWN])
    if len(labelled) > _MAX_LABELS_SHOWN:
        listed += ", ..."
    return f"The codes of {name!r} are used as numbers ({listed})."


def code_to_label(level: object, labels: Labels) -> object:
    """Give the label of a level that the user named by its code. Any other name stays as it is."""
    if tidy(level) in labels.values():
        return level
    by_code = {tidy(code): label for code, label in labels.items()}
    return by_code.get(tidy(level), level)
