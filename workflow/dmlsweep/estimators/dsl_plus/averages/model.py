"""The averages of dsl-plus: splines for the chances and the outcome, searched on all rows."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise, starmap

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.dml.aipw import Averaging, Fits, OutcomeFit, propensities_of_all_arms
from dmlsweep.estimators.dml.folds import Folds
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dml.nuisance import Nuisance
from dmlsweep.estimators.dsl_plus import settings as search
from dmlsweep.estimators.dsl_plus.averages.ensemble import SplineSearch, row_blocks, screened
from dmlsweep.estimators.dsl_plus.averages.grid import Grid, SplineTerm, dummy, fenced
from dmlsweep.estimators.dsl_plus.averages.surface import Regressors, Surface
from dmlsweep.estimators.options import CrossFitOptions
from dmlsweep.learners.target import Target

# Each arm in each group has a term, and each regression up to this many columns as they are.
_MOST_CELLS, _MOST_LINEAR = 500, 600
# The shares of the outcome's factors that are expected on any control, on those that the chances
# use, on the linear index, on the chances themselves, and on the arms.
_ON_ANY, _ON_CONFOUNDERS, _ON_INDEX, _ON_CHANCES, _ON_ARMS = 0.5, 0.2, 0.05, 0.05, 0.2
# The index is fitted on the rows that it predicts, which is harmless with this many for a column.
_ROWS_PER_COLUMN = 10
# Prior variances of slopes, in units of the noise's: of all controls together, of all the
# chances' terms together, of a chance within an arm, and of a group's own level in an arm.
_OF_CONTROLS, _OF_CONFOUNDERS, _OF_CHANCE, _OF_CELL = 1.0, 0.2, 0.01, 100.0
# The regression makes up for what a cap takes, so the cap can be tighter than that of plain AIPW.
_CAP_POWER = 0.75


def applies(data: Data, options: CrossFitOptions) -> bool:
    """Not if the user chose or tuned the learners, which then serve as they are."""
    usual = all(library == search.LIBRARY for library in options.libraries)
    as_preset = (options.settings, options.stacking) == ("tuned", "short")
    cells = len(contrasts.group_rows(data)) * (len(contrasts.arm_names(data)) + 1)
    return options.search and usual and as_preset and cells <= _MOST_CELLS


class SearchedArms:
    """The chances of the arms, and each column's mean in each arm, with no learner's help."""

    def __init__(
        self,
        data: Data,
        view: LearnerControls,
        options: CrossFitOptions,
        arm: np.ndarray,
        role: str,
        columns: Mapping[str, np.ndarray],
    ) -> None:
        self.data, self.view, self.options, self.arm = data, view, options, arm
        self.nuisances: dict[str, Nuisance] = {}
        self.targets = {name: Target.standardised(column) for name, column in columns.items()}
        self.dummies = arm == np.arange(arm.max() + 1)[:, None]
        # Of two arms, one's chance gives the other's.
        self.events = self.dummies[int(len(self.dummies) == 2) :]
        controls, given = view.for_outcome, data.sample_weight
        # Rounding removes the last trace of the weights' unit, which could tip a draw.
        scaled = np.ones(data.n) if given is None else (given / given.mean()).astype(np.float32)
        self.weights = scaled.astype(float)
        values = [target.values for target in self.targets.values()]
        searched = controls.columns[screened(controls, [*values, *self.events * 1.0])]
        self.linear = controls.columns if controls.p <= _MOST_LINEAR else searched
        self.grid = Grid.of(fenced(searched))
        self.index = self._index(values[0])

    def _index(self, outcome: np.ndarray) -> np.ndarray:
        """The outcome's linear fit within arms, if any, lets a term bend a sum of controls."""
        x, rows = self.grid.columns, np.arange(self.data.n)
        if self.view.for_outcome.p > min(len(x), len(rows) / _ROWS_PER_COLUMN):
            return x[:0]
        gram, product = np.eye(len(x)) * len(x), np.zeros(len(x))
        centres = np.transpose([x[:, own].mean(axis=1, dtype=float) for own in self.dummies])
        for block in row_blocks(rows, len(x)):
            within = x[:, block] - centres[:, self.arm[block]]
            gram, product = gram + within @ within.T, product + within @ outcome[block]
        return np.linalg.solve(gram, product)[None].astype(np.float32) @ x

    def fitted(self, fits: Fits, folds: Folds) -> tuple[Averaging, dict[str, OutcomeFit]]:
        data, grid, rng = self.data, self.grid, np.random.default_rng(folds.seed)
        # A screened column had all the others for rivals.
        shares = np.full(grid.p, 1 / self.view.for_outcome.p)
        among_controls = SplineSearch(grid, shares, self.weights, data.clustering)
        found = [among_controls.chances(event, rng) for event in self.events]
        chances = np.array([own for own, _ in found])
        confounders = list(dict.fromkeys(term for _, terms in found for term in terms))
        search, fixed, shared = self._for_outcomes(among_controls, chances, confounders)
        outcomes: dict[str, OutcomeFit] = {
            name: Surface(
                target, search.means(target.values, fixed, self.arm, rng), shared, folds.labels
            )
            for name, target in self.targets.items()
        }
        chances = propensities_of_all_arms(chances)
        averaging = Averaging(data, self.view, self.options, folds, self.arm, chances, _CAP_POWER)
        return averaging, outcomes

    def _for_outcomes(
        self, search: SplineSearch, chances: np.ndarray, confounders: list[SplineTerm]
    ) -> tuple[SplineSearch, list[SplineTerm], Regressors]:
        """The index, chances, groups and arms join the columns. The arms are the fixed terms."""
        controls, groups = self.view.for_outcome, contrasts.group_dummies(self.data).T
        centred = chances - chances.mean(axis=1, keepdims=True)
        further = [self.index, centred, groups, self.dummies[1:]]
        grid = search.grid.extended(np.vstack(further))
        starts = np.cumsum([search.grid.p, *map(len, further)])
        of_index, of_chances, of_groups, of_arms = starmap(range, pairwise(starts))
        fixed: list[SplineTerm] = [(), *((dummy(column),) for column in of_arms)]

        shares = np.r_[_ON_ANY * search.shares, np.zeros(grid.p - search.grid.p)]
        used = sorted({factor.column for term in confounders for factor in term})
        for columns, share in (
            (used, _ON_CONFOUNDERS),
            (list(of_index), _ON_INDEX),
            ([*of_chances, *of_groups], _ON_CHANCES),
            (list(of_arms), _ON_ARMS),
        ):
            shares[columns] += share / max(len(columns), 1)

        terms = dict.fromkeys(confounders, _OF_CONFOUNDERS / max(len(confounders), 1))
        own_chances = zip(of_chances, fixed[-len(chances) :], strict=True)
        for column, arm in own_chances:
            line = grid.central_line(column)
            terms |= {(line,): _OF_CHANCE, (line, *arm): _OF_CHANCE}
        terms |= {(dummy(column), *arm): _OF_CELL for column in of_groups for arm in fixed}
        variance = _OF_CONTROLS / controls.p
        shared = Regressors(grid, self.arm, self.weights, self.linear, variance, terms)
        return replace(search, grid=grid, shares=shares), fixed, shared
