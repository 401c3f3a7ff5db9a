"""Many weak confounders among too many columns for least squares: their principal components.

The directions in which the columns vary least hold least of any sum of them. The estimate is left
to just so many of those that its bias and its variance balance.
"""

import numpy as np

from dmlsweep.core.span import Span
from dmlsweep.estimators.dsl_plus.theta.equations import Equations
from dmlsweep.estimators.dsl_plus.theta.gaussian_process import Process
from dmlsweep.learners.controls import Controls

# With fewer columns for each row all can enter, and with more all directions are much alike.
_COLUMNS_PER_ROW = 0.75, 4
# More rows would take too long.
_MOST_ROWS = 2500
# Directions that are left in any case, to estimate the errors from.
_FEWEST_LEFT = 30
# The normal score that a quick test needs, and then the evidence of both equations together.
_SUSPICIOUS, _SHOWS = 2, 6


def components(equations: Equations, controls: Controls, span: Span) -> np.ndarray:
    """Lines to add to `span`: none, unless the columns together explain what it leaves."""
    freedom, none = span.n - span.rank, np.empty((0, span.n))
    fewest, most = _COLUMNS_PER_ROW
    if not (_FEWEST_LEFT < freedom <= _MOST_ROWS and fewest <= controls.p / freedom <= most):
        return none
    residuals = equations.fitted(span)[1]
    if not residuals.any(axis=1).all():
        return none
    columns = span.residual(controls.columns).astype(np.float32)
    # The mean squared score of the columns is 1 in pure noise.
    scores = np.square(residuals.astype(np.float32) @ columns.T).sum(axis=1)
    scores *= freedom / np.square(residuals).sum(axis=1) / np.square(columns).sum()
    if (scores - 1).sum() * np.sqrt(controls.p) / 2 < _SUSPICIOUS:
        return none
    spreads, axes = np.linalg.eigh((columns.T @ columns).astype(float) / controls.p)
    lines = span.unscaled((axes * np.sqrt(spreads.clip(0))).T[::-1][:freedom])
    process = Process(np.eye(freedom), lines, span.unscaled(residuals), span, equations)
    if process.evidence.sum() < _SHOWS:
        return none

    def in_tails(values: np.ndarray) -> np.ndarray:
        return values[::-1].cumsum()[::-1]

    of_d, of_y = process.variances / process.ratios[:, None]
    # At worst, the columns' parts of both equations are one and the same confounder.
    errors = in_tails(np.sqrt(of_d * of_y)) ** 2 + in_tails((1 + of_d) * (1 + of_y))
    errors /= in_tails(1 + of_d) ** 2
    return lines[: errors[: min(freedom - _FEWEST_LEFT, controls.p) + 1].argmin()]
