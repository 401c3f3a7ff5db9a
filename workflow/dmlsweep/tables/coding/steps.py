"""The steps from a table's cells to its Data."""

from typing import Any

import numpy as np
import pandas as pd

from dmlsweep.core.data import MAX_GROUPS, Data, check_size
from dmlsweep.core.levels import is_constant_within
from dmlsweep.core.source import Source
from dmlsweep.errors import InputError
from dmlsweep.tables.coding import panels, targets
from dmlsweep.tables.coding.coder import Coder
from dmlsweep.tables.coding.controls import CodedControls
from dmlsweep.tables.coding.missing import refuse_losing_many
from dmlsweep.tables.coding.roles import Roles
from dmlsweep.tables.columns import Categories, Column, at, is_missing


class Coding:
    """Its public methods are called in their order. Each column holds the rows that remain."""

    def __init__(
        self, table: pd.DataFrame, roles: Roles, coder: Coder, left_out: dict[str, str], arms: bool
    ) -> None:
        self.table, self.roles, self.coder, self.left_out = table, roles, coder, left_out
        self.rows = np.arange(len(table))
        self.controls = CodedControls([], np.empty((0, len(table))), {})
        self.absorbed: dict[str, np.ndarray] = {}
        # What is found along the way, as fields of Data and of Source.
        self.fields: dict[str, Any] = {}
        self.facts: dict[str, Any] = {}

        y, cells = coder.target(table[roles.outcome], ordered=True), table[roles.treatment]
        d = coder.factor(cells) if arms else coder.target(cells, ordered=False)
        targets.refuse_total_row(y, roles.outcome, table.index[-1])
        self.columns: dict[str, Column] = {roles.outcome: y, roles.treatment: d}
        unanswered = is_missing(y) | is_missing(d)
        if unanswered.all():
            raise InputError(f"no row has both {roles.outcome!r} and {roles.treatment!r}")
        self.facts["without_outcome_or_treatment"] = self._drop(unanswered)
        if roles.weights is not None:
            weights = self.columns[roles.weights] = coder.quantity(self._cells(roles.weights))
            if not weights.any():
                raise InputError(f"the weights in {roles.weights!r} are all zero")
            self.facts["zero_weight_rows"] = self._drop(weights == 0)
        for name in roles.instruments:
            self.columns[name] = coder.control(self._cells(name))
        for name in filter(None, (roles.cluster, roles.by, *roles.absorb)):
            self.columns[name] = coder.factor(self._cells(name))

    def read_controls(self, names: list[str], named: bool) -> None:
        table = self.table if len(self.rows) == len(self.table) else self.table.iloc[self.rows]
        self.controls = CodedControls.read(table, names, self.coder)
        empty = self.controls.where(np.isnan(self.controls.lines).all(axis=1))
        if empty and named:
            raise InputError(f"control {empty[0]!r} has no values")
        self._leave_out(dict.fromkeys(empty, "empty"))

    def drop_incomplete(self, choice: str | None) -> None:
        """Only controls are ever imputed."""
        roles, gaps = self.roles, np.isnan(self.controls.lines)
        others = {name: is_missing(c) for name, c in self.columns.items() if name != roles.weights}
        counts = dict(zip(self.controls.names, gaps.sum(axis=1).tolist(), strict=True))
        counts |= {name: int(rows.sum()) for name, rows in others.items()}
        missing = {name: count for name, count in counts.items() if count}
        if choice is None and roles.cluster in missing:
            raise InputError(
                f"the cluster {roles.cluster!r} is missing {self._where(others[roles.cluster])}. "
                'Fill it in, or drop such rows with --missing drop (missing="drop" in Python)'
            )
        lost = np.any(list(others.values()), axis=0)
        incomplete = lost | gaps.any(axis=0)
        if choice != "impute":
            lost = incomplete
        refuse_losing_many(int(lost.sum()), len(lost), missing, asked=choice is not None)
        self.facts |= {"missing": missing, "incomplete_rows": int(incomplete.sum())}
        self.facts["dropped_rows"] = self._drop(lost)
        self._leave_out(dict.fromkeys(self.controls.constant(), "constant"))

    def code_targets(self, treated: object, event: object, baseline: object) -> None:
        roles, levels = self.roles, {}
        wanted = {
            "d": ("treatment", roles.treatment, treated),
            "y": ("outcome", roles.outcome, event),
        }
        if baseline is not None:
            arms, chosen = (
                self._factor(roles.treatment),
                self.coder.level(roles.treatment, baseline),
            )
            self.fields["d"], self.fields["arms"] = targets.as_arms(arms, roles.treatment, chosen)
            del wanted["d"]
        for field, (role, name, level) in wanted.items():
            column, chosen = self.columns[name], self.coder.level(name, level)
            self.fields[field], levels[role] = targets.as_numbers(column, role, name, chosen)
        if baseline is None:
            self.coder.notes += targets.dose_note(self.fields["d"], roles.treatment)
        self.facts["levels"] = {role: pair for role, pair in levels.items() if pair}

    def absorb(self, with_cluster: bool) -> None:
        roles, d = self.roles, self.fields["d"]
        self.absorbed = {name: self._factor(name).codes for name in roles.absorb}
        if with_cluster and roles.cluster is not None:
            self._absorb_cluster(roles.cluster)
        # Where whole clusters are treated, a few of them fall into cells of their own by chance.
        whole = roles.cluster and is_constant_within(d, self._factor(roles.cluster).codes)
        if not whole and (pair := panels.unit_and_period(d, self.absorbed, self.controls)):
            categories = {self.controls.names[k]: c for k, c in self.controls.categories().items()}
            added = {name: categories[name].codes for name in pair if name in categories}
            self.absorbed |= added
            self.controls = self.controls.without(added)
            self.coder.notes.append(
                f"{pair[0]!r} and {pair[1]!r} together fix the treatment, like a panel's unit and "
                f"period, so the levels of {' and '.join(map(repr, added))} are absorbed as "
                "additive fixed effects."
            )
        self._leave_out(panels.covered(self.absorbed, self.controls))

    def _absorb_cluster(self, name: str) -> None:
        clusters = self._factor(name).codes
        assigned = {"treatment": [self.fields["d"]], "instrument": self._instruments()}
        for role, lines in assigned.items():
            if any(is_constant_within(line, clusters) for line in lines):
                self.coder.notes.append(
                    f"The {role} is constant within the clusters of {name!r}, as in a "
                    "cluster-randomised trial, so they are neither absorbed nor a control."
                )
                return
        self.absorbed = {name: clusters} | self.absorbed
        self.coder.notes.append(
            f"The clusters of {name!r} are absorbed as fixed effects, so only what varies within "
            "them counts."
        )

    def data(self, imputations: int, coded_missing: dict[str, int]) -> Data:
        roles = self.roles
        x, names, widths = self.controls.matrix()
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
            **self.facts,
        )
        return Data(
            x=x,
            names=names,
            clusters=None if roles.cluster is None else self._factor(roles.cluster).codes,
            imputations=imputations if np.isnan(x).any() else 0,
            source=source,
            instruments=np.transpose(self._instruments()) if roles.instruments else None,
            sample_weight=None if roles.weights is None else self._weights(roles.weights),
            absorb=np.transpose(list(self.absorbed.values())) if self.absorbed else None,
            groups=None if roles.by is None else self._groups(roles.by),
            **self.fields,
        )

    def _instruments(self) -> list[np.ndarray]:
        """A category has a dummy for each level but one."""
        lines = []
        for name in self.roles.instruments:
            column = self.columns[name]
            if isinstance(column, Categories) and len(column.levels) > 2:
                check_size(len(self.rows), len(column.levels))
                lines += [1.0 * (column.codes == code) for code in range(1, len(column.levels))]
            else:
                lines.append(targets.as_numbers(column, "instrument", name, None)[0])
        return lines

    def _weights(self, name: str) -> np.ndarray:
        weights = np.asarray(self.columns[name])
        for fault, rows in (("missing", np.isnan(weights)), ("negative", weights < 0)):
            if rows.any():
                raise InputError(
                    f"the weight {name!r} is {fault} {self._where(rows)}. "
                    "Correct it, or make it 0 to leave the row out"
                )
        return weights

    def _groups(self, name: str) -> np.ndarray:
        column = self._factor(name)
        if not 2 <= (count := len(column.levels)) <= MAX_GROUPS:
            raise InputError(f"there must be 2 to {MAX_GROUPS} groups, but {name!r} has {count:,}")
        cells = self._cells(name)
        # Numbers keep their order.
        plain = cells.dtype.kind in "iuf" and name not in self.coder.labels
        return cells.to_numpy() if plain else np.array(column.levels)[column.codes]

    def _cells(self, name: str) -> pd.Series:
        return self.table[name].iloc[self.rows]

    def _factor(self, name: str) -> Categories:
        column = self.columns[name]
        assert isinstance(column, Categories)
        return column

    def _where(self, rows: np.ndarray) -> str:
        return f"in row {self.table.index[self.rows[rows][0]]} ({rows.sum():,} in all)"

    def _drop(self, dropped: np.ndarray) -> int:
        if dropped.any():
            kept = np.flatnonzero(~dropped)
            self.rows, self.controls = self.rows[kept], self.controls.at(kept)
            self.columns = {name: at(column, kept) for name, column in self.columns.items()}
        return int(dropped.sum())

    def _leave_out(self, reasons: dict[str, str]) -> None:
        self.left_out |= reasons
        self.controls = self.controls.without(reasons)
