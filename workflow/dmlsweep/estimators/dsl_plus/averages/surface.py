"""An outcome's mean in each arm, as the average of ridge regressions on searched terms.

Given its terms, the fit is linear in the outcome. So an average effect is a weighted sum of the
outcomes, whose weights balance the terms and give its variance.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from dmlsweep.estimators.dml.aipw import OutcomeErrors
from dmlsweep.estimators.dsl_plus.averages.ensemble import row_blocks
from dmlsweep.estimators.dsl_plus.averages.grid import Grid, SplineTerm
from dmlsweep.estimators.dsl_plus.averages.regression import SplineDraw
from dmlsweep.learners.target import Target


@dataclass(frozen=True, eq=False)
class Regressors:
    """What every regression holds beside its own terms. Variances are in units of the noise's."""

    # Its last columns are the dummies of the arms but the baseline.
    grid: Grid
    arm: np.ndarray
    weights: np.ndarray
    # Standardised columns, one to a line, and the variance of each one's slope.
    linear: np.ndarray
    linear_variance: float
    # The variance of each term's slope, were the term standardised.
    terms: Mapping[SplineTerm, float]


class Surface:
    def __init__(
        self, target: Target, draws: list[SplineDraw], shared: Regressors, folds: np.ndarray
    ) -> None:
        self.y, self.unit, self.shared = target.original, target.unit, shared
        self.arms, everyone = int(shared.arm.max()) + 1, np.arange(len(self.y))
        own = list(dict.fromkeys(term for draw in draws for term in draw.terms))
        self.terms = [*own, *shared.terms]
        self.width = len(self.terms) + len(shared.linear)
        values = target.from_original(self.y)

        gram, product = self._moments(everyone, values)
        places, common = {term: m for m, term in enumerate(own)}, np.arange(len(own), self.width)
        self.members = [np.r_[[places[term] for term in draw.terms], common] for draw in draws]
        common_penalties = self._common_penalties(gram, common)
        self.penalties = [np.r_[draw.penalties, common_penalties] for draw in draws]
        self.factors = list(self._factorised(gram))
        self.slopes = self._solved(self.factors, product)

        slopes = self.slopes.mean(axis=0)
        means = np.array([self._fitted(slopes, everyone, arm) for arm in range(self.arms)])
        self.means = target.to_original(means)
        # Residuals with the slopes fitted on the other folds, as those in sample are too small.
        fitted = np.empty(len(values))
        for rows in (np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)):
            own_gram, own_product = self._moments(rows, values)
            without = self._solved(list(self._factorised(gram - own_gram)), product - own_product)
            fitted[rows] = self._fitted(without.mean(axis=0), rows)
        self.errors = (values - fitted) * target.unit

    def errors_of(
        self, place: int, population: np.ndarray, linear_weights: np.ndarray
    ) -> OutcomeErrors:
        """Of arm `place`'s effect on the `population`, with `linear_weights` on the residuals."""
        wanted = self._sums(population, place) - self._sums(population, 0)
        imbalance = wanted - self._sums(linear_weights)
        direction = self._solved(self.factors, imbalance).mean(axis=0)
        further = self.shared.weights * self._fitted(direction, np.arange(len(self.y)))
        spread = float(np.var(self.slopes @ imbalance)) * self.unit**2
        return OutcomeErrors(linear_weights + further, self.errors, spread)

    def _common_penalties(self, gram: np.ndarray, common: np.ndarray) -> np.ndarray:
        """The first term is the constant."""
        spread = gram.diagonal()[common] / gram[0, 0] - (gram[0, common] / gram[0, 0]) ** 2
        count = len(self.shared.terms)
        of_terms = np.maximum(spread[:count], 1e-6) / list(self.shared.terms.values())
        return np.r_[of_terms, np.full(len(common) - count, 1 / self.shared.linear_variance)]

    def _factorised(self, gram: np.ndarray) -> Iterator[tuple[np.ndarray, bool]]:
        for members, penalties in zip(self.members, self.penalties, strict=True):
            system = gram[np.ix_(members, members)]
            system[np.diag_indices_from(system)] += penalties + 1e-10 * system.diagonal()
            yield cho_factor(system.T, overwrite_a=True, check_finite=False)

    def _solved(self, factors: list[tuple[np.ndarray, bool]], right: np.ndarray) -> np.ndarray:
        """One line for each regression, with zeros for the terms that it lacks."""
        solutions = np.zeros((len(factors), self.width))
        for line, members, factor in zip(solutions, self.members, factors, strict=True):
            line[members] = cho_solve(factor, right[members], check_finite=False)
        return solutions

    def _lines(
        self, rows: np.ndarray, arm: int | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of the rows with all regressors' values: in their own arms, or all in `arm`."""
        for block in row_blocks(rows, self.width):
            grid = self.shared.grid.at(block)
            if arm is not None:
                dummies = (np.arange(1, self.arms) == arm)[:, None]
                grid.codes[1 - self.arms :] = grid.columns[1 - self.arms :] = dummies
            yield block, np.vstack([grid.values(self.terms), self.shared.linear[:, block]])

    def _moments(self, rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gram, product = np.zeros((self.width, self.width)), np.zeros(self.width)
        for block, lines in self._lines(rows):
            root = np.sqrt(self.shared.weights[block])
            lines *= root
            gram += lines @ lines.T
            product += lines @ (root * values[block])
        return gram, product

    def _fitted(self, slopes: np.ndarray, rows: np.ndarray, arm: int | None = None) -> np.ndarray:
        return np.concatenate([slopes @ lines for _, lines in self._lines(rows, arm)])

    def _sums(self, weights: np.ndarray, arm: int | None = None) -> np.ndarray:
        blocks = self._lines(np.flatnonzero(weights), arm)
        return np.sum([lines @ weights[block] for block, lines in blocks], axis=0)
