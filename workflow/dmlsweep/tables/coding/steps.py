"""The steps that turn a table into a Data, with a record of what each dropped or recoded."""

from typing import Any

import numpy as np
import pandas as pd

from dmlsweep.core.data import MAX_GROUPS, Data, check_size
from dmlsweep.core.levels import is_constant_within
from dmlsweep.core.source import Source
from dmlsweep.errors import InputError
from dmlsweep.tables.categories import Categories
from dmlsweep.tables.coding import panels, targets
from dmlsweep.tables.coding.coder import RoleCoder
from dmlsweep.tables.coding.controls import CodedControls
from dmlsweep.tables.coding.missing import refuse_dropping_many
from dmlsweep.tables.coding.roles import Roles
from dmlsweep.tables.columns import Column, is_missing


class CodingSteps:
    """A table on its way to becoming a Data. The steps must be taken in this order:

    1. The constructor converts every column with a role other than a control's. It drops the rows
       that lack an outcome or a treatment, or have a weight of zero.
    2. `read_controls` converts the controls.
    3. `drop_incomplete` drops the rows with other missing values.
    4. `code_targets` codes Y and D. Only now is it known which of their levels remain.
    5. `absorb` settles which columns are fixed effects.
    6. `data` assembles the result.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        roles: Roles,
        coder: RoleCoder,
        left_out: dict[str, str],
        arms: bool,
    ) -> None:
        """`left_out` says why columns are not controls; `arms`, whether D's levels are arms."""
        self.table = table
        self.roles = roles
        self.coder = coder
        self.left_out = left_out
        # The positions in `table` of the rows that remain. The next three hold only those rows.
        self.rows = np.arange(len(table))
        self.role_columns: dict[str, Column] = {}
        self.controls = CodedControls([], np.empty((0, len(table))), {})
        self.absorbed: dict[str, np.ndarray] = {}
        # The arguments of Data and of Source that the steps work out.
        self.data_fields: dict[str, Any] = {}
        self.source_fields: dict[str, Any] = {}

        self._read_targets(arms)
        if roles.weights is not None:
            self._read_weights(roles.weights)
        # An instrument is read as a control is: as a number, or as a category.
        for name in roles.instruments:
            self.role_columns[name] = coder.control(self._cells(name))
        for factor in (roles.cluster, roles.by, *roles.absorb):
            if factor is not None:
                self.role_columns[factor] = coder.factor(self._cells(factor))

    def _read_targets(self, arms: bool) -> None:
        outcome = self.roles.outcome
        treatment = self.roles.treatment
        y = self.coder.target(self.table[outcome], labels_form_scale=True)
        d: Column
        if arms:
            d = self.coder.factor(self.table[treatment])
        else:
            d = self.coder.target(self.table[treatment], labels_form_scale=False)
        targets.refuse_total_row(y, outcome, self.table.index[-1])
        self.role_columns[outcome] = y
        self.role_columns[treatment] = d
        lacks_either = is_missing(y) | is_missing(d)
        if lacks_either.all():
            raise InputError(f"no row has both {outcome!r} and {treatment!r}")
        self.source_fields["without_outcome_or_treatment"] = self._drop_rows(lacks_either)

    def _read_weights(self, name: str) -> None:
        weights = self.coder.quantity(self._cells(name))
        if not weights.any():
            raise InputError(f"the weights in {name!r} are all zero")
        self.role_columns[name] = weights
        self.source_fields["zero_weight_rows"] = self._drop_rows(weights == 0)

    def read_controls(self, names: list[str], named: bool) -> None:
        """An empty control is an error if the user `named` the controls, and is else left out."""
        # Selecting all rows of a wide table would be a needless copy.
        table = self.table if len(self.rows) == len(self.table) else self.table.iloc[self.rows]
        self.controls = CodedControls.read(table, names, self.coder)
        empty = self.controls.names_where(np.isnan(self.controls.columns).all(axis=1))
        if empty and named:
            raise InputError(f"control {empty[0]!r} has no values")
        self._leave_out(dict.fromkeys(empty, "empty"))

    def drop_incomplete(self, choice: str | None) -> None:
        """Drop the rows with a missing value, and leave out the controls that are then constant.

        `choice` is the user's "drop" or "impute", or None. Under "impute" a row stays if it lacks
        only controls, as nothing else is ever imputed.
        """
        missing_in_controls = np.isnan(self.controls.columns)
        # A missing weight is refused later, and is no reason to drop its row.
        missing_in_roles = {
            name: is_missing(column)
            for name, column in self.role_columns.items()
            if name != self.roles.weights
        }
        counts = dict(
            zip(self.controls.names, missing_in_controls.sum(axis=1).tolist(), strict=True)
        )
        counts |= {name: int(mask.sum()) for name, mask in missing_in_roles.items()}
        missing_counts = {name: count for name, count in counts.items() if count}

        cluster = self.roles.cluster
        if choice is None and cluster in missing_counts:
            where = self._describe_rows(missing_in_roles[cluster])
            raise InputError(
                f"the cluster {cluster!r} is missing {where}. "
                'Fill it in, or drop such rows with --missing drop (missing="drop" in Python)'
            )
        not_imputable = np.any(list(missing_in_roles.values()), axis=0)
        incomplete = not_imputable | missing_in_controls.any(axis=0)
        dropped = not_imputable if choice == "impute" else incomplete
        refuse_dropping_many(
            int(dropped.sum()), len(dropped), missing_counts, user_chose=choice is not None
        )
        self.source_fields["missing"] = missing_counts
        self.source_fields["incomplete_rows"] = int(incomplete.sum())
        self.source_fields["dropped_rows"] = self._drop_rows(dropped)
        self._leave_out(dict.fromkeys(self.controls.constant_names(), "constant"))

    def code_targets(self, treated: object, event: object, baseline: object) -> None:
        """Code D and Y as numbers. Each argument is a level that the user named, or None.

        `treated` is D's level that becomes 1, and `event` is Y's. With a `baseline`, D's levels are
        arms that are each compared with that one.
        """
        treatment = self.roles.treatment
        self.source_fields["levels"] = {}
        if baseline is None:
            d = self._code_target("treatment", treatment, treated)
            note = targets.dose_note(d, treatment)
            if note is not None:
                self.coder.notes.append(note)
        else:
            baseline = self.coder.level_label(treatment, baseline)
            d, arms = targets.as_arms(self._factor(treatment), treatment, baseline)
            self.data_fields["arms"] = arms
        self.data_fields["d"] = d
        self.data_fields["y"] = self._code_target("outcome", self.roles.outcome, event)

    def _code_target(
        self, role: targets.TargetRole, name: str, positive_level: object
    ) -> np.ndarray:
        label = self.coder.level_label(name, positive_level)
        values, low_and_high = targets.as_numbers(self.role_columns[name], role, name, label)
        if low_and_high is not None:
            self.source_fields["levels"][role] = low_and_high
        return values

    def absorb(self, with_cluster: bool) -> None:
        """Settle the fixed effects: those that the user named, and a panel's unit and period.

        `with_cluster` says that the user made the cluster a control, which is done by absorbing it.
        """
        cluster = self.roles.cluster
        self.absorbed = {name: self._factor(name).codes for name in self.roles.absorb}
        if with_cluster and cluster is not None:
            self._absorb_cluster(cluster)
        # If whole clusters are treated, two controls may determine the treatment by accident, since
        # each of a few clusters can fall into a cell of its own. That is no panel.
        if cluster is None or not self._is_constant_within(self.data_fields["d"], cluster):
            self._absorb_unit_and_period()
        # A control that varies only between periods is spanned by their effects.
        self._leave_out(panels.period_level_controls(self.absorbed, self.controls))

    def _absorb_cluster(self, name: str) -> None:
        """Absorb the clusters, unless that would absorb the treatment or an instrument too."""
        assigned = {"treatment": [self.data_fields["d"]], "instrument": self._instruments()}
        for role, columns in assigned.items():
            if any(self._is_constant_within(column, name) for column in columns):
                self.coder.notes.append(
                    f"The {role} is constant within the clusters of {name!r}, as in a "
                    "cluster-randomised trial, so they are neither absorbed nor a control."
                )
                return
        self.absorbed = {name: self._factor(name).codes} | self.absorbed
        self.coder.notes.append(
            f"The clusters of {name!r} are absorbed as fixed effects, so only what varies within "
            "them counts."
        )

    def _absorb_unit_and_period(self) -> None:
        pair = panels.find_unit_and_period(self.data_fields["d"], self.absorbed, self.controls)
        if pair is None:
            return
        categories = {
            self.controls.names[j]: each for j, each in self.controls.categories().items()
        }
        # A period that holds numbers stays a control.
        added = {name: categories[name].codes for name in pair if name in categories}
        self.absorbed |= added
        self.controls = self.controls.without(added)
        unit, period = pair
        self.coder.notes.append(
            f"{unit!r} and {period!r} together fix the treatment, like a panel's unit and "
            f"period, so the levels of {' and '.join(map(repr, added))} are absorbed as "
            "additive fixed effects."
        )

    def data(self, imputations: int, coded_missing: dict[str, int]) -> Data:
        """`coded_missing` counts the cells of each column that held a code for a missing value."""
        roles = self.roles
        x, names, widths = self.controls.design_matrix()
        source = Source(
            outcome=roles.outcome,
            treatment=roles.treatment,
            controls=tuple(self.controls.names),
            widths=widths,
            cluster=roles.cluster,
            rows=self.rows,
            left_out=self.left_out,
            absorbed=tuple(self.absorbed),
            instruments=tuple(roles.instruments),
            weights=roles.weights,
            by=roles.by,
            coded_missing=coded_missing,
            notes=tuple(self.coder.notes),
            **self.source_fields,
        )
        return Data(
            x=x,
            names=names,
            clusters=None if roles.cluster is None else self._factor(roles.cluster).codes,
            imputations=imputations if np.isnan(x).any() else 0,
            source=source,
            instruments=np.transpose(self._instruments()) if roles.instruments else None,
            sample_weight=None if roles.weights is None else self._checked_weights(roles.weights),
            absorb=np.transpose(list(self.absorbed.values())) if self.absorbed else None,
            groups=None if roles.by is None else self._group_labels(roles.by),
            **self.data_fields,
        )

    def _instruments(self) -> list[np.ndarray]:
        """The instruments as (n,) columns. A category has a dummy for each level but one."""
        instruments = []
        for name in self.roles.instruments:
            column = self.role_columns[name]
            if isinstance(column, Categories) and len(column.levels) > 2:
                check_size(len(self.rows), len(column.levels))
                for code in range(1, len(column.levels)):
                    instruments.append((column.codes == code).astype(float))
            else:
                values, _ = targets.as_numbers(column, "instrument", name, positive_level=None)
                instruments.append(values)
        return instruments

    def _checked_weights(self, name: str) -> np.ndarray:
        weights = np.asarray(self.role_columns[name])
        for fault, mask in (("missing", np.isnan(weights)), ("negative", weights < 0)):
            if mask.any():
                raise InputError(
                    f"the weight {name!r} is {fault} {self._describe_rows(mask)}. "
                    "Correct it, or make it 0 to leave the row out"
                )
        return weights

    def _group_labels(self, name: str) -> np.ndarray:
        column = self._factor(name)
        count = len(column.levels)
        if not 2 <= count <= MAX_GROUPS:
            raise InputError(f"there must be 2 to {MAX_GROUPS} groups, but {name!r} has {count:,}")
        cells = self._cells(name)
        # Numbers stay numbers, so that group 2 sorts before group 10.
        if cells.dtype.kind in "iuf" and name not in self.coder.value_labels:
            return cells.to_numpy()
        return np.array(column.levels)[column.codes]

    def _cells(self, name: str) -> pd.Series:
        """The table's column, unconverted, in the rows that remain."""
        return self.table[name].iloc[self.rows]

    def _factor(self, name: str) -> Categories:
        column = self.role_columns[name]
        assert isinstance(column, Categories)
        return column

    def _is_constant_within(self, values: np.ndarray, factor: str) -> bool:
        return bool(is_constant_within(values, self._factor(factor).codes))

    def _describe_rows(self, mask: np.ndarray) -> str:
        """Name the first of these rows by the table's own index, and count them, for a message."""
        first = self.table.index[self.rows[mask][0]]
        return f"in row {first} ({mask.sum():,} in all)"

    def _drop_rows(self, mask: np.ndarray) -> int:
        """Drop these rows from every converted column, and return their number."""
        if mask.any():
            kept = np.flatnonzero(~mask)
            self.rows = self.rows[kept]
            self.controls = self.controls.take(kept)
            for name, column in self.role_columns.items():
                self.role_columns[name] = column.take(kept)
        return int(mask.sum())

    def _leave_out(self, reasons: dict[str, str]) -> None:
        """Drop these controls, and record the reason for each."""
        self.left_out |= reasons
        self.controls = self.controls.without(reasons)
