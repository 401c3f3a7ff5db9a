"""Least squares of Y on D and some controls, with jackknife errors, on numpy alone."""

from collections.abc import Iterator

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.options import CommonOptions

# A combination of unit-length columns that is shorter than this counts as zero.
_COLLINEAR = 1e-6
# Up to this variance inflation, one Cholesky step gives a basis that is orthogonal to 1e-10.
_WELL_CONDITIONED = 1e5
_ROUNDING = 4 * np.finfo(float).eps
_FULL_LEVERAGE = 1 - 1e-9
# Past this many values, controls that outnumber the rows are refused without finding their rank.
_MAX_WIDE_VALUES = 2_000_000


def simple_ols(data: Data, rng: np.random.Generator, options: CommonOptions) -> Estimate:
    return regress(data, data.x[:, :0])


def naive_ols(data: Data, rng: np.random.Generator, options: CommonOptions) -> Estimate:
    return regress(data, data.x)


def oracle_ols(data: Data, rng: np.random.Generator, options: CommonOptions) -> Estimate:
    return regress(data, true_terms(data, "outcome"))


def double_selection_oracle(
    data: Data, rng: np.random.Generator, options: CommonOptions
) -> Estimate:
    return regress(data, np.hstack([true_terms(data, "outcome"), true_terms(data, "treatment")]))


def true_terms(data: Data, equation: str) -> np.ndarray:
    """The true terms of the "outcome" or the "treatment" equation."""
    terms = getattr(data, f"{equation}_terms")
    if terms is None:
        raise InfeasibleError(
            f"an oracle needs the true terms of the {equation} equation, "
            f"and these data have no {equation}_terms"
        )
    return terms


def regress(data: Data, controls: np.ndarray) -> Estimate:
    """The coefficient of D in the regression of Y on a constant, D and `controls`."""
    basis = control_basis(controls)
    v = treatment_residual(data, basis)
    u = residual(data.y, basis)
    estimate = v @ u / (v @ v)
    return Estimate(float(estimate), jackknife_se(basis, v, u - estimate * v, data.clusters))


def control_basis(controls: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the centred controls, and leave room for D and a residual."""
    n, p = controls.shape
    if p > n - 3 and controls.size > _MAX_WIDE_VALUES:
        raise _too_many_controls(p, n)
    basis = _orthonormal(unit_columns(controls)[0])
    if basis.shape[1] > n - 3:
        raise _too_many_controls(p, n)
    return basis


def treatment_residual(data: Data, basis: np.ndarray) -> np.ndarray:
    """The part of D that the controls leave unexplained."""
    v, d = residual(data.d, basis), residual(data.d, basis[:, :0])
    if v @ v <= _COLLINEAR**2 * (d @ d):
        raise InfeasibleError(
            "the controls reproduce the treatment, so its effect cannot be told from theirs"
        )
    return v


def _too_many_controls(p: int, n: int) -> InfeasibleError:
    return InfeasibleError(
        f"least squares on {p:,} controls and {n:,} rows has no residual degrees of freedom"
    )


def residual(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """What a constant and `basis` leave of `values`, or of each of its lines."""
    centred = values - values.sum(axis=-1, keepdims=True, dtype=float) / values.shape[-1]
    if basis.size:
        centred -= (centred @ basis) @ basis.T
    return centred


def unit_columns(controls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that vary by more than rounding, centred and of length one, and their numbers."""
    origin = controls[0].astype(float)
    columns = controls - origin
    columns -= columns.sum(axis=0) / len(columns)
    lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    varies = lengths > _ROUNDING * len(columns) ** 0.5 * np.abs(origin)
    if not varies.all():
        columns, lengths = columns[:, varies], lengths[varies]
    columns /= lengths
    return columns, np.flatnonzero(varies)


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis from the Gram matrix, which is several times faster than QR or an SVD."""
    if columns.shape[1] > len(columns):
        columns = _independent(np.transpose(np.linalg.qr(columns.T, mode="r")))
    while (whitener := _whitener(columns)) is None:
        columns = _independent(columns)
    return columns @ whitener


def _whitener(columns: np.ndarray) -> np.ndarray | None:
    """The matrix that makes the columns orthonormal, unless they are nearly collinear."""
    try:
        whitener = np.linalg.inv(np.linalg.cholesky(columns.T @ columns).T)
    except np.linalg.LinAlgError:
        return None
    inflation = np.einsum("ij,ij->i", whitener, whitener)
    return None if (inflation > _WELL_CONDITIONED).any() else whitener


def _independent(columns: np.ndarray) -> np.ndarray:
    """Nearly orthonormal columns with the same span."""
    rotated = columns @ np.linalg.eigh(columns.T @ columns).eigenvectors
    # Small eigenvalues are lost to rounding, so the lengths are measured afresh.
    lengths = np.linalg.norm(rotated, axis=0)
    return rotated[:, lengths > _COLLINEAR] / lengths[lengths > _COLLINEAR]


def jackknife_se(
    basis: np.ndarray, v: np.ndarray, errors: np.ndarray, clusters: np.ndarray | None
) -> float:
    """HC3, or its version for clusters, from how far leaving each one out moves the estimate."""
    n, length = len(v), (v @ v) ** 0.5
    v = v / length
    if clusters is None:
        leverage = 1 / n + v**2 + np.einsum("ij,ij->i", basis, basis)
        shifts = _shifts(leverage, v, errors, "row")
    else:
        regressors = np.column_stack([np.full(n, n**-0.5), v, basis])
        by_size = []
        for rows in _rows_by_cluster_size(clusters):
            # Along these axes the rows of a cluster do not influence each other's fit.
            axes, spread, _ = np.linalg.svd(regressors[rows], full_matrices=False)
            along = [np.einsum("gi,gik->gk", values[rows], axes) for values in (v, errors)]
            by_size.append(_shifts(spread**2, along[0], along[1], "cluster").sum(axis=1))
        shifts = np.concatenate(by_size)
        shifts *= np.sqrt(1 - 1 / len(shifts))
    return float((shifts @ shifts) ** 0.5 / length)


def _shifts(leverage: np.ndarray, v: np.ndarray, errors: np.ndarray, unit: str) -> np.ndarray:
    # What has a dummy of its own is fitted exactly, and says nothing about the effect.
    fitted_exactly = leverage > _FULL_LEVERAGE
    if (np.abs(v[fitted_exactly]) > 1e-4).any():
        raise InfeasibleError(
            f"the effect rests on a single {unit}, so its standard error cannot be estimated"
        )
    return v * errors / np.where(fitted_exactly, np.inf, 1 - leverage)


def _rows_by_cluster_size(clusters: np.ndarray) -> Iterator[np.ndarray]:
    """For each size, the row numbers of the clusters of that size, one cluster per line."""
    order = np.argsort(clusters, kind="stable")
    sizes = np.bincount(clusters)[clusters[order]]
    for size in np.unique(sizes):
        yield order[sizes == size].reshape(-1, size)
