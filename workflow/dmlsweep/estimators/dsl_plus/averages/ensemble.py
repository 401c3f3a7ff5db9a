"""Run several chains, with an effort that suits the table's size, and collect their draws."""

from dataclasses import dataclass

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.core.logistic import expit
from dmlsweep.core.parallel import parallel_map
from dmlsweep.estimators.dsl_plus.averages.chain import SplineChain
from dmlsweep.estimators.dsl_plus.averages.grid import SplineGrid, SplineTerm, row_blocks
from dmlsweep.estimators.dsl_plus.averages.prior import TermPrior
from dmlsweep.estimators.dsl_plus.averages.spline_regression import SplineDraw, SplineRegression

# To bound its cost, a chain sees at most this many rows,
_ENOUGH_ROWS = 20_000
# or this share of them if that is more.
_ENOUGH_SHARE = 0.1

# More rows reveal more terms. So each pair below is interpolated between these numbers of rows.
_EFFORT_ROWS = (500, 4000)
# The sweeps of a chain.
_SWEEPS = (12, 22)
# The moves of a sweep, which also has one for each searched term.
_MOVES = (25, 70)
# The outcome's chains, whose disagreement enters the variance.
_OUTCOME_CHAINS = (3, 4)
# A propensity's chains.
_PROPENSITY_CHAINS = (2, 1)

# Sweep t = 0, 1, … has at most t + 2 times this many moves, as an early σ² is soon out of date.
_WARM_UP_MOVES = 10
# A chain's draws are those of every other sweep, counted back from its last.
_DRAWS_PER_CHAIN = 4
# g of prior.py. It is generous for the outcome, where a missing term leaves bias.
_OUTCOME_LOG_ODDS = 6.0
# A needless term in a propensity makes the arms look further apart than they are.
_PROPENSITY_LOG_ODDS = 5.5


@dataclass(frozen=True, eq=False)
class SplineSearch:
    """The columns and rows on which chains are run."""

    grid: SplineGrid
    # (p,): the prior probability that a factor is of each column.
    column_probabilities: np.ndarray
    # (n,).
    sample_weights: np.ndarray
    clustering: Clustering

    def outcome_draws(
        self, target: np.ndarray, fixed: list[SplineTerm], arm: np.ndarray, rng: np.random.Generator
    ) -> list[SplineDraw]:
        """Draws of the mean of a target (n,), from all chains.

        `arm` (n,) holds each row's arm. `fixed` is the constant, followed by the arms' dummies.
        """

        def run(stream: np.random.Generator) -> list[SplineDraw]:
            rows = _stratified_sample(arm, stream)
            return self._run_chain(target, fixed, rows, stream, logistic=False)

        draws = []
        for chain_draws in parallel_map(run, rng.spawn(self._effort(_OUTCOME_CHAINS))):
            draws.extend(chain_draws)
        return draws

    def propensity(
        self, in_arm: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, list[SplineTerm]]:
        """Each row's probability of an arm, and the searched terms of the chains' last draws.

        `in_arm` is a mask, and like the probabilities it is (n,).
        """

        def run(stream: np.random.Generator) -> tuple[np.ndarray, list[SplineTerm]]:
            rows = _stratified_sample(in_arm.astype(int), stream)
            draws = self._run_chain(in_arm.astype(float), [()], rows, stream, logistic=True)
            # As in a case-control study, sampling the two levels at different rates shifts only the
            # intercept (Prentice and Pyke, 1979).
            rates = np.bincount(in_arm[rows]) / np.bincount(in_arm)
            offset = np.log(rates[0] / rates[1])
            return self._mean_probabilities(draws, offset), draws[0].terms[1:]

        by_chain = []
        terms = []
        for probabilities, last in parallel_map(run, rng.spawn(self._effort(_PROPENSITY_CHAINS))):
            by_chain.append(probabilities)
            terms.extend(last)
        return np.mean(by_chain, axis=0), terms

    def _mean_probabilities(self, draws: list[SplineDraw], offset: float) -> np.ndarray:
        """(n,): the mean over logistic draws, with `offset` added to their log odds."""
        probabilities = np.zeros(self.grid.n)
        width = max(len(draw.terms) for draw in draws)
        for rows in row_blocks(np.arange(self.grid.n), width):
            grid = self.grid.take(rows)
            for draw in draws:
                log_odds = draw.coefficients @ grid.values(draw.terms) + offset
                probabilities[rows] += expit(log_odds) / len(draws)
        return probabilities

    def _effort(self, bounds: tuple[int, int]) -> int:
        return round(np.interp(self.grid.n, _EFFORT_ROWS, bounds))

    def _run_chain(
        self,
        target: np.ndarray,
        fixed: list[SplineTerm],
        rows: np.ndarray,
        rng: np.random.Generator,
        logistic: bool,
    ) -> list[SplineDraw]:
        """The draws of one chain on these rows, the last one first."""
        grid = self.grid.take(rows)
        weights = self.sample_weights[rows] / self.sample_weights[rows].mean()
        regression = SplineRegression(grid, target[rows], weights, fixed, logistic)
        base_log_odds = _PROPENSITY_LOG_ODDS if logistic else _OUTCOME_LOG_ODDS
        prior = TermPrior(grid, self.column_probabilities, base_log_odds)
        chain = SplineChain(regression, prior, self.clustering.at(rows), rng)
        base_moves = self._effort(_MOVES)
        draws = []
        for sweep in range(self._effort(_SWEEPS)):
            moves = base_moves + len(regression.searched_slots)
            draws.append(chain.sweep(min(moves, _WARM_UP_MOVES * (sweep + 2))))
        return draws[::-2][:_DRAWS_PER_CHAIN]


def _stratified_sample(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All rows, or on a long table an equal quota of each stratum, so a small one stays whole."""
    enough = max(_ENOUGH_ROWS, int(_ENOUGH_SHARE * len(strata)))
    if len(strata) <= enough:
        return np.arange(len(strata))
    count = strata.max() + 1
    parts = [rng.permutation(np.flatnonzero(strata == k))[: enough // count] for k in range(count)]
    return np.sort(np.concatenate(parts))
