"""The last step of the partially linear model: residuals on residuals, perhaps by instruments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmlsweep.core.data import Data, is_two_valued
from dmlsweep.core.key import Key
from dmlsweep.core.linear_algebra import COLLINEAR, orthonormal
from dmlsweep.core.span import Span
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import contrasts
from dmlsweep.inference import moments
from dmlsweep.inference.jackknife import leave_out_errors
from dmlsweep.inference.variance import Effect, covariance

# Below this first-stage F, Staiger and Stock (1997) call several instruments weak.
_WEAK_TOGETHER = 10


def reproduced(role: str = "treatment") -> InfeasibleError:
    return InfeasibleError(
        f"the controls reproduce the {role}, so its effect cannot be told from theirs"
    )


def treatment_residual(lines: np.ndarray, span: Span, role: str = "treatment") -> np.ndarray:
    """The part of a treatment, or of each of several, that `span` leaves unexplained."""
    rest = span.residual(lines)
    whole = rest if span.rank == 1 else Span.constant(span.n, span.weights).residual(lines)
    if (np.vecdot(rest, rest) <= COLLINEAR**2 * np.vecdot(whole, whole)).any():
        raise reproduced(role)
    return rest


@dataclass(frozen=True, eq=False)
class FinalStage:
    """How the moments are solved. Its lines are residuals, as a Span scales them."""

    clusters: np.ndarray | None
    # What least squares took out of the residuals, or else a constant.
    removed: Span
    jackknife: bool = True
    # The folds, if their solutions are to be averaged, and the weights of their rows.
    blocks: np.ndarray | None = None
    fold_weights: np.ndarray | None = None

    def effects(
        self,
        keys: Sequence[Key],
        outcome: np.ndarray,
        regressors: np.ndarray,
        instruments: np.ndarray | None = None,
    ) -> list[Effect]:
        """One effect for each regressor, each of which is its own instrument unless given one."""
        instruments = regressors if instruments is None else instruments
        weighted = instruments if self.fold_weights is None else instruments * self.fold_weights
        linear_weights = moments.linear_weights(weighted, regressors, self.blocks)
        estimates = linear_weights @ outcome
        errors = outcome - np.dot(estimates, regressors)
        if self.jackknife:
            if self.blocks is not None:
                linear_weights = moments.linear_weights(instruments, regressors)
            errors = leave_out_errors(self.removed, _axes(instruments), errors, self.clusters)
        if self.fold_weights is not None:
            errors /= np.sqrt(self.fold_weights)
        effects = list(map(Effect, keys, estimates, linear_weights * errors, linear_weights))
        if self.jackknife or self.clusters is None:
            return effects
        left_out = self._left_out(keys, outcome, regressors, instruments)
        return [replace(each, left_out=line) for each, line in zip(effects, left_out, strict=True)]

    def _left_out(self, keys: Sequence[Key], *lines: np.ndarray) -> list[np.ndarray]:
        """The sandwich ignores each cluster's leverage, also on the learners' constants.

        This is the jackknife of Hansen (2025), for the same regression with a constant.
        """
        assert self.clusters is not None
        centred = (self.removed.residual(self.removed.unscaled(block)) for block in lines)
        count = self.clusters.max() + 1
        effects = FinalStage(self.clusters, self.removed).effects(keys, *centred)
        return [effect.influence * np.sqrt(count / (count - 1)) for effect in effects]

    def instrumented(
        self, keys: Sequence[Key], outcome: np.ndarray, treatments: np.ndarray, z: np.ndarray
    ) -> list[Effect]:
        """Two-stage least squares. `z` has the same number of lines for each treatment."""
        if len(z) > len(treatments):
            return replace(self, blocks=None)._overidentified(keys, outcome, treatments, z)
        direct = self.effects(keys, outcome, z)
        first = [self.effects(keys, line, z) for line in treatments]
        if len(z) == 1:
            return [direct[0].over(first[0][0])]
        effects = self.effects(keys, outcome, treatments, z)
        # Each group's own equations decide its strength, and its set if that is weak.
        return [
            replace(effect, parts=_own_parts(direct[k], first, effects, k))
            for k, effect in enumerate(effects)
        ]

    def _overidentified(
        self, keys: Sequence[Key], outcome: np.ndarray, treatments: np.ndarray, z: np.ndarray
    ) -> list[Effect]:
        # The first stage has a constant, as out-of-fold residuals are not centred.
        lines = np.vstack([z, self.removed.root])
        fitted = treatments @ moments.linear_weights(lines, lines).T @ lines
        effects, count = self.effects(keys, outcome, treatments, fitted), len(z) // len(treatments)
        for k, line in enumerate(treatments):
            stage = self.effects([Key()] * len(z), line, z)[k * count : (k + 1) * count]
            effects[k] = effects[k].detailed(**self._strength(stage))
        return effects

    def _strength(self, stage: Sequence[Effect]) -> dict[str, object]:
        slopes = np.array([effect.estimate for effect in stage])
        solved = np.linalg.lstsq(covariance(stage, self.clusters), slopes)[0]
        strength = float(slopes @ solved / len(stage))
        warning = (
            "the instruments are weak (first-stage F below 10), so the interval is too short; "
            "with the best one alone it holds at any strength"
        )
        return {
            "extras": {"first_stage_f": strength},
            "warnings": (warning,) * (strength < _WEAK_TOGETHER),
        }


def _own_parts(
    direct: Effect, first: list[list[Effect]], effects: list[Effect], k: int
) -> tuple[Effect, Effect]:
    """Group k's instrument on the outcome less the other groups' effects, and on its treatment."""
    for other, effect in enumerate(effects):
        if other != k:
            direct = direct.less(effect.estimate, first[other][k])
    return direct, first[k][k]


def _axes(lines: np.ndarray) -> np.ndarray:
    unit = lines / np.sqrt(np.vecdot(lines, lines))[:, None]
    return unit if len(lines) == 1 else orthonormal(unit.T).T


def keys(data: Data, score: str, grouped: bool) -> list[Key]:
    """In the order of `contrasts.treatments`, or of those `by_group`."""
    groups = contrasts.group_rows(data) if grouped else [None]
    return [
        Key(score, "theta", arm, group) for group in groups for arm in contrasts.arm_names(data)
    ]


def with_negative_weights(data: Data, effects: list[Effect]) -> list[Effect]:
    """Beside fixed effects, θ sums the treated rows' effects with weights that may be negative.

    The extra `negative_weights` is the share of the treated rows that have such a weight, as in
    de Chaisemartin and D'Haultfœuille (2020).
    """
    if data.absorb is None or data.arms is not None or not is_two_valued(data.d):
        return effects
    found = []
    for effect in effects:
        rows = contrasts.populations(data)[effect.key.group] & (data.d > data.d.min())
        weights = effect.linear_weights[rows]
        share = np.mean(weights < -COLLINEAR * np.abs(weights).max())
        found.append(effect.detailed(extras={"negative_weights": float(share)}))
    return found


def _within_groups(z: np.ndarray, span: Span, data: Data) -> np.ndarray:
    """Each group's part of the instruments, beyond that group's own fit to the controls.

    A plain product with the group's dummy would stand in for the controls' products with it, and
    look strong in every group although the instrument moves nothing.
    """
    rest = span.residual(z)
    for rows in contrasts.group_rows(data).values():
        columns, part = np.column_stack([span.root[rows], span.basis[rows]]), rest[:, rows]
        if len(columns) > 2 * columns.shape[1]:
            own = rest[:, rows] = part - (columns @ np.linalg.lstsq(columns, part.T)[0]).T
            if (np.vecdot(own, own) <= COLLINEAR**2 * np.vecdot(part, part)).any():
                raise reproduced("instrument in one of the groups")
    return contrasts.by_group(span.unscaled(rest), data)


def theta_effects(data: Data, span: Span, score: str = "none") -> list[Effect]:
    """The coefficients of the treatment in least squares beside `span`, overall and by group."""
    if data.groups is not None:
        span = span.extended(contrasts.group_dummies(data))
    regression, u, effects = FinalStage(data.clusters, span), span.residual(data.y), []
    for grouped in (False, True)[: 1 + (data.groups is not None)]:
        d, z = contrasts.treatments(data), None if data.instruments is None else data.instruments.T
        if grouped:
            d, z = contrasts.by_group(d, data), z if z is None else _within_groups(z, span, data)
        v, names = treatment_residual(d, span), keys(data, score, grouped)
        if z is None:
            effects += with_negative_weights(data, regression.effects(names, u, v))
        else:
            z = treatment_residual(z, span, "instrument")
            effects += regression.instrumented(names, u, v, z)
    return effects
