"""A random walk among sets of terms, like a Gibbs sampler with the coefficients integrated out.

A move picks a parent term and a column or two. It then draws among all the parent's products with
their factors, in proportion to prior odds × Bayes factor.

    Move     Removes   Parent                          Other possible results
    birth    nothing   a term, or a part of one        no new term
    growth   a term    that term                       the term as it was
    redraw   a term    that term without one factor    the parent alone, or no term

The moves resemble those of Bayesian MARS (Denison, Mallick and Smith, 1998), but there is no
Metropolis–Hastings correction for how parents and columns are picked. So the draws are an ensemble,
and only roughly a posterior.

Several choices use the Gumbel-max trick: the largest of log odds plus independent Gumbel noise is a
draw in proportion to those odds.
"""

from math import log
from typing import NamedTuple

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.estimators.dsl_plus.averages import candidates
from dmlsweep.estimators.dsl_plus.averages.grid import STEP_UP, SplineFactor, SplineTerm
from dmlsweep.estimators.dsl_plus.averages.prior import TermPrior
from dmlsweep.estimators.dsl_plus.averages.spline_regression import SplineDraw, SplineRegression

# The highest order of an interaction.
_MOST_FACTORS = 5
# The share of moves that are births.
_BIRTH_SHARE = 0.4
# The share of moves that are growths. The others are redraws.
_GROWTH_SHARE = 0.15
# The share of births whose parent is a fixed term, which start a main effect or an effect modifier.
_FIXED_PARENT_SHARE = 0.15
# This, over the sweep's number, is added to both shares of births, to fill an empty model quickly.
_EARLY_BIRTH_SHARE = 0.5
# The share of redraws in which the factor may move to another column.
_SWAP_SHARE = 0.3
# Rough gains overlook a column that the model almost spans, so this share of columns is drawn from
# the prior alone.
_PRIOR_ONLY_SHARE = 0.3

# The shape and knot of the factor that is 1 on all rows. It stands for the parent alone.
_NO_FACTOR = (STEP_UP, 0)


class _Proposal(NamedTuple):
    """One factor, drawn among those of a column."""

    factor: SplineFactor
    penalty: float
    # The log of prior odds × Bayes factor, summed over the column, over the parent's prior odds.
    log_odds: float
    # (levels, slots): the parent's products with the basis, within each level of the column.
    with_basis: np.ndarray


