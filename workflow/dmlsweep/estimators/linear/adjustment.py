"""Average effects by regression adjustment.

Least squares within each arm predicts that arm's outcome, μ̂₀ or μ̂₁, for every row. With each row's
share sᵢ of the target population,

    ATE = Σ sᵢ (μ̂₁ᵢ − μ̂₀ᵢ),    ATT = Σ sᵢ (Yᵢ − μ̂₀ᵢ).

With absorbed effects, the ATT is the imputation estimator of Borusyak, Jaravel and Spiess (2024).

Each Σ sᵢ μ̂ᵢ is a weighted sum Σ wᵢYᵢ of its arm's outcomes. So the influence values are ±wᵢ times
the leave-out errors, plus sᵢ (τ̂ᵢ − τ̂) for the sampling of rows whose effects τᵢ differ.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimands import Estimand
from dmlsweep.core.key import NO_SCORE, Key
from dmlsweep.core.levels import codes_of, crossed
from dmlsweep.core.linear_algebra import orthonormal
from dmlsweep.core.standardise import unit_columns
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.linear.arm_regression import ArmRegression
from dmlsweep.inference.effect import Effect


def adjusted_effects(
    data: Data, estimands: Sequence[Estimand], score: str = NO_SCORE
) -> list[Effect]:
    """The averages, adjusted for all of `data.x` and for the absorbed effects."""
    if not any(each.of_compliers for each in estimands):
        return _Adjustment(data).effects(data.y, estimands, score)
    by_assignment = _Adjustment(contrasts.as_assigned(data))
    on_outcome = by_assignment.effects(data.y, estimands, score)
    on_treatment = by_assignment.effects(contrasts.arm_codes(data).astype(float), estimands, score)
    return list(map(Effect.divided_by, on_outcome, on_treatment))


def untreated_residuals(data: Data) -> np.ndarray:
    """(n,): those of least squares on the untreated rows, and zero at the others."""
    regression = _Adjustment(data).regression(0)
    return regression.rows * (data.y - regression.predicted(data.y))


class _Adjustment:
    def __init__(self, data: Data) -> None:
        self.data = data
        self.arm = contrasts.arm_codes(data)
        self.x = unit_columns(np.hstack([data.x, contrasts.group_dummies(data)]))[0]
        self._regressions: dict[int, ArmRegression] = {}

    def regression(self, arm: int) -> ArmRegression:
        """Fitted on first use: an ATT needs none of the treated rows, which may be too few."""
        if arm not in self._regressions:
            self._regressions[arm] = ArmRegression(self.data, self.x, self.arm == arm)
        return self._regressions[arm]

    def effects(self, y: np.ndarray, estimands: Sequence[Estimand], score: str) -> list[Effect]:
        wanted = contrasts.all_contrasts(self.data, estimands, score)
        return [self._effect(contrast, y) for contrast in wanted]

    def _effect(self, contrast: contrasts.Contrast, y: np.ndarray) -> Effect:
        data, key, estimand = self.data, contrast.key, contrast.key.record
        treated = self.arm == contrast.arm
        if not (treated & contrast.rows).any():
            raise InfeasibleError(f"group {key.group!r} has no rows in one of the arms")
        target = contrast.rows & treated if estimand.of_treated else contrast.rows
        shares = target * data.row_weights
        shares /= shares.sum()

        baseline = self.regression(0)
        weights_0 = baseline.linear_weights(shares)
        weights_1: np.ndarray | None = shares
        if not estimand.of_treated:
            weights_1 = self.regression(contrast.arm).linear_weights(shares)
        if weights_0 is None or weights_1 is None:
            return self._unidentified(
                key, shares, estimand.arm_names[0 if weights_0 is None else 1]
            )

        influence = -weights_0 * baseline.errors(y)
        if estimand.of_treated:
            row_effects = y - baseline.predicted(y)
        else:
            row_effects = self.regression(contrast.arm).predicted(y) - baseline.predicted(y)
            influence += weights_1 * self.regression(contrast.arm).errors(y)

        # For the rows at hand, only the noise in their effects counts, and not how they differ.
        if not estimand.in_sample:
            influence += shares * self._deviations(row_effects, shares, np.zeros(data.n, int))
        elif data.absorb is None:
            influence += shares * self.regression(contrast.arm).errors(y)
        else:
            influence += shares * self._deviations(row_effects, shares, self._cohorts(treated))
        if data.absorb is not None and data.clusters is None:
            influence = self._summed_within_short_units(influence)

        effect = Effect(key, shares @ row_effects, influence, weights_1 - weights_0)
        return effect.with_details(**self._overlap(contrast, shares, effect.linear_weights))

    def _deviations(
        self, row_effects: np.ndarray, shares: np.ndarray, cells: np.ndarray
    ) -> np.ndarray:
        """(n,): each row's effect less the mean of its cell, corrected for its cluster's leverage.

        In a cell that has only one cluster, the mean of all rows serves.
        """
        clusters = self.data.clustering.codes

        def from_mean_of(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            totals = np.bincount(cells, shares)[cells]
            totals = np.where(totals > 0, totals, 1)
            means = np.bincount(cells, shares * row_effects)[cells] / totals
            cluster_in_cell = crossed(cells, clusters)
            leverage = np.bincount(cluster_in_cell, shares)[cluster_in_cell] / totals
            has_others = 1 - leverage > 1e-9
            # As in HC2, the root makes the variance of a mean of equal clusters unbiased.
            return (row_effects - means) / np.sqrt(
                np.where(has_others, 1 - leverage, 1)
            ), has_others

        from_cell, cell_has_others = from_mean_of(cells)
        from_all, has_others = from_mean_of(np.zeros_like(cells))
        if not has_others.all():
            raise InfeasibleError(
                "the effect rests on a single cluster, so its standard error cannot be estimated"
            )
        return np.where(cell_has_others, from_cell, from_all)

    def _cohorts(self, treated: np.ndarray) -> np.ndarray:
        """(n,): cells of a panel's rows that share a period and a length of treatment.

        Their effects are taken to be equal, so what differs among them counts as noise.
        """
        assert self.data.absorb is not None
        units = self.data.absorb[:, self.data.unit_factor]
        cells = np.bincount(units, treated)[units].astype(int)
        for factor in self.regression(0).fixed_effects.factors:
            if not np.array_equal(factor, units):
                cells = crossed(cells, factor)
        return cells

    def _summed_within_short_units(self, influence: np.ndarray) -> np.ndarray:
        """Treat a unit that has only one untreated row as a cluster, by moving its sum to that row.

        That row is fitted exactly and shows no error, but passes its error on to all the unit's
        treated rows, which are therefore not independent.
        """
        units, untreated = self.data.units, self.arm == 0
        is_short = (units.sums(untreated) == 1)[units.codes]
        sums = units.sums(influence)[units.codes]
        # A single such unit's deviations may be from its own mean, and then sum to nothing.
        if np.count_nonzero(is_short & untreated & (sums != 0)) < 2:
            return influence
        return np.where(is_short, sums * untreated, influence)

    def _overlap(
        self, contrast: contrasts.Contrast, shares: np.ndarray, weights: np.ndarray
    ) -> dict[str, Any]:
        """A linear model extrapolates to rows without counterparts, so it is only warned of."""
        data, in_arms = self.data, (self.arm == 0, self.arm == contrast.arm)
        if data.absorb is not None or not self.x.size:
            # Each arm's weights sum to ±1, so Kish's effective size is 1 / Σw².
            sizes = [float(1 / (weights[rows] @ weights[rows])) for rows in in_arms]
            return {"extras": {"effective_untreated": sizes[0], "effective_treated": sizes[1]}}
        # Imported here, as they load numba.
        from dmlsweep.estimators.checks import overlap
        from dmlsweep.learners.controls import Controls

        before = contrast.rows * data.row_weights
        untreated, treated = (
            overlap.Arm(rows, self._propensity_ranks(rows), before, weights) for rows in in_arms
        )
        controls = Controls(self.x.T * np.sqrt(data.n))
        estimand = contrast.key.record
        details = overlap.assess(estimand, shares, untreated, treated, controls, data.clustering)
        if reason := details.pop("unidentified", None):
            details["warnings"] = (f"unless the outcome is linear in the controls, {reason}",)
        return details

    def _propensity_ranks(self, in_arm: np.ndarray) -> np.ndarray:
        """(n,) up to 1: the ranks of a linear probability model's fit, which may leave [0, 1]."""
        # Rounding keeps rows with equal controls tied.
        ranks = codes_of((self._basis @ (in_arm @ self._basis)).round(9))
        return np.bincount(ranks).cumsum()[ranks] / len(ranks)

    @cached_property
    def _basis(self) -> np.ndarray:
        return orthonormal(self.x)

    def _unidentified(self, key: Key, shares: np.ndarray, arm: str) -> Effect:
        """A placeholder that says why the regression of this arm cannot predict the target."""
        unfitted = self.regression(0).fixed_effects.in_unfitted_level()
        if count := np.count_nonzero(unfitted & (shares > 0)):
            reason = (
                f"{count:,} treated rows belong to a unit or period without untreated rows; "
                "leave those rows out"
            )
        else:
            columns = "controls" if self.data.absorb is None else "controls or absorbed effects"
            reason = (
                f"some rows have values of the {columns} that no {arm} row tells anything about; "
                "merge rare levels, or leave those rows out"
            )
        details = {"unidentified": f"{key.estimand} is not identified: {reason}"}
        return Effect(key, 0.0, np.zeros(len(shares)), shares, details)
