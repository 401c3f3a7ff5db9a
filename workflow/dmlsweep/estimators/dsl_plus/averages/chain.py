"""A random walk among sums of terms, in the manner of a Gibbs sampler with the slopes summed out.

A move picks a parent and a column or two, and then draws among all the parent's products with
their factors, by prior odds times Bayes factor. The moves are not exactly reversible, so the draws
are an ensemble, and only roughly a posterior.
"""

from math import log
from typing import NamedTuple

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.estimators.dsl_plus.averages import scores
from dmlsweep.estimators.dsl_plus.averages.grid import STEP_UP, Factor, SplineTerm
from dmlsweep.estimators.dsl_plus.averages.prior import Prior
from dmlsweep.estimators.dsl_plus.averages.regression import SplineDraw, SplineRegression

_MOST_FACTORS = 5
# The shares of moves that offer a new term, and that lengthen one. The rest redraw one factor.
_BIRTHS, _GROWTH = 0.4, 0.15
# The share of births whose parent is a fixed term, and of redrawn factors that may change column.
_FROM_FIXED, _SWAPS = 0.15, 0.3
# Added to both shares of births in the first sweep, and less in each later one.
_EARLY_BIRTHS = 0.5
# Rough gains overlook a column that the model almost spans, so this share is chosen without them.
_BLIND = 0.3


class _Offer(NamedTuple):
    """One candidate, drawn among a column's, with the log odds of them all."""

    log_odds: float
    factor: Factor
    crossed: np.ndarray
    penalty: float


class Chain:
    def __init__(
        self,
        fit: SplineRegression,
        prior: Prior,
        clusters: Clustering,
        rng: np.random.Generator,
    ) -> None:
        self.fit, self.grid, self.prior, self.clusters, self.rng = (
            fit,
            fit.grid,
            prior,
            clusters,
            rng,
        )
        self.layout, self.sweeps = scores.LevelLayout.of(fit.grid), 0
        self.correlations = clusters.intraclass_correlations(fit.grid.columns)
        # What the best of a column's knots gains by chance.
        self.by_chance = np.log([len(levels) for levels in fit.grid.levels]) / 2

    def sweep(self, moves: int) -> SplineDraw:
        self.sweeps += 1
        # Unequal weights, and errors that a cluster shares, make evidence weaker than it looks:
        # by Kish's factor, and for each column by Moulton's.
        shared = self.clusters.design_effect(self.fit.residual) - 1
        unequal = np.mean(self.fit.sample_weights**2)
        self.noises = self.fit.noise * unequal * (1 + shared * self.correlations)
        for _ in range(moves):
            self._move()
        return self.fit.refit()

    def _move(self) -> None:
        fit, chance, early = self.fit, self.rng.random, _EARLY_BIRTHS / self.sweeps
        free = fit.free
        slot = free[int(chance() * len(free))] if free else 0
        term = fit.term(slot)
        cut = int(chance() * len(term))
        shorter = term[:cut] + term[cut + 1 :]
        if not free or chance() < _BIRTHS + early:
            parent = (term, shorter, term[cut : cut + 1])[int(chance() * 3)]
            if chance() < _FROM_FIXED + early:
                parent = fit.term(int(chance() * fit.fixed))
            if len(parent) < _MOST_FACTORS and fit.fixed + len(free) < fit.capacity:
                self._extend(parent, [], search=True, or_parent=False, or_nothing=True)
            return
        fit.remove(slot)
        self.prior.count(term, -1)
        if len(term) < _MOST_FACTORS and chance() < _GROWTH / (1 - _BIRTHS):
            self._extend(term, [], search=True, or_parent=True, or_nothing=False)
        else:
            columns, swap = [term[cut].column], chance() < _SWAPS
            self._extend(shorter, columns, search=swap, or_parent=bool(shorter), or_nothing=True)

    def _extend(
        self,
        parent: SplineTerm,
        columns: list[int],
        search: bool,
        or_parent: bool,
        or_nothing: bool,
    ) -> None:
        """Add the parent times one factor of `columns`, or of one that a `search` finds."""
        line = self.grid.rounded(parent) * self.fit.root
        noises = np.maximum(self.noises, max((self.noises[f.column] for f in parent), default=0))
        if search and (found := self._promising(line, noises)) not in columns:
            columns = [*columns, found]
        # The largest of log odds plus Gumbel noise is a draw by those odds.
        best = self.rng.gumbel() - self.prior.log_odds(parent) if or_nothing else -np.inf
        chosen = None
        for column in columns:
            offer = self._offer(parent, line, column, noises[column], or_parent)
            if offer and (value := offer.log_odds + self.rng.gumbel()) > best:
                best, chosen = value, offer
            or_parent = False
        if chosen is None:
            return
        factor = chosen.factor
        term = parent if factor[1:] == (STEP_UP, 0) else tuple(sorted((*parent, factor)))
        if term not in self.fit.slots:
            values = self.grid.by_level(factor)
            line *= values.take(self.grid.codes[factor.column])
            if self.fit.add(term, line, values @ chosen.crossed, chosen.penalty):
                self.prior.count(term, 1)

    def _promising(self, line: np.ndarray, noises: np.ndarray) -> int:
        odds = np.log(self.prior.by_column) + self.rng.gumbel(size=self.grid.p)
        if self.rng.random() >= _BLIND:
            gains = scores.rough_gains(line, self.fit.residual, *self.layout)
            odds += gains / (2 * noises) - self.by_chance
        return int(odds.argmax())

    def _offer(
        self, parent: SplineTerm, line: np.ndarray, column: int, noise: float, or_parent: bool
    ) -> _Offer | None:
        fit, levels, width = self.fit, self.grid.levels[column], len(self.fit.slots)
        crossed, own = scores.sums_by_level(
            fit.basis, width, line, fit.response, fit.weights, self.grid.codes[column], len(levels)
        )
        own[:, 0] -= crossed @ fit.slopes[:width]
        solved = crossed @ fit.inverse[:width, :width]
        tables = scores.exact_scores(crossed, solved, own, levels, noise, fit.slope_variance)
        chances = self.prior.of_further_factors(parent, column)
        chances[STEP_UP, 0] = or_parent
        evidence = np.where(chances > 0, tables[0], -np.inf)
        if (top := evidence.max()) == -np.inf:
            return None
        running = (np.exp(evidence - top) * chances).cumsum()
        drawn = running.searchsorted(self.rng.random() * running[-1], "right")
        shape, knot = divmod(int(drawn), len(levels))
        factor = Factor(column, shape, knot)
        return _Offer(top + log(running[-1]), factor, crossed, tables[1, shape, knot])
