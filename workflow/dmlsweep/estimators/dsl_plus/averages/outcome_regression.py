"""An outcome's mean in each arm, as the average of one ridge regression for each draw.

With Z the regressors, W the sample weights and Λₛ the penalties of draw s,

    βₛ = Aₛ⁻¹Z'Wy,    Aₛ = Z'WZ + Λₛ.

Z has the terms of all draws, and then the regressors that they share. Each draw uses only its own
terms and the shared regressors, so all are solved from one Gram matrix. Z itself is never held
whole.

Given the terms, the fit is linear in y. So an average effect is a weighted sum of the outcomes, and
those weights give its variance.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from dmlsweep.estimators.dml.aipw import OutcomeErrors
from dmlsweep.estimators.dsl_plus.averages.grid import SplineGrid, SplineTerm, row_blocks
from dmlsweep.estimators.dsl_plus.averages.spline_regression import SplineDraw
from dmlsweep.learners.target import Target

# A shared term that is constant still needs a penalty.
_LEAST_TERM_VARIANCE = 1e-6
# This share of the diagonal is added to it, so that rounding cannot stop the factorisation.
_JITTER = 1e-10

# As `cho_factor` returns it.
_Cholesky = tuple[np.ndarray, bool]


@dataclass(frozen=True, eq=False)
class SharedRegressors:
    """What the regressions of all draws have in common. Prior variances are in units of σ²."""

    # Its last columns are the dummies of all arms but the baseline.
    grid: SplineGrid
    # Both are (n,).
    arm: np.ndarray
    sample_weights: np.ndarray
    # (k, n): standardised controls, which enter linearly.
    linear: np.ndarray
    # The prior variance of each one's coefficient.
    linear_variance: float
    # Further terms, each with the prior variance that its coefficient has if it is standardised.
    terms: Mapping[SplineTerm, float]


class OutcomeRegression:
    """An `OutcomeFit` for AIPW. `folds` (n,) holds each row's fold.

    `means` (arms, n) are the predictions in each arm, and `residuals` (n,) are out of fold. Both
    are in the outcome's units. `added_variance` is that of any adjustment that the target has had.
    """

    def __init__(
        self,
        target: Target,
        draws: list[SplineDraw],
        shared: SharedRegressors,
        folds: np.ndarray,
        added_variance: float = 0.0,
    ) -> None:
        self.added_variance = added_variance
        self.y = target.original
        self.unit = target.unit
        self.shared = shared
        self.arm_count = int(shared.arm.max()) + 1
        # The index in Z of each distinct term of the draws. The first is the constant.
        indices: dict[SplineTerm, int] = {}
        for draw in draws:
            for term in draw.terms:
                indices.setdefault(term, len(indices))
        self.terms = [*indices, *shared.terms]
        self.width = len(self.terms) + len(shared.linear)

        all_rows = np.arange(len(self.y))
        response = target.from_original(self.y)
        gram, with_response = self._normal_equations(all_rows, response)
        shared_indices = np.arange(len(indices), self.width)
        shared_penalties = self._shared_penalties(gram, shared_indices)
        # For each draw, the indices of its regressors, and their penalties.
        self.subsets = []
        self.penalties = []
        for draw in draws:
            self.subsets.append(np.r_[[indices[term] for term in draw.terms], shared_indices])
            self.penalties.append(np.r_[draw.penalties, shared_penalties])
        self.choleskys = self._factorise(gram)
        # (draws, width): βₛ.
        self.coefficients = self._solve(self.choleskys, with_response)

        average = self.coefficients.mean(axis=0)
        means = np.array([self._predict(average, all_rows, arm) for arm in range(self.arm_count)])
        self.means = target.to_original(means)

        # Residuals in sample are too small, so each fold's use coefficients from the other folds.
        predictions = np.empty(len(response))
        for fold in range(folds.max() + 1):
            rows = np.flatnonzero(folds == fold)
            fold_gram, fold_with_response = self._normal_equations(rows, response)
            refitted = self._solve(
                self._factorise(gram - fold_gram), with_response - fold_with_response
            )
            predictions[rows] = self._predict(refitted.mean(axis=0), rows)
        self.residuals = (response - predictions) * target.unit

    def errors_of(
        self, arm: int, population: np.ndarray, linear_weights: np.ndarray
    ) -> OutcomeErrors:
        """What the variance of the effect of `arm` against the baseline is computed from.

        `population` holds the rows' shares π of the target population, and `linear_weights` their
        inverse-probability weights a. Both are (n,). The estimate is a'y + δ'·meanₛ βₛ, where

            δ = Σᵢ πᵢ [z(xᵢ, arm) − z(xᵢ, 0)] − Σᵢ aᵢ z(xᵢ, dᵢ)

        is the imbalance of the regressors. So the outcomes have the weights a + WZ·meanₛ Aₛ⁻¹δ, and
        the estimate varies between the draws as δ'βₛ does.
        """
        contrast = self._weighted_sums(population, arm) - self._weighted_sums(population, 0)
        imbalance = contrast - self._weighted_sums(linear_weights)
        direction = self._solve(self.choleskys, imbalance).mean(axis=0)
        adjustment = self.shared.sample_weights * self._predict(direction, np.arange(len(self.y)))
        between_draws = float(np.var(self.coefficients @ imbalance)) * self.unit**2
        return OutcomeErrors(
            linear_weights + adjustment, self.residuals, between_draws + self.added_variance
        )

    def _shared_penalties(self, gram: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Each shared regressor's variance over the rows, divided by its prior variance."""
        # Regressor 0 is the constant, so its products are weighted sums.
        total_weight = gram[0, 0]
        variances = gram.diagonal()[indices] / total_weight - (gram[0, indices] / total_weight) ** 2
        term_variances = np.maximum(variances[: len(self.shared.terms)], _LEAST_TERM_VARIANCE)
        term_penalties = term_variances / list(self.shared.terms.values())
        control_penalties = np.full(len(self.shared.linear), 1 / self.shared.linear_variance)
        return np.r_[term_penalties, control_penalties]

    def _factorise(self, gram: np.ndarray) -> list[_Cholesky]:
        """The Cholesky factor of each Aₛ."""
        choleskys = []
        for subset, penalties in zip(self.subsets, self.penalties, strict=True):
            system = gram[np.ix_(subset, subset)]
            system[np.diag_indices_from(system)] += penalties + _JITTER * system.diagonal()
            choleskys.append(cho_factor(system.T, overwrite_a=True, check_finite=False))
        return choleskys

    def _solve(self, choleskys: list[_Cholesky], right_side: np.ndarray) -> np.ndarray:
        """(draws, width): Aₛ⁻¹ times the right side, with zeros for the terms that a draw lacks."""
        solutions = np.zeros((len(choleskys), self.width))
        for solution, subset, cholesky in zip(solutions, self.subsets, choleskys, strict=True):
            solution[subset] = cho_solve(cholesky, right_side[subset], check_finite=False)
        return solutions

    def _regressor_blocks(
        self, rows: np.ndarray, arm: int | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield blocks of the row numbers, each with its regressors as (width, block).

        With an `arm`, every row is put in that arm. Without one, it keeps its observed arm.
        """
        dummy_count = self.arm_count - 1
        for block in row_blocks(rows, self.width):
            grid = self.shared.grid.take(block)
            if arm is not None:
                dummies = (np.arange(1, self.arm_count) == arm)[:, None]
                grid.codes[-dummy_count:] = dummies
                grid.columns[-dummy_count:] = dummies
            yield block, np.vstack([grid.values(self.terms), self.shared.linear[:, block]])

    def _normal_equations(
        self, rows: np.ndarray, response: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Z'WZ and Z'Wy, over these rows."""
        gram = np.zeros((self.width, self.width))
        with_response = np.zeros(self.width)
        for block, regressors in self._regressor_blocks(rows):
            root_weights = np.sqrt(self.shared.sample_weights[block])
            regressors *= root_weights
            gram += regressors @ regressors.T
            with_response += regressors @ (root_weights * response[block])
        return gram, with_response

    def _predict(
        self, coefficients: np.ndarray, rows: np.ndarray, arm: int | None = None
    ) -> np.ndarray:
        parts = [coefficients @ regressors for _, regressors in self._regressor_blocks(rows, arm)]
        return np.concatenate(parts)

    def _weighted_sums(self, weights: np.ndarray, arm: int | None = None) -> np.ndarray:
        """(width,): Σᵢ weightsᵢ · zᵢ."""
        blocks = self._regressor_blocks(np.flatnonzero(weights), arm)
        return np.sum([regressors @ weights[block] for block, regressors in blocks], axis=0)
