"""Average effects by regression adjustment: least squares in each arm predicts the others' rows.

With absorbed effects, fitted on the untreated rows alone, this is the imputation estimator of
Borusyak, Jaravel and Spiess (2024).
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.fixed_effects import FixedEffects
from dmlsweep.core.key import Key
from dmlsweep.core.levels import codes_of, crossed
from dmlsweep.core.linear_algebra import COLLINEAR, orthonormal
from dmlsweep.core.span import Span
from dmlsweep.core.standardise import unit_columns
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import contrasts
from dmlsweep.inference.jackknife import leave_out_errors
from dmlsweep.inference.variance import Effect

# In SDs of a control. A mean that an arm's weights miss by more lies outside what its rows span.
_UNBALANCED = 1e-4


class _ArmFit:
    """Least squares on one arm's rows, and its predictions for all rows."""

    def __init__(self, data: Data, x: np.ndarray, rows: np.ndarray, absorb: np.ndarray) -> None:
        weights = np.ones(data.n) if data.sample_weight is None else data.sample_weight
        self.rows, self.weights = rows, rows * weights / weights[rows].mean()
        self.effects = FixedEffects(absorb, self.weights)
        self.clusters = None if data.clusters is None else codes_of(data.clusters[rows])
        self.rest = x.T - self.effects.fitted(x.T) if x.size else x.T
        own = self.rest[:, rows] * np.sqrt(self.weights[rows])
        values, vectors = np.linalg.eigh(own @ own.T)
        kept = values > (10 * COLLINEAR) ** 2
        # Lines that are orthonormal on the arm's rows, continued to all others.
        self.terms = (vectors[:, kept] / np.sqrt(values[kept])).T @ self.rest
        if rows.sum() <= self.effects.rank + len(self.terms):
            raise InfeasibleError(
                f"least squares on {x.shape[1]:,} controls and an arm's {rows.sum():,} rows has "
                "no residual degrees of freedom"
            )
        codes = np.column_stack([codes_of(factor[rows]) for factor in absorb.T])
        swept = None if data.absorb is None else FixedEffects(codes, self.weights[rows])
        basis = (self.terms[:, rows] * np.sqrt(self.weights[rows])).T
        self.span = Span(basis, self.weights[rows], swept)

    def predicted(self, y: np.ndarray) -> np.ndarray:
        return self.effects.fitted(y) + (self.terms @ (self.weights * y)) @ self.terms

    def errors(self, y: np.ndarray) -> np.ndarray:
        """Those of the jackknife, on the arm's rows, and zero elsewhere."""
        errors, rows = np.zeros(len(y)), self.rows
        scaled = (y - self.predicted(y))[rows] * self.span.root
        no_axes = np.empty((0, len(scaled)))
        errors[rows] = leave_out_errors(self.span, no_axes, scaled, self.clusters) / self.span.root
        return errors

    def linear_weights(self, shares: np.ndarray) -> np.ndarray | None:
        """The weights on the arm's outcomes that give Σ shares · prediction, if any do."""
        of_effects = (
            None
            if self.effects.unfitted()[shares > 0].any()
            else self.effects.linear_weights(shares)
        )
        if of_effects is None:
            return None
        found = of_effects + self.weights * ((self.terms @ shares) @ self.terms)
        missed = np.abs(self.rest @ (found - shares)).max(initial=0) * np.sqrt(len(shares))
        return None if missed > _UNBALANCED else found


def adjusted_effects(data: Data, estimands: Sequence[str], score: str = "none") -> list[Effect]:
    """The averages, adjusted for all of `data.x` and for the absorbed effects."""
    if "late" not in estimands:
        return _Adjustment(data).effects(data.y, estimands, score)
    assigned = _Adjustment(contrasts.as_assigned(data))
    treated = contrasts.arm_codes(data).astype(float)
    parts = (assigned.effects(column, ["late"], score) for column in (data.y, treated))
    return list(map(Effect.over, *parts))


def untreated_residuals(data: Data) -> np.ndarray:
    """Of least squares on the untreated rows, and zero at the others."""
    fit = _Adjustment(data).fit(0)
    return fit.rows * (data.y - fit.predicted(data.y))


