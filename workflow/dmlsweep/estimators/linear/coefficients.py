"""θ as the coefficient of the treatment: for each arm, on all rows and then within each group."""

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimands import THETA
from dmlsweep.core.key import NO_SCORE, Key
from dmlsweep.core.levels import is_two_valued
from dmlsweep.core.linear_algebra import COLLINEAR
from dmlsweep.core.span import Span
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.linear.final_stage import FinalStage
from dmlsweep.estimators.linear.two_stage import two_stage_effects
from dmlsweep.inference.effect import Effect


def treatment_coefficients(data: Data, controls: Span) -> list[Effect]:
    """By least squares with these controls, or by two-stage least squares with instruments."""
    if data.groups is not None:
        controls = controls.extended(contrasts.group_dummies(data))
    stage = FinalStage(data.clustering, controls)
    u = controls.residual(data.y)

    def solve(d: np.ndarray, z: np.ndarray | None, by_group: bool) -> list[Effect]:
        v = checked_residual(d, controls)
        z = None if z is None else checked_residual(z, controls, "instrument")
        return from_residuals(data, stage, coefficient_keys(data, NO_SCORE, by_group), u, v, z)

    d = contrasts.treatments(data)
    z = None if data.instruments is None else data.instruments.T
    effects = solve(d, z, by_group=False)
    if data.groups is not None:
        z = None if z is None else _instruments_by_group(z, controls, data)
        effects += solve(contrasts.interacted_with_groups(d, data), z, by_group=True)
    return effects


def coefficient_keys(data: Data, score: str, by_group: bool) -> list[Key]:
    """In the order of `contrasts.treatments`, or of their interactions with the groups."""
    groups = contrasts.group_rows(data) if by_group else [None]
    arms = contrasts.arm_names(data)
    return [Key(score, THETA.name, arm, group) for group in groups for arm in arms]


def from_residuals(
    data: Data,
    stage: FinalStage,
    keys: list[Key],
    u: np.ndarray,
    v: np.ndarray,
    z: np.ndarray | None,
) -> list[Effect]:
    """From the residuals of the outcome (n,), the treatments (k, n) and any instruments."""
    if z is not None:
        return two_stage_effects(stage, keys, u, v, z)
    effects = stage.effects(keys, u, v)
    if data.absorb is not None and data.arms is None and is_two_valued(data.d):
        return [_with_negative_weights(data, effect) for effect in effects]
    return effects


def checked_residual(columns: np.ndarray, controls: Span, role: str = "treatment") -> np.ndarray:
    """`controls.residual`, which is refused if it is zero for any of the columns."""
    residuals = centred = controls.residual(columns)
    if controls.rank > 1:
        centred = Span.constant(controls.n, controls.weights).residual(columns)
    if _vanish(residuals, centred):
        raise no_residual_error(role)
    return residuals


def no_residual_error(role: str) -> InfeasibleError:
    return InfeasibleError(
        f"the controls reproduce the {role}, so its effect cannot be told from theirs"
    )


def _vanish(residuals: np.ndarray, columns: np.ndarray) -> bool:
    """Whether any residual is only rounding error, for its column's size."""
    return (np.vecdot(residuals, residuals) <= COLLINEAR**2 * np.vecdot(columns, columns)).any()


def _with_negative_weights(data: Data, effect: Effect) -> Effect:
    """With fixed effects, θ sums the treated rows' effects with weights that may be negative.

    The extra `negative_weights` is the share of the treated rows that have such a weight, as in
    de Chaisemartin and D'Haultfœuille (2020).
    """
    treated = contrasts.populations(data)[effect.key.group] & (data.d > data.d.min())
    weights = effect.linear_weights[treated]
    share = np.mean(weights < -COLLINEAR * np.abs(weights).max())
    return effect.with_details(extras={"negative_weights": float(share)})


def _instruments_by_group(z: np.ndarray, controls: Span, data: Data) -> np.ndarray:
    """Each group's part of the instruments, as residuals from that group's own fit to the controls.

    A plain product with the group's dummy would stand in for the controls' products with it, and
    look strong in every group although the instrument moves nothing.
    """
    residuals = controls.residual(z)
    for rows in contrasts.group_rows(data).values():
        regressors = np.column_stack([controls.root_weights[rows], controls.basis[rows]])
        # In a smaller group, a fit of its own would use up too many of the rows.
        if len(regressors) > 2 * regressors.shape[1]:
            pooled = residuals[:, rows]
            within = pooled - (regressors @ np.linalg.lstsq(regressors, pooled.T)[0]).T
            if _vanish(within, pooled):
                raise no_residual_error("instrument in one of the groups")
            residuals[:, rows] = within
    return contrasts.interacted_with_groups(controls.unscaled(residuals), data)
