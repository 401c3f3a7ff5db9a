"""The steps from the data to the propensities and outcome regressions that AIPW averages.

1. On a wide table, take any dense confounding out of the outcome. Screen and winsorise the
   controls, and cut them into a grid.
2. Search for each arm's propensity.
3. Search for the outcome's mean, with the propensities, arms and groups as further columns, and
   with a prior that favours the controls in the propensities' terms, which are the likely
   confounders.
4. Refit the outcome's draws on all rows, together with regressors that no draw may leave out.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.dml.aipw import Averaging, OutcomeFit, propensities_of_all_arms
from dmlsweep.estimators.dml.folds import Folds
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dml.nuisance import Nuisance, NuisanceFits
from dmlsweep.estimators.dsl_plus import settings
from dmlsweep.estimators.dsl_plus.averages.ensemble import SplineSearch
from dmlsweep.estimators.dsl_plus.averages.grid import (
    SplineGrid,
    SplineTerm,
    dummy_factor,
    row_blocks,
    winsorised,
)
from dmlsweep.estimators.dsl_plus.averages.outcome_regression import (
    OutcomeRegression,
    SharedRegressors,
)
from dmlsweep.estimators.dsl_plus.averages.screening import screened_controls
from dmlsweep.estimators.dsl_plus.dense.mixed_model import NEGLIGIBLE_PROBABILITY, AdjustedOutcome
from dmlsweep.estimators.dsl_plus.theta.equations import Equations
from dmlsweep.estimators.dsl_plus.theta.linear_columns import LinearColumns
from dmlsweep.estimators.options import CrossFitOptions
from dmlsweep.learners.target import Target

# Each pair of an arm and a group is a regressor, and a regression costs the cube of their number.
_MOST_CELLS = 500
# For the same reason, of more controls than this only the screened ones enter linearly.
_MOST_LINEAR_CONTROLS = 600
# The index is fitted on the rows that it predicts, which is harmless with this many for a control.
_INDEX_ROWS_PER_CONTROL = 10
# The regression makes up for what a cap takes, so the cap can be tighter than that of plain AIPW.
_CAP_POWER = 0.75

# The prior probability that a factor of the outcome is of each kind of column.
_ANY_CONTROL_SHARE = 0.5
_CONFOUNDER_SHARE = 0.2
_INDEX_SHARE = 0.05
_PROPENSITY_OR_GROUP_SHARE = 0.05
_ARM_SHARE = 0.2

# Prior variances of the shared regressors' coefficients, in units of σ².
# All controls together may explain as much as the noise does.
_CONTROLS_VARIANCE = 1.0
# All the propensities' terms together, any of which may be a confounder that the draw missed.
_CONFOUNDERS_VARIANCE = 0.2
# A propensity, and its product with its arm.
_PROPENSITY_VARIANCE = 0.01
# A group's intercept in an arm, which is hardly shrunk.
_CELL_VARIANCE = 100.0


def uses_spline_search(data: Data, options: CrossFitOptions) -> bool:
    """Whether the search is used. If the user chose or tuned the learners, they serve instead."""
    default_learners = all(library == settings.LIBRARY for library in options.libraries)
    default_tuning = options.settings == "tuned" and options.stacking == "short"
    cells = len(contrasts.group_rows(data)) * (len(contrasts.arm_names(data)) + 1)
    return options.search and default_learners and default_tuning and cells <= _MOST_CELLS


class _AddedColumns(NamedTuple):
    """The indices, in the outcome's grid, of the columns that follow the controls."""

    linear_index: list[int]
    propensities: list[int]
    groups: list[int]
    # All arms but the baseline.
    arms: list[int]


