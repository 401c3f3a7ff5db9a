"""Categorical columns: their levels, the levels' order, and which of two levels means yes."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dmlsweep.errors import InputError
from dmlsweep.tables.cells import MISSING, UNSAVED_FORMULA, tidy, unsaved_formula_error

_YES_WORDS = (
    {"yes", "y", "true", "t", "on", "with"}
    | {"treated", "treatment", "treat", "exposed", "intervention", "active", "eligible"}
    | {"ja", "oui", "sí", "si", "sim", "wahr", "vrai"}
)
_NO_WORDS = (
    {"no", "n", "false", "f", "off", "without", "none", "never"}
    | {"control", "untreated", "unexposed", "placebo", "ineligible", "comparison", "baseline"}
    | {"usual care", "standard care", "standard", "sham", "waitlist"}
    | {"nein", "non", "não", "falsch", "faux"}
)
# What turns one level into its opposite, as in "insured" and "uninsured".
_NEGATING_PREFIX = r"(un|in|im|ir|il|dis|non|not|no|never|without)[ _-]?"
# How a level that means no may start, whatever the other level is.
_NEGATIVE_START = r"(no|not|non|never|without)[ _-]|control|placebo"


@dataclass(frozen=True)
class Categories:
    # (n,): each row's index into `levels`, or −1 where it is missing.
    codes: np.ndarray
    levels: tuple[str, ...]

    @classmethod
    def from_text(cls, cells: pd.Series, declared: bool) -> "Categories":
        """Order the levels alphabetically, or as a pandas category has them.

        Two spellings of one level are refused, unless the user `declared` the column categorical.
        """
        codes, distinct = pd.factorize(cells)
        labels = [tidy(value) for value in distinct]
        if UNSAVED_FORMULA in labels:
            raise unsaved_formula_error(cells)
        labels = _unify_yes_and_no(labels)
        levels = sorted(
            set(labels).difference(MISSING), key=lambda level: (level.casefold(), level)
        )
        if isinstance(cells.dtype, pd.CategoricalDtype):
            order = {tidy(level).casefold(): i for i, level in enumerate(cells.cat.categories)}
            levels.sort(key=lambda level: order[level.casefold()])
        if not declared:
            _refuse_two_spellings(cells.name, levels)
        code_of_level = {level: code for code, level in enumerate(levels)}
        new_codes = [code_of_level.get(label, -1) for label in labels]
        # pandas codes a missing cell as −1, which picks the last entry.
        return cls(np.array([*new_codes, -1])[codes], tuple(levels))

    @classmethod
    def from_numbers(cls, cells: pd.Series) -> "Categories":
        """Make a level of each distinct number, in ascending order."""
        codes, distinct = pd.factorize(cells, sort=True)
        return cls(codes, tuple(map(tidy, distinct.tolist())))

    def take(self, rows: np.ndarray) -> "Categories":
        """Keep these rows, and only the levels that occur in them."""
        codes = self.codes[rows]
        present = np.unique(codes[codes >= 0])
        codes = np.where(codes < 0, -1, np.searchsorted(present, codes))
        return Categories(codes, tuple(self.levels[code] for code in present))

    def float_codes(self) -> np.ndarray:
        """(n,): the codes, with NaN where one is missing."""
        return np.where(self.codes < 0, np.nan, self.codes)

    def positive_code(self) -> int:
        """Which of two levels means yes. If their words do not tell, it is the later one."""
        first, second = map(str.casefold, self.levels)
        return 0 if _yes_score(first, second) > _yes_score(second, first) else 1


def _yes_score(level: str, other_level: str) -> int:
    """1 for a level that means yes, −1 for one that means no or negates the other, and else 0."""
    score = 0
    if level in _YES_WORDS:
        score += 1
    negates_other = re.fullmatch(_NEGATING_PREFIX + re.escape(other_level), level)
    if level in _NO_WORDS or negates_other or re.match(_NEGATIVE_START, level):
        score -= 1
    return score


def _unify_yes_and_no(labels: list[str]) -> list[str]:
    """Spell a word for yes or no as it first occurs, since "Yes" and "YES" can only be one level.

    Single letters are left alone: "t" and "T" may well be two codes.
    """
    first_spellings: dict[str, str] = {}
    unified = []
    for label in labels:
        word = label.casefold()
        first_spellings.setdefault(word, label)
        if len(label) > 1 and (word in _YES_WORDS or word in _NO_WORDS):
            unified.append(first_spellings[word])
        else:
            unified.append(label)
    return unified


def _refuse_two_spellings(name: object, levels: list[str]) -> None:
    """Refuse levels that differ only in their letter case or in a final point."""
    first_spellings: dict[str, str] = {}
    for level in levels:
        other = first_spellings.setdefault(level.casefold().rstrip("."), level)
        if other != level:
            raise InputError(
                f"column {name!r} has both {other!r} and {level!r}. Spell them alike, "
                "or declare the column categorical if they are different levels"
            )
