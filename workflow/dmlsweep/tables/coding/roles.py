"""Which of a table's columns has which role: the outcome, the treatment, a control and so on."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import pandas as pd

from dmlsweep.errors import InputError, unknown
from dmlsweep.tables.cells import tidy

# What pandas, R and readr call a first column of row names.
_ROW_NAME_HEADERS = ("", "Unnamed: 0", "rownames", "...1")
# One column may have several of these roles, as a panel's unit does.
_FACTOR_ROLES = {"the cluster", "absorbed", "the groups"}
# A column with one of these may be a control too. Survey weights are often worth adjusting for.
_ROLES_OPEN_TO_CONTROLS = {*_FACTOR_ROLES, "the weights"}


class ColumnFinder:
    """Finds the table's name for a column, whatever letter case and spaces the user typed it in."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        self._by_folded_name = defaultdict(list)
        for column in columns:
            self._by_folded_name[column.casefold()].append(column)

    def one(self, wanted: object) -> str:
        """Find exactly one column. A match in the same letter case comes first."""
        name = tidy(wanted)
        matches = self._by_folded_name.get(name.casefold(), [])
        if name in matches:
            matches = [column for column in matches if column == name]
        if not matches:
            raise unknown("column", name, self._columns)
        if len(matches) > 1:
            raise InputError(f"{len(matches)} columns are named {name!r}; rename all but one")
        return matches[0]

    def optional(self, wanted: object) -> str | None:
        if wanted is None:
            return None
        if not pd.api.types.is_scalar(wanted):
            raise InputError(f"expected the name of one column, not a {type(wanted).__name__}")
        return self.one(wanted)

    def several(self, wanted: Iterable[object] | None) -> list[str]:
        """Find each column once. A single name need not be in a list."""
        if wanted is None:
            return []
        if isinstance(wanted, str | int):
            return [self.one(wanted)]
        return list(dict.fromkeys(map(self.one, wanted)))


@dataclass(frozen=True)
class Roles:
    """The columns that the arguments of `from_frame` name, as the table spells them."""

    outcome: str
    treatment: str
    cluster: str | None
    absorb: list[str]
    instruments: list[str]
    weights: str | None
    by: str | None
    categorical: set[str]

    def __post_init__(self) -> None:
        for (role, name), (other_role, other_name) in combinations(self.assignments, 2):
            if name == other_name and not {role, other_role} <= _FACTOR_ROLES:
                raise InputError(f"{name!r} can be only one of {role} and {other_role}")

    @property
    def assignments(self) -> list[tuple[str, str]]:
        """(role, column) for each role other than a control's, in the words of the messages."""
        pairs = [
            ("the outcome", self.outcome),
            ("the treatment", self.treatment),
            *(("an instrument", name) for name in self.instruments),
            ("the weights", self.weights),
            ("the cluster", self.cluster),
            *(("absorbed", name) for name in self.absorb),
            ("the groups", self.by),
        ]
        return [(role, name) for role, name in pairs if name is not None]

    def controls(
        self,
        find: ColumnFinder,
        columns: Sequence[str],
        named: Sequence[str] | None,
        skipped: set[str],
    ) -> list[str]:
        """List the controls: those `named`, or else all columns without a role.

        Columns that are `skipped` or absorbed are never among them.
        """
        with_role = {name for _, name in self.assignments}
        if named is None:
            # Finding them refuses a name that two columns share.
            controls = find.several(
                name for name in columns if name not in with_role and name not in skipped
            )
        else:
            controls = [name for name in find.several(named) if name not in skipped]
        control_set = set(controls)
        for role, name in self.assignments:
            if name in control_set and role not in _ROLES_OPEN_TO_CONTROLS:
                raise InputError(f"{name!r} is {role}, so it cannot be a control")
        unused = self.categorical - control_set - with_role
        if unused:
            raise InputError(
                f"{min(unused)!r} is declared categorical, but is not among the controls"
            )
        return [name for name in controls if name not in self.absorb]

    def adjusts_for_cluster(self, controls: Collection[str], excluded: Collection[str]) -> bool:
        """Whether the user made the cluster a control, by naming it or declaring it categorical."""
        declared = self.cluster in self.categorical and self.cluster not in excluded
        return self.cluster not in self.absorb and (declared or self.cluster in controls)


def row_name_column(frame: pd.DataFrame) -> dict[str, str]:
    """Find a first column of row names, as R and pandas save one, with the reason to omit it."""
    if len(frame.columns) == 0:
        return {}
    first = frame.columns[0]
    if first in _ROW_NAME_HEADERS and frame.iloc[:, 0].is_unique:
        return {first: "row names"}
    return {}