class SearchedArms:
    """The `ArmModels` for AIPW: they predict the arms, and each of `columns` within each arm.

    `arm` (n,) holds each row's arm, with 0 for the baseline. `columns` are the outcome and, for
    `late`, the treatment, each (n,).
    """

    def __init__(
        self,
        data: Data,
        learner_controls: LearnerControls,
        options: CrossFitOptions,
        arm: np.ndarray,
        role: str,
        columns: Mapping[str, np.ndarray],
    ) -> None:
        self.data = data
        self.learner_controls = learner_controls
        self.controls = learner_controls.for_outcome
        self.options = options
        self.arm = arm
        # No learner is cross-fitted.
        self.nuisances: dict[str, Nuisance] = {}
        self.adjusted = _without_dense_confounding(data, learner_controls, arm, columns)
        self.targets = {
            name: Target.standardised(each.values) for name, each in self.adjusted.items()
        }
        self.sample_weights = _unitless_weights(data)
        # (arms, n).
        self.arm_masks = arm == np.arange(arm.max() + 1)[:, None]
        # Of two arms, one's propensity gives the other's.
        self.modelled_arms = self.arm_masks[1:] if len(self.arm_masks) == 2 else self.arm_masks

        outcomes = [target.values for target in self.targets.values()]
        screened = screened_controls(self.controls, [*outcomes, *self.modelled_arms.astype(float)])
        searched = self.controls.columns[screened]
        few_controls = self.controls.p <= _MOST_LINEAR_CONTROLS
        self.linear = self.controls.columns if few_controls else searched
        self.grid = SplineGrid.from_columns(winsorised(searched))
        self.linear_index = self._fit_linear_index(outcomes[0])

    def _fit_linear_index(self, outcome: np.ndarray) -> np.ndarray:
        """(1, n): x'β, from a ridge regression of the outcome on the controls within arms.

        As a column of the search, it lets one term bend a sum of controls. The result is (0, n) if
        the controls were screened, or are too many for the rows.
        """
        x = self.grid.columns
        p = len(x)
        if self.controls.p > min(p, self.data.n / _INDEX_ROWS_PER_CONTROL):
            return x[:0]
        arm_means = np.transpose([x[:, mask].mean(axis=1, dtype=float) for mask in self.arm_masks])
        # The penalty is p.
        gram = np.eye(p) * p
        with_outcome = np.zeros(p)
        for rows in row_blocks(np.arange(self.data.n), p):
            centred = x[:, rows] - arm_means[:, self.arm[rows]]
            gram += centred @ centred.T
            with_outcome += centred @ outcome[rows]
        return np.linalg.solve(gram, with_outcome)[None].astype(np.float32) @ x

    def fitted(self, fits: NuisanceFits, folds: Folds) -> tuple[Averaging, dict[str, OutcomeFit]]:
        """Run the searches with this split's seed. Its folds serve for the residuals alone."""
        rng = np.random.default_rng(folds.seed)
        # A screened column was the best of many, so it keeps the probability of one among all.
        probabilities = np.full(self.grid.p, 1 / self.controls.p)
        search = SplineSearch(self.grid, probabilities, self.sample_weights, self.data.clustering)
        propensities, confounders = self._search_propensities(search, rng)

        grid, added = self._outcome_grid(propensities)
        probabilities = _outcome_column_probabilities(probabilities, grid, added, confounders)
        search = replace(search, grid=grid, column_probabilities=probabilities)
        fixed: list[SplineTerm] = [(), *((dummy_factor(column),) for column in added.arms)]
        shared = SharedRegressors(
            grid,
            self.arm,
            self.sample_weights,
            self.linear,
            _CONTROLS_VARIANCE / self.controls.p,
            _shared_terms(grid, added, fixed, confounders),
        )
        outcomes: dict[str, OutcomeFit] = {}
        for name, target in self.targets.items():
            draws = search.outcome_draws(target.values, fixed, self.arm, rng)
            outcomes[name] = OutcomeRegression(
                target, draws, shared, folds.labels, self.adjusted[name].added_variance
            )

        averaging = Averaging(
            self.data,
            self.learner_controls,
            self.options,
            folds,
            self.arm,
            propensities_of_all_arms(propensities),
            _CAP_POWER,
        )
        return averaging, outcomes

    def _search_propensities(
        self, search: SplineSearch, rng: np.random.Generator
    ) -> tuple[np.ndarray, list[SplineTerm]]:
        """The propensities, as (modelled arms, n), and the distinct terms that they use."""
        propensities = []
        terms = []
        for in_arm in self.modelled_arms:
            propensity, arm_terms = search.propensity(in_arm, rng)
            propensities.append(propensity)
            terms.extend(arm_terms)
        return np.array(propensities), list(dict.fromkeys(terms))

    def _outcome_grid(self, propensities: np.ndarray) -> tuple[SplineGrid, _AddedColumns]:
        """The controls' grid, followed by the index, the propensities, the groups and the arms."""
        parts = [
            self.linear_index,
            propensities - propensities.mean(axis=1, keepdims=True),
            contrasts.group_dummies(self.data).T,
            self.arm_masks[1:],
        ]
        indices = []
        start = self.grid.p
        for part in parts:
            indices.append(list(range(start, start + len(part))))
            start += len(part)
        return self.grid.with_columns(np.vstack(parts)), _AddedColumns(*indices)


