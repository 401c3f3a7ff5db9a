"""Which of a table's columns plays which part."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import pandas as pd

from dmlsweep.errors import InputError, unknown
from dmlsweep.tables.columns import tidy

_ROW_NAMES = ("", "Unnamed: 0", "rownames", "...1")
# One column may play several of these parts, such as a panel's unit.
_LABELS = {"the cluster", "absorbed", "the groups"}


class Finder:
    """The table's own name for a column, whatever letter case and spaces it was typed in."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        self._alike = defaultdict(list)
        for column in columns:
            self._alike[column.casefold()].append(column)

    def one(self, wanted: object) -> str:
        name = tidy(wanted)
        candidates = self._alike.get(name.casefold(), [])
        matches = [column for column in candidates if column == name] or candidates
        if not matches:
            raise unknown("column", name, self._columns)
        if len(matches) > 1:
            raise InputError(f"{len(matches)} columns are named {name!r}; rename all but one")
        return matches[0]

    def optional(self, wanted: object) -> str | None:
        if wanted is not None and not pd.api.types.is_scalar(wanted):
            raise InputError(f"expected the name of one column, not a {type(wanted).__name__}")
        return None if wanted is None else self.one(wanted)

    def several(self, wanted: Iterable[object] | None) -> list[str]:
        names = [wanted] if isinstance(wanted, str | int) else () if wanted is None else wanted
        return list(dict.fromkeys(map(self.one, names)))


@dataclass(frozen=True)
class Roles:
    outcome: str
    treatment: str
    cluster: str | None
    absorb: list[str]
    instruments: list[str]
    weights: str | None
    by: str | None
    categorical: set[str]

    def __post_init__(self) -> None:
        for (first, name), (second, other) in combinations(self.parts, 2):
            if name == other and not {first, second} <= _LABELS:
                raise InputError(f"{name!r} can be only one of {first} and {second}")

    @property
    def parts(self) -> list[tuple[str, str]]:
        """Each column that is not just a control, after its part."""
        parts = [
            ("the outcome", self.outcome),
            ("the treatment", self.treatment),
            *(("an instrument", name) for name in self.instruments),
            ("the weights", self.weights),
            ("the cluster", self.cluster),
            *(("absorbed", name) for name in self.absorb),
            ("the groups", self.by),
        ]
        return [(part, name) for part, name in parts if name is not None]

    def controls(
        self, find: Finder, columns: Sequence[str], named: Sequence[str] | None, skipped: set[str]
    ) -> list[str]:
        """The `named` ones, or else all columns without a part. None is among the `skipped`."""
        taken = {name for _, name in self.parts}
        if named is None:
            chosen = find.several(c for c in columns if c not in taken and c not in skipped)
        else:
            chosen = [name for name in find.several(named) if name not in skipped]
        among = set(chosen)
        for part, name in self.parts:
            # Survey weights are often worth adjusting for.
            if name in among and part not in (*_LABELS, "the weights"):
                raise InputError(f"{name!r} is {part}, so it cannot be a control")
        if idle := sorted(self.categorical - among - taken):
            raise InputError(f"{idle[0]!r} is declared categorical, but is not among the controls")
        return [name for name in chosen if name not in self.absorb]

    def adjusts_for_cluster(self, controls: Collection[str], excluded: Collection[str]) -> bool:
        declared = self.cluster in self.categorical and self.cluster not in excluded
        return self.cluster not in self.absorb and (declared or self.cluster in controls)


def row_names(frame: pd.DataFrame) -> dict[str, str]:
    """R and pandas save the row names as a first column without a name."""
    labelled = len(frame.columns) and frame.columns[0] in _ROW_NAMES and frame.iloc[:, 0].is_unique
    return {frame.columns[0]: "row names"} if labelled else {}
