"""Draws from several chains, with effort that suits the table's size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.core.logistic import expit
from dmlsweep.core.parallel import parallel_map
from dmlsweep.estimators.dsl_plus.averages.chain import Chain
from dmlsweep.estimators.dsl_plus.averages.grid import Grid, SplineTerm
from dmlsweep.estimators.dsl_plus.averages.prior import Prior
from dmlsweep.estimators.dsl_plus.averages.regression import SplineDraw, SplineRegression
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.screening import signals, strongest

_MOST_COLUMNS, _MOST_FORWARD_STEPS = 200, 40
# A chain sees this many rows, or this share if that is more.
_ENOUGH_ROWS, _ENOUGH_SHARE = 20_000, 0.1
# Effort grows with the rows between these counts, as more rows reveal more terms.
_ROWS, _SWEEPS, _MOVES = (500, 4000), (12, 22), (25, 70)
_OUTCOME_CHAINS, _CHANCE_CHAINS = (3, 4), (2, 1)
# A chain's draws are those of every other sweep, counted back from its last.
_DRAWS = 4
# The priors' generosity. A term that the outcome lacks leaves bias, while one too many in the
# chances makes the arms look further apart than they are.
_FOR_OUTCOMES, _FOR_CHANCES = 6.0, 5.5
_BLOCK_VALUES = 1 << 22


def screened(controls: Controls, targets: list[np.ndarray]) -> np.ndarray:
    """The columns to search: each target's clear linear terms, and the best of the rest."""
    if controls.p <= _MOST_COLUMNS:
        return np.arange(controls.p)
    kept, count = [], max(_MOST_COLUMNS // len(targets), _MOST_FORWARD_STEPS)
    for target in targets:
        chosen, rest = _forward(controls, target)
        (signal,) = signals(controls, [np.arange(controls.n)], [rest])
        signal[chosen] = np.inf
        kept.append(strongest(signal, count))
    return np.unique(kept)


def _forward(controls: Controls, target: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Columns that each beat chance given those before, and what they leave of the target."""
    chosen: list[int] = []
    rest = target = target - target.mean()
    while len(chosen) < min(_MOST_FORWARD_STEPS, controls.n // 8):
        squares = np.square(controls.columns @ rest.astype(np.float32))
        if squares.max() <= 2 * np.log(controls.p) * (rest @ rest):
            break
        chosen.append(int(squares.argmax()))
        columns = controls.columns[chosen].T.astype(float)
        rest = target - columns @ np.linalg.lstsq(columns, target)[0]
    return chosen, rest


def row_blocks(rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Few enough rows at a time that `width` lines of them take little memory."""
    step = max(_BLOCK_VALUES // width, 1)
    return (rows[start : start + step] for start in range(0, len(rows), step))


@dataclass(frozen=True, eq=False)
class SplineSearch:
    grid: Grid
    # Each column's chance of being in a term.
    shares: np.ndarray
    weights: np.ndarray
    clusters: Clustering

    def means(
        self, target: np.ndarray, fixed: list[SplineTerm], arm: np.ndarray, rng: np.random.Generator
    ) -> list[SplineDraw]:
        """Regressions for a target's mean. `fixed` starts with the constant, and spans `arm`."""

        def run(stream: np.random.Generator) -> list[SplineDraw]:
            return self._chain(target, fixed, False, _sample(arm, stream), stream)

        chains = parallel_map(run, rng.spawn(self._effort(_OUTCOME_CHAINS)))
        return [draw for draws in chains for draw in draws]

    def chances(
        self, event: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, list[SplineTerm]]:
        """Each row's chance of the event, and the terms that the chains ended with."""

        def run(stream: np.random.Generator) -> tuple[np.ndarray, list[SplineTerm]]:
            rows = _sample(event.astype(int), stream)
            draws = self._chain(event.astype(float), [()], True, rows, stream)
            seen = np.bincount(event[rows]) / np.bincount(event)
            chances = np.zeros(self.grid.n)
            for block in row_blocks(np.arange(self.grid.n), max(len(d.terms) for d in draws)):
                grid = self.grid.at(block)
                for draw in draws:
                    odds = draw.slopes @ grid.values(draw.terms) + np.log(seen[0] / seen[1])
                    chances[block] += expit(odds) / len(draws)
            return chances, draws[0].terms[1:]

        chances, terms = zip(
            *parallel_map(run, rng.spawn(self._effort(_CHANCE_CHAINS))), strict=True
        )
        return np.mean(chances, axis=0), [term for own in terms for term in own]

    def _effort(self, bounds: tuple[int, int]) -> int:
        return round(np.interp(self.grid.n, _ROWS, bounds))

    def _chain(
        self,
        target: np.ndarray,
        fixed: list[SplineTerm],
        logistic: bool,
        rows: np.ndarray,
        rng: np.random.Generator,
    ) -> list[SplineDraw]:
        grid, weights = self.grid.at(rows), self.weights[rows] / self.weights[rows].mean()
        fit = SplineRegression(grid, target[rows], weights, fixed, logistic)
        clusters = self.clusters.at(rows)
        prior = Prior(grid, self.shares, _FOR_CHANCES if logistic else _FOR_OUTCOMES)
        chain, moves = Chain(fit, prior, clusters, rng), self._effort(_MOVES)
        # Early sweeps are short, as the noise that they assume is soon out of date.
        draws = [
            chain.sweep(min(10 * (sweep + 2), moves + len(fit.slots) - len(fixed)))
            for sweep in range(self._effort(_SWEEPS))
        ]
        return draws[::-2][:_DRAWS]


def _sample(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All rows, or enough of each stratum, so that a small one stays whole."""
    enough, count = max(_ENOUGH_ROWS, int(_ENOUGH_SHARE * len(strata))), strata.max() + 1
    if len(strata) <= enough:
        return np.arange(len(strata))
    parts = [rng.permutation(np.flatnonzero(strata == k))[: enough // count] for k in range(count)]
    return np.sort(np.concatenate(parts))