class SplineChain:
    def __init__(
        self,
        regression: SplineRegression,
        prior: TermPrior,
        clustering: Clustering,
        rng: np.random.Generator,
    ) -> None:
        self.regression = regression
        self.grid = regression.grid
        self.prior = prior
        self.clustering = clustering
        self.rng = rng
        self.sweeps = 0
        self.layout = candidates.LevelLayout.from_grid(self.grid)
        self.intraclass_correlations = clustering.intraclass_correlations(self.grid.columns)
        # (p,): an allowance, in log odds, for taking the best of a column's knots.
        self.multiplicity = np.log([len(levels) for levels in self.grid.levels]) / 2

    def sweep(self, moves: int) -> SplineDraw:
        """Make this many moves at fixed variances and weights, and then refit."""
        self.sweeps += 1
        self.noise_variances = self._inflated_noise_variances()
        for _ in range(moves):
            self._move()
        return self.regression.refit()

    def _inflated_noise_variances(self) -> np.ndarray:
        """(p,): σ² times each column's design effect, without which evidence would be overstated.

        Unequal sample weights w give Kish's factor, mean(w²). Clusters give Moulton's,
        1 + (m − 1)·ρ(residual)·ρ(column), for clusters of m rows and intraclass correlations ρ.
        """
        regression = self.regression
        kish = np.mean(regression.sample_weights**2)
        excess = self.clustering.design_effect(regression.residual) - 1
        return regression.noise_variance * kish * (1 + excess * self.intraclass_correlations)

    def _move(self) -> None:
        regression = self.regression
        searched = regression.searched_slots
        slot = searched[self._draw_index(len(searched))] if searched else 0
        term = regression.term(slot)
        position = self._draw_index(len(term))
        shortened = term[:position] + term[position + 1 :]

        early_share = _EARLY_BIRTH_SHARE / self.sweeps
        if not searched or self.rng.random() < _BIRTH_SHARE + early_share:
            parents = [term, shortened, term[position : position + 1]]
            parent = parents[self._draw_index(len(parents))]
            if self.rng.random() < _FIXED_PARENT_SHARE + early_share:
                parent = regression.term(self._draw_index(regression.fixed_count))
            has_room = regression.fixed_count + len(searched) < regression.capacity
            if len(parent) < _MOST_FACTORS and has_room:
                self._extend(parent, [], draw_column=True, or_parent=False, or_nothing=True)
            return

        regression.remove(slot)
        self.prior.count_uses(term, -1)
        if len(term) < _MOST_FACTORS and self.rng.random() < _GROWTH_SHARE / (1 - _BIRTH_SHARE):
            self._extend(term, [], draw_column=True, or_parent=True, or_nothing=False)
        else:
            self._extend(
                shortened,
                [term[position].column],
                draw_column=self.rng.random() < _SWAP_SHARE,
                or_parent=len(shortened) > 0,
                or_nothing=True,
            )

    def _draw_index(self, count: int) -> int:
        return int(self.rng.random() * count)

    def _extend(
        self,
        parent: SplineTerm,
        columns: list[int],
        draw_column: bool,
        or_parent: bool,
        or_nothing: bool,
    ) -> None:
        """Add the parent times one factor, which is drawn from those of `columns`.

        With `draw_column`, one more column is drawn to join them. The other two flags let the
        parent alone, and no term at all, compete with those products.
        """
        regression = self.regression
        parent_values = self.grid.rounded_values(parent) * regression.root_weights
        # A product takes the largest design effect among its columns.
        parent_variance = max((self.noise_variances[factor.column] for factor in parent), default=0)
        noise_variances = np.maximum(self.noise_variances, parent_variance)
        if draw_column:
            drawn = self._draw_column(parent_values, noise_variances)
            if drawn not in columns:
                columns = [*columns, drawn]

        # All odds are divided by the parent's prior odds, so those of adding nothing are not 1.
        best = self.rng.gumbel() - self.prior.log_odds(parent) if or_nothing else -np.inf
        chosen = None
        for column in columns:
            # The parent alone must compete only once, so it goes with the first column.
            with_parent = or_parent and column == columns[0]
            proposal = self._propose(
                parent, parent_values, column, noise_variances[column], with_parent
            )
            if proposal is None:
                continue
            perturbed = proposal.log_odds + self.rng.gumbel()
            if perturbed > best:
                best = perturbed
                chosen = proposal
        if chosen is not None:
            self._add(parent, parent_values, chosen)

    def _add(self, parent: SplineTerm, parent_values: np.ndarray, proposal: _Proposal) -> None:
        factor = proposal.factor
        is_parent = (factor.shape, factor.knot) == _NO_FACTOR
        term = parent if is_parent else tuple(sorted((*parent, factor)))
        if term in self.regression.slots:
            return
        by_level = self.grid.values_by_level(factor)
        values = parent_values * by_level.take(self.grid.codes[factor.column])
        if self.regression.add(term, values, by_level @ proposal.with_basis, proposal.penalty):
            self.prior.count_uses(term, 1)

    def _draw_column(self, parent_values: np.ndarray, noise_variances: np.ndarray) -> int:
        """Draw a column by its prior probability, most often times a rough Bayes factor."""
        log_odds = np.log(self.prior.column_counts) + self.rng.gumbel(size=self.grid.p)
        if self.rng.random() >= _PRIOR_ONLY_SHARE:
            gains = candidates.rough_gains(parent_values, self.regression.residual, *self.layout)
            log_odds += gains / (2 * noise_variances) - self.multiplicity
        return int(log_odds.argmax())

    def _propose(
        self,
        parent: SplineTerm,
        parent_values: np.ndarray,
        column: int,
        noise_variance: float,
        or_parent: bool,
    ) -> _Proposal | None:
        """Draw one of the column's factors by prior odds × Bayes factor, if any is possible."""
        regression = self.regression
        levels = self.grid.levels[column]
        width = len(regression.slots)
        with_basis, totals = candidates.sums_by_level(
            regression.basis,
            width,
            parent_values,
            regression.response,
            regression.weights,
            self.grid.codes[column],
            len(levels),
        )
        # This turns the products with the response into those with the residual.
        totals[:, candidates.RESPONSE] -= with_basis @ regression.coefficients[:width]
        projections = with_basis @ regression.inverse[:width, :width]
        log_factors, penalties = candidates.log_bayes_factors(
            with_basis, projections, totals, levels, noise_variance, regression.prior_variance
        )

        prior_odds = self.prior.odds_ratios(parent, column)
        prior_odds[_NO_FACTOR] = 1 if or_parent else 0
        log_factors = np.where(prior_odds > 0, log_factors, -np.inf)
        largest = log_factors.max()
        if largest == -np.inf:
            return None
        cumulative = (np.exp(log_factors - largest) * prior_odds).cumsum()
        drawn = cumulative.searchsorted(self.rng.random() * cumulative[-1], "right")
        shape, knot = divmod(int(drawn), len(levels))
        factor = SplineFactor(column, shape, knot)
        return _Proposal(factor, penalties[shape, knot], largest + log(cumulative[-1]), with_basis)
