"""Refuse data from which no method could learn the effect."""

from math import lgamma, log

import numpy as np

from dmlsweep.data import Data
from dmlsweep.errors import InfeasibleError

MIN_CLUSTERS = 10
MIN_ROWS_PER_LEVEL = 10
MIN_CLUSTERS_PER_LEVEL = 5
# The share of a variance that counts as rounding error.
_ROUNDING = 1e-9
_MAX_SUSPECTS = 300
_BLOCK_VALUES = 2_000_000


def refuse_few_clusters(data: Data) -> None:
    if data.clusters is not None and (count := data.clusters.max() + 1) < MIN_CLUSTERS:
        column = f" in {data.source.cluster!r}" if data.source else ""
        raise InfeasibleError(
            f"too few clusters{column}: there are {count}, "
            f"and a clustered standard error needs {MIN_CLUSTERS}"
        )


def refuse_reproduced(data: Data) -> None:
    """Controls that give the treatment or the outcome exactly."""
    targets = {"treatment": data.d, "outcome": data.y}
    strengths = np.abs(correlations(data.x, np.column_stack(list(targets.values()))))
    for (role, target), strength in zip(targets.items(), strengths.T, strict=True):
        # With nearly as many columns as rows, anything is reproduced.
        suspects = np.argsort(-strength)[: min(_MAX_SUSPECTS, max(data.n // 2 - 2, 0))]
        culprits = _ordered_like(target, data.x, suspects) or _summing_to(target, data.x, suspects)
        if culprits:
            name = f" {getattr(data.source, role)!r}" if data.source else ""
            raise InfeasibleError(
                f"the controls reproduce the {role}{name}, which leaves nothing to estimate: it "
                f"follows from {', '.join(repr(data.control_name(j)) for j in culprits[:12])}"
                f"{' and more' * (len(culprits) > 12)}. "
                "Use only controls that were settled before the treatment"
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


def correlations(x: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of each column of x with each target, without a copy of all of x."""
    unit_targets = _unit_columns(targets)
    step = max(1, _BLOCK_VALUES // len(x))
    blocks = range(0, max(x.shape[1], 1), step)
    return np.vstack([_unit_columns(x[:, j : j + step]).T @ unit_targets for j in blocks])


def _unit_columns(x: np.ndarray) -> np.ndarray:
    """Centred columns of length one. A missing value counts as the mean."""
    columns = x.astype(float)
    gaps = np.isnan(columns)
    np.copyto(columns, 0, where=gaps)
    columns -= columns.sum(axis=0) / np.maximum(len(x) - gaps.sum(axis=0), 1)
    np.copyto(columns, 0, where=gaps)
    lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    columns /= np.where(lengths > 0, lengths, 1)
    return columns


def _ordered_like(target: np.ndarray, x: np.ndarray, suspects: np.ndarray) -> list[int]:
    """A column in the target's order: its logarithm, say, or a score that decides it."""
    values, counts = np.unique(target, return_counts=True)
    log_orders = lgamma(len(target) + 1) - sum(map(lgamma, counts[counts > 1] + 1))
    if log_orders < log(1e6 * max(x.shape[1], 1)):
        return []
    for j in suspects[:10]:
        known = ~np.isnan(x[:, j])
        column, wanted = x[known, j], target[known]
        # A rounded copy has ties that the target lacks. A coarse grouping is no copy.
        fine = len(np.unique(column)) >= min(len(values), 50)
        for signed in (column, -column) if fine and known.mean() > 0.9 else ():
            order = np.lexsort((wanted, signed))
            steps, rises = np.diff(wanted[order]), np.diff(signed[order])
            if np.all(steps >= 0) and (len(values) >= 50 or np.all(rises[steps > 0] > 0)):
                return [int(j)]
    return []


def _summing_to(target: np.ndarray, x: np.ndarray, suspects: np.ndarray) -> list[int]:
    """The columns of a linear combination that equals the target."""
    columns = x[:, suspects]
    complete = ~np.isnan(columns).any(axis=1)
    rows = np.flatnonzero(complete)
    if len(rows) < 2 * len(suspects) or len(suspects) == 0 or np.ptp(target[rows]) == 0:
        return []
    columns, wanted = _unit_columns(columns[rows]), _unit_columns(target[rows, None])[:, 0]
    inverse = np.linalg.pinv(columns.T @ columns, rtol=1e-12, hermitian=True)
    coefficients = inverse @ (wanted @ columns)
    if np.sum((wanted - columns @ coefficients) ** 2) > _ROUNDING:
        return []
    sizes = np.abs(coefficients)
    return [int(suspects[j]) for j in np.argsort(-sizes) if sizes[j] > 1e-4]
