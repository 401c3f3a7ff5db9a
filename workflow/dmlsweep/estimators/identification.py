"""Refuse data from which no method could learn the effect."""

from math import lgamma, log

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.linear_algebra import correlations, unit_columns_despite_gaps
from dmlsweep.errors import InfeasibleError

MIN_CLUSTERS = 10
MIN_ROWS_PER_LEVEL = 10
MIN_CLUSTERS_PER_LEVEL = 5
# The share of a variance that counts as rounding error.
_ROUNDING = 1e-9
_MAX_SUSPECTS = 300
_SAMPLE_ROWS = 500
_END_ROWS = 16
_MANY_VALUES = 50


def refuse_few_clusters(data: Data) -> None:
    if data.clusters is not None and (count := data.clusters.max() + 1) < MIN_CLUSTERS:
        column = f" in {data.source.cluster!r}" if data.source else ""
        raise InfeasibleError(
            f"too few clusters{column}: there are {count}, "
            f"and a clustered standard error needs {MIN_CLUSTERS}"
        )


def refuse_reproduced(data: Data) -> None:
    """Controls that give the treatment or the outcome exactly."""
    targets = np.column_stack([data.d, data.y])
    # What holds in all rows holds in a sample, so nearly every table is cleared on the sample.
    sample: slice | np.ndarray = slice(None)
    if data.n > 2 * _SAMPLE_ROWS:
        ranks = np.linspace(0, data.n - 1, _SAMPLE_ROWS).astype(int)
        sample = np.unique(np.argsort(targets, axis=0)[ranks])
    x = data.x[sample]
    # With nearly as many columns as rows, anything is reproduced.
    most = min(_MAX_SUSPECTS, max(len(x) // 2 - 2, 0))
    suspects = np.tile(np.arange(data.p), (2, 1))
    if data.p > most:
        suspects = np.argsort(-np.abs(correlations(x, targets[sample])).T)[:, :most]

    for role, target, among in zip(("treatment", "outcome"), targets.T, suspects, strict=True):
        culprits = _categories_fixing(target, data)
        if not culprits:
            columns = _ordered_like(target, data.x, sample)
            if not columns and _summing_to(target[sample], x, among):
                columns = _summing_to(target, data.x, among)
            culprits = list(map(data.control_name, columns))
        if culprits:
            name = f" {getattr(data.source, role)!r}" if data.source else ""
            raise InfeasibleError(
                f"the controls reproduce the {role}{name}, which leaves nothing to estimate: it "
                f"follows from {', '.join(map(repr, culprits[:12]))}"
                f"{' and more' * (len(culprits) > 12)}. Leave out such controls"
            )


def refuse_rare_level(data: Data, role: str, name: str, levels: tuple[str, str]) -> None:
    """Both levels of a two-valued "treatment" or "outcome" must reach every training fold."""
    values = data.d if role == "treatment" else data.y
    for value, level in zip((values.min(), values.max()), levels, strict=True):
        rows = values == value
        found = [("rows", int(rows.sum()), MIN_ROWS_PER_LEVEL)]
        if data.clusters is not None:
            found.append(("clusters", len(np.unique(data.clusters[rows])), MIN_CLUSTERS_PER_LEVEL))
        for unit, count, needed in found:
            if count < needed:
                kind = "" if role == "outcome" else "treated " if value else "untreated "
                raise InfeasibleError(
                    f"too few {kind}{unit}: the {role} {name!r} is {level!r} in only {count}, "
                    f"and each of its two levels needs {needed}"
                )


def _categories_fixing(target: np.ndarray, data: Data) -> list[str]:
    """The categorical controls within whose levels the target never varies."""
    found = []
    for name, columns in data.control_columns() if data.source else ():
        if columns.stop - columns.start > 1:
            rows, levels = np.nonzero(data.x[:, columns] == 1)
            last_seen = np.empty(columns.stop - columns.start)
            last_seen[levels] = target[rows]
            if np.array_equal(last_seen[levels], target[rows]):
                found.append(name)
    return found


def _ordered_like(target: np.ndarray, x: np.ndarray, sample: slice | np.ndarray) -> list[int]:
    """A column in the target's order: its logarithm, say, or a score that decides it."""
    rows = np.arange(len(target))[sample]
    rows = rows[np.argsort(target[rows])]
    low, high = rows[:_END_ROWS], rows[-_END_ROWS:]
    middle = (target[low[0]] + target[high[-1]]) / 2
    low, high = x[low[target[low] <= middle]], x[high[target[high] > middle]]
    rising = np.fmax.reduce(low) < np.fmin.reduce(high)
    falling = np.fmin.reduce(low) > np.fmax.reduce(high)
    for j in np.flatnonzero(rising | falling):
        sign = 1 if rising[j] else -1
        if all(_in_order(target[r], sign * x[r, j]) for r in (sample, slice(None))):
            counts = np.unique(target[~np.isnan(x[:, j])], return_counts=True)[1]
            log_orders = lgamma(counts.sum() + 1) - sum(map(lgamma, counts + 1))
            # A coarse grouping is no copy, and among few rows the order may be chance.
            fine = len(np.unique(x[:, j])) >= min(len(counts), _MANY_VALUES)
            if fine and log_orders > log(1e6 * x.shape[1]):
                return [int(j)]
    return []


def _in_order(target: np.ndarray, column: np.ndarray) -> bool:
    order = np.lexsort((target, column))[: np.sum(~np.isnan(column))]
    steps, rises = np.diff(target[order]), np.diff(column[order])
    # A rounded copy of a quantity has ties that the quantity lacks.
    ties_allowed = np.count_nonzero(steps) >= _MANY_VALUES
    return bool(np.all(steps >= 0) and (ties_allowed or np.all(rises[steps > 0] > 0)))


def _summing_to(target: np.ndarray, x: np.ndarray, suspects: np.ndarray) -> list[int]:
    """The columns of a linear combination that equals the target."""
    columns = x[:, suspects]
    complete = ~np.isnan(columns).any(axis=1)
    rows = np.flatnonzero(complete)
    if len(rows) < 2 * len(suspects) or len(suspects) == 0 or np.ptp(target[rows]) == 0:
        return []
    columns, wanted = (
        unit_columns_despite_gaps(columns[rows]),
        unit_columns_despite_gaps(target[rows, None])[:, 0],
    )
    ridge = 1e-11 * np.eye(len(suspects))
    coefficients = np.linalg.solve(columns.T @ columns + ridge, wanted @ columns)
    if np.sum((wanted - columns @ coefficients) ** 2) > _ROUNDING:
        return []
    sizes = np.abs(coefficients)
    return [int(suspects[j]) for j in np.argsort(-sizes) if sizes[j] > 1e-3]
