"""Where the rows lie for a surface: its inputs and their metric, from a sample of the rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmlsweep.core.span import Span
from dmlsweep.estimators.dsl_plus.theta import hints, metric
from dmlsweep.estimators.dsl_plus.theta.candidates import scaled
from dmlsweep.estimators.dsl_plus.theta.equations import Equations
from dmlsweep.estimators.dsl_plus.theta.screen import Screen

# With fewer rows for each column, the metric or a bent index would learn noise.
_ROWS_PER_INPUT, _ROWS_PER_HINTED = 40, 10
# These bound the work: the columns that the metric starts with, those it may add, and its rows.
_MOST_INPUTS, _MOST_HINTED, _ROWS_TO_LEARN = 14, 50, 1500
# An input levels off at this many SDs, lest an outlier lie far from every landmark.
_REACH = 4
# A column counts among the linear confounders from this share of the largest slope.
_MARKED = 1 / 3
# The evidence of a first guess at the metric from which learning it is worth while.
_WORTH_LEARNING = 8


class Placed(NamedTuple):
    # One for each row of the table.
    points: np.ndarray
    # How many were learned to place them.
    parameters: float


class MetricSample:
    """Some rows in random order, and the screened columns: what the metric is learned from."""

    def __init__(
        self, screen: Screen, equations: Equations, linear: Span, anchors: Sequence[int]
    ) -> None:
        self.controls, self.linear, n = screen.controls, linear, linear.n
        self.rows = np.random.default_rng(0).permutation(n)[:_ROWS_TO_LEARN]
        weights = linear.weights
        self.constant = Span.constant(
            len(self.rows), None if weights is None else weights[self.rows]
        )
        residuals = scaled(equations.fitted(linear)[1])
        self.top = screen.strongest(residuals * linear.root_weights, anchors)[:_MOST_HINTED]
        hinted = self.top[: len(self.rows) // _ROWS_PER_HINTED]
        self.residuals = linear.unscaled(residuals)[:, self.rows]
        slopes, self.is_bent = hints.bent_index(self._at_rows(hinted), self.residuals)
        self.others = hinted[np.argsort(-np.abs(slopes))] if self.is_bent else self.top

    def _at_rows(self, columns: Sequence[int] | np.ndarray) -> np.ndarray:
        return self.controls.columns[np.ix_(np.asarray(columns), self.rows)].clip(-_REACH, _REACH)

    def pair(self, residuals: np.ndarray) -> list[int]:
        places = hints.pair(self._at_rows(self.top), residuals[:, self.rows], self.controls.p)
        return self.top[places].tolist()

    def points(self, leads: list[int], targets: np.ndarray, hinted: bool) -> Placed | None:
        """All rows, placed so that near ones have like targets, unless nothing speaks for that."""
        inputs = list(dict.fromkeys([*leads, *self.others, *self.top]))[:_MOST_HINTED]
        x = self._at_rows(inputs).T.astype(float)
        first = x[:, : min(_MOST_INPUTS, self.controls.n // _ROWS_PER_INPUT)]
        centred = self.constant.residual(np.vstack([first.T, scaled(targets)[:, self.rows]])).T
        of_d, of_y = np.linalg.lstsq(centred[:, :-2], centred[:, -2:], rcond=1e-4)[0].T
        # A confounder's columns have slopes in both equations.
        shared = np.sign(of_d) * np.minimum(np.abs(of_d), np.abs(of_y))
        indexes = np.array([of_d, of_y, shared, hints.bent_index(first.T, self.residuals)[0]])
        marks = [
            np.isin(inputs[: len(shared)], leads),
            np.abs(shared) > np.abs(shared).max() * _MARKED,
        ]
        plane = self.constant.extended(first)
        shown = self.linear.unscaled(self.linear.residual(targets))[:, self.rows]
        if not (hinted or self.is_bent):
            # The bent index was fitted to these residuals, so its evidence would be no proof.
            evidence = metric.start(first, np.array(marks[1:]), indexes[:-1], shown, plane)[1]
            if evidence < _WORTH_LEARNING:
                return None
        guess = metric.start(first, np.array(marks), indexes, shown, plane)[0]
        mapping = metric.learned(guess, x, shown, plane).astype(np.float32)
        points = mapping @ self.controls.columns[inputs].clip(-_REACH, _REACH)
        return Placed(points.T.astype(float), metric.parameters(mapping))