def _without_dense_confounding(
    data: Data, controls: LearnerControls, arm: np.ndarray, columns: Mapping[str, np.ndarray]
) -> dict[str, AdjustedOutcome]:
    """Where the controls are too many to enter linearly, the mixed model stands in for them."""
    adjusted = {name: AdjustedOutcome(column, 0.0) for name, column in columns.items()}
    if controls.for_outcome.p <= _MOST_LINEAR_CONTROLS or arm.max() > 1:
        return adjusted
    linear = LinearColumns(data, controls)
    for name, column in columns.items():
        equations = Equations(column, arm.astype(float), data.clustering)
        dense = linear.dense_fit(equations, linear.selected(equations), np.empty((0, data.n)))
        if dense and (dense.probability > NEGLIGIBLE_PROBABILITY or len(dense.components)):
            adjusted[name] = dense.adjusted
    return adjusted


def _unitless_weights(data: Data) -> np.ndarray:
    """(n,): the sample weights, with a mean of one."""
    if data.sample_weight is None:
        return np.ones(data.n)
    # Rounding removes the last trace of the weights' unit, which could tip a draw.
    return (data.sample_weight / data.sample_weight.mean()).astype(np.float32).astype(float)


def _outcome_column_probabilities(
    control_probabilities: np.ndarray,
    grid: SplineGrid,
    added: _AddedColumns,
    confounders: list[SplineTerm],
) -> np.ndarray:
    """The prior probability of each column of the outcome's grid. Each kind splits its share."""
    probabilities = np.zeros(grid.p)
    probabilities[: len(control_probabilities)] = _ANY_CONTROL_SHARE * control_probabilities
    confounding_columns = sorted({factor.column for factor in set().union(*confounders)})
    for columns, share in (
        (confounding_columns, _CONFOUNDER_SHARE),
        (added.linear_index, _INDEX_SHARE),
        (added.propensities + added.groups, _PROPENSITY_OR_GROUP_SHARE),
        (added.arms, _ARM_SHARE),
    ):
        if columns:
            probabilities[columns] += share / len(columns)
    return probabilities


def _shared_terms(
    grid: SplineGrid, added: _AddedColumns, fixed: list[SplineTerm], confounders: list[SplineTerm]
) -> dict[SplineTerm, float]:
    """The terms that join every draw's regression, each with its prior variance.

    `fixed` has one term for each arm: the constant for the baseline, and then the dummies.
    """
    variances = {term: _CONFOUNDERS_VARIANCE / len(confounders) for term in confounders}
    modelled_arms = fixed[-len(added.propensities) :]
    for column, arm in zip(added.propensities, modelled_arms, strict=True):
        propensity = grid.linear_factor(column)
        variances[(propensity,)] = _PROPENSITY_VARIANCE
        variances[(propensity, *arm)] = _PROPENSITY_VARIANCE
    for column in added.groups:
        for arm in fixed:
            variances[(dummy_factor(column), *arm)] = _CELL_VARIANCE
    return variances