class _Adjustment:
    def __init__(self, data: Data) -> None:
        self.data, self.arm = data, contrasts.arm_codes(data)
        self.x = unit_columns(np.hstack([data.x, contrasts.group_dummies(data)]))[0]
        self.absorb = np.zeros((data.n, 1), int) if data.absorb is None else data.absorb
        self._fits: dict[int, _ArmFit] = {}

    def fit(self, arm: int) -> _ArmFit:
        if arm not in self._fits:
            self._fits[arm] = _ArmFit(self.data, self.x, self.arm == arm, self.absorb)
        return self._fits[arm]

    def effects(self, y: np.ndarray, estimands: Sequence[str], score: str) -> list[Effect]:
        return [
            self._effect(Key(score, estimand, arm, group), place, rows, y)
            for estimand in estimands
            for group, rows in contrasts.populations(self.data).items()
            for place, arm in enumerate(contrasts.arm_names(self.data), 1)
        ]

    def _effect(self, key: Key, place: int, rows: np.ndarray, y: np.ndarray) -> Effect:
        data, treated = self.data, self.arm == place
        among_treated = key.estimand in ("att", "sample-att")
        shares = rows * (treated if among_treated else 1.0)
        shares = shares * (1.0 if data.sample_weight is None else data.sample_weight)
        if not (treated & rows).any():
            raise InfeasibleError(f"group {key.group!r} has no rows in one of the arms")
        shares /= shares.sum()
        untreated = self.fit(0)
        linear_weights = [untreated.linear_weights(shares)]
        linear_weights.append(shares if among_treated else self.fit(place).linear_weights(shares))
        if linear_weights[0] is None or linear_weights[1] is None:
            return self._unidentified(
                key, shares, "untreated" if linear_weights[0] is None else "treated"
            )
        gains = (y if among_treated else self.fit(place).predicted(y)) - untreated.predicted(y)
        estimate = shares @ gains
        influence = -linear_weights[0] * untreated.errors(y)
        if not among_treated:
            influence += linear_weights[1] * self.fit(place).errors(y)
        if key.estimand == "sample-att" and data.absorb is None:
            influence += shares * self.fit(place).errors(y)
        else:
            cells = self._alike(treated) if key.estimand == "sample-att" else np.zeros(data.n, int)
            influence += shares * self._deviations(gains, shares, cells)
        effect = Effect(
            key, estimate, self._joined(influence), linear_weights[1] - linear_weights[0]
        )
        return effect.detailed(**self._overlap(key, place, rows, shares, effect.linear_weights))

    def _overlap(
        self, key: Key, place: int, rows: np.ndarray, shares: np.ndarray, linear_weights: np.ndarray
    ) -> dict[str, Any]:
        """A linear model reaches rows without counterparts, so those only earn a warning."""
        data, in_arms = self.data, (self.arm == 0, self.arm == place)
        if data.absorb is not None or not self.x.size:
            sizes = (float(1 / (linear_weights[arm] @ linear_weights[arm])) for arm in in_arms)
            names = ("effective_untreated", "effective_treated")
            return {"extras": dict(zip(names, sizes, strict=True))}
        from dmlsweep.estimators.checks import overlap
        from dmlsweep.learners.controls import Controls

        before = rows * (1.0 if data.sample_weight is None else data.sample_weight)
        arms = [overlap.Arm(arm, self._likeness(arm), before, linear_weights) for arm in in_arms]
        controls = Controls(self.x.T * np.sqrt(data.n))
        details = overlap.describe(key.estimand, shares, arms, controls, data.clusters)
        if reason := details.pop("unidentified", None):
            details["warnings"] = (f"unless the outcome is linear in the controls, {reason}",)
        return details

    def _likeness(self, arm: np.ndarray) -> np.ndarray:
        """In place of a chance, each row's rank by the linear fit to the arm, up to 1."""
        # Rounding keeps rows with equal controls tied.
        index = codes_of((self._basis @ (arm @ self._basis)).round(9))
        return np.bincount(index).cumsum()[index] / len(index)

    @cached_property
    def _basis(self) -> np.ndarray:
        return orthonormal(self.x)

    def _deviations(self, gains: np.ndarray, shares: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """From each cell's mean without the row's own cluster, or from the overall one."""
        clusters = np.arange(len(gains)) if self.data.clusters is None else self.data.clusters

        def from_others(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            own = crossed(cells, clusters)
            total = np.bincount(cells, shares)[cells]
            others = 1 - np.bincount(own, shares)[own] / np.where(total > 0, total, 1)
            mean = np.bincount(cells, shares * gains)[cells] / np.where(total > 0, total, 1)
            usable = others > 1e-9
            # The root makes the variance of a mean of equal clusters unbiased.
            return (gains - mean) / np.sqrt(np.where(usable, others, 1)), usable

        (within, usable), (overall, several) = from_others(cells), from_others(0 * cells)
        if not several.all():
            raise InfeasibleError(
                "the effect rests on a single cluster, so its standard error cannot be estimated"
            )
        return np.where(usable, within, overall)

    def _joined(self, influence: np.ndarray) -> np.ndarray:
        """A unit's only untreated row shows no error, but passes it to all its treated rows.

        Without clusters to sum those, their influence is put on that row.
        """
        if self.data.absorb is None or self.data.clusters is not None:
            return influence
        units, untreated = self.fit(0).effects.factors[0], self.arm == 0
        joined = (np.bincount(units, untreated) == 1)[units]
        sums = np.bincount(units, influence)[units]
        # One unit's deviations from the mean may be from its own, and sum to nothing.
        several = np.count_nonzero(joined & untreated & (sums != 0)) > 1
        return np.where(joined & several, sums * untreated, influence)

    def _alike(self, treated: np.ndarray) -> np.ndarray:
        """A panel's treated rows that share a period and a cohort may share an effect."""
        units, *others = self.fit(0).effects.factors
        cohort = np.bincount(units, treated)[units].astype(int)
        return reduce(crossed, others, cohort)

    def _unidentified(self, key: Key, shares: np.ndarray, arm: str) -> Effect:
        count = np.count_nonzero(self.fit(0).effects.unfitted() & (shares > 0))
        if key.estimand == "late":
            arm = arm.replace("treated", "assigned")
        held = "the controls" if self.data.absorb is None else "the controls or absorbed effects"
        reason = (
            f"{count:,} treated rows belong to a unit or period without untreated rows; "
            "leave those rows out"
            if count
            else f"some rows have values of {held} that no {arm} row tells anything about; "
            "merge rare levels, or leave those rows out"
        )
        nothing = Effect(key, 0.0, 0 * shares, shares)
        return nothing.detailed(unidentified=f"{key.estimand} is not identified: {reason}")
