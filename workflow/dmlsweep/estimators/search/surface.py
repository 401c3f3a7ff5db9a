"""A smooth function of several columns, whatever its shape: the leading terms of a kernel.

A Gaussian process learns the distance between rows, and so which columns and which sums of them
matter. Its eigenfunctions then enter least squares unshrunk, and well past the number that would
predict best. Few parameters see the noise, so little of it is mistaken for confounding.
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.span import Span

# The kernel is approximated through its values at some rows, the landmarks. These bound the work.
_ROWS_TO_LEARN, _LANDMARKS_TO_LEARN = 1200, 64
_LANDMARKS, _FEWEST_LANDMARKS, _MOST_VALUES = 200, 32, 30_000_000
# An input levels off at this many SDs, lest an outlier lie far from every landmark.
_REACH = 4
# One over the length scale at the start, in SDs: for a column known to matter, and for another.
_LEAD_START, _OTHER_START = 0.35, 0.12
# Adam's steps, their size, and the shares of its two averages that each step replaces.
_STEPS, _RATE, _TURN, _RESCALE = 14, 0.08, 0.4, 0.2
# The log likelihood that a unit of the metric costs, and where that cost is rounded off near 0.
_SPARSITY, _ROUNDED = 2.0, 0.03
# An eigenfunction enters if it is expected to hold this share of what noise puts in it.
_WORTH_A_TERM = 0.1
# At most one term for this many rows, which costs a tenth of the standard error.
_ROWS_PER_TERM = 6
# Twice the log likelihood ratio by which a surface shows at all, and shows in the outcome itself.
_SHOWS, _SHOWS_IN_OUTCOME = 3, 15
_NOISE_RATIOS = np.logspace(-3.5, 4, 46)
# Keeps the kernel positive definite where landmarks coincide.
_JITTER = 1e-5
_ROUGH = 0
_EPS = 1


class Surface(NamedTuple):
    # One eigenfunction to a line, the largest first.
    lines: np.ndarray
    # How many of them the outcome itself calls for.
    of_the_outcome: int


class _Process:
    """Fitted to two targets, each with its own ratio of noise to signal, by maximum likelihood.

    `lines` hold each landmark's kernel at the rows, less what was taken out of the targets.
    """

    def __init__(
        self, among: np.ndarray, lines: np.ndarray, targets: np.ndarray, freedom: int
    ) -> None:
        whitener = np.linalg.inv(np.linalg.cholesky(among + _JITTER * np.eye(len(among))))
        variances, axes = np.linalg.eigh(whitener @ (lines @ lines.T) @ whitener.T)
        self.variances = np.maximum(variances[::-1], 0)
        # The combinations of the lines that are the eigenfunctions.
        self.mixes = whitener.T @ axes[:, ::-1]
        self.scores, totals = self.mixes.T @ (lines @ targets.T), np.square(targets).sum(axis=1)
        explained = (1 / (self.variances + _NOISE_RATIOS[:, None])) @ self.scores**2
        left = np.maximum(1 - explained / totals, _JITTER**2)
        size = np.log1p(self.variances / _NOISE_RATIOS[:, None]).sum(axis=1, keepdims=True)
        evidence = -freedom * np.log(left) - size
        best = evidence.argmax(axis=0), np.arange(2)
        self.ratios, self.evidence = _NOISE_RATIOS[best[0]], evidence[best]
        self.noise = left[best] * totals / freedom


def surface(
    inputs: np.ndarray, leads: np.ndarray, targets: np.ndarray, linear: Span, found: Span
) -> Surface:
    """Of the `inputs`, for what `found` leaves of the treatment and of the outcome.

    The distance is learned from all that `linear` leaves, of which the terms found hide much.
    """
    n, x = found.n, inputs.T.clip(-_REACH, _REACH).astype(float)
    shuffled = np.random.default_rng(0).permutation(n)
    rows, weights = shuffled[:_ROWS_TO_LEARN], found.weights
    plane = Span.constant(len(rows), weights if weights is None else weights[rows])
    plane = plane.extended(x[rows])
    shown = plane.residual(linear.unscaled(linear.residual(targets))[:, rows])
    start = np.diag(np.where(leads, _LEAD_START, _OTHER_START))
    points = x @ _metric(start, x[rows], shown, plane).T

    count = min(_LANDMARKS, n // 3, max(_MOST_VALUES // n, _FEWEST_LANDMARKS))
    landmarks, freedom = points[shuffled[:count]], n - found.rank
    lines = _kernel(landmarks, points, _ROUGH)
    among = lines[:, shuffled[:count]]
    process = _Process(among, found.residual(lines), found.residual(targets), freedom)
    wanted = (process.variances[:, None] > _WORTH_A_TERM * process.ratios).sum(axis=0)
    wanted = np.minimum(wanted, freedom // _ROWS_PER_TERM) * (process.evidence > _SHOWS)
    own = wanted[1] * (process.evidence[1] > _SHOWS_IN_OUTCOME)
    return Surface(process.mixes[:, : wanted.max()].T @ lines, int(own))


def _kernel(landmarks: np.ndarray, points: np.ndarray, rough: int = 0) -> np.ndarray:
    exponent = landmarks @ points.T
    exponent -= np.square(landmarks).sum(axis=1)[:, None] / 2
    exponent -= np.square(points).sum(axis=1) / 2
    if rough:
        r = np.sqrt(np.maximum(-6 * exponent, 0))
        return (1 + r) * np.exp(-r)
    return np.exp(exponent, out=exponent)


def _metric(metric: np.ndarray, x: np.ndarray, targets: np.ndarray, plane: Span) -> np.ndarray:
    """The linear map of the inputs after which distance explains the targets best.

    A fixed number of smooth steps, unlike a line search, cannot turn rounding into another answer.
    """
    direction, size = np.zeros_like(metric), np.zeros_like(metric)
    for step in range(1, _STEPS + 1):
        gradient = likelihood_gradient(metric, x, targets, plane)[1]
        gradient += _SPARSITY * metric / np.hypot(metric, _ROUNDED)
        direction += max(_TURN, 1 / step) * (gradient - direction)
        size += max(_RESCALE, 1 / step) * (gradient**2 - size)
        rate = _RATE * min(1, 2 * (1 - step / (_STEPS + 1)))
        metric = metric - rate * direction / np.sqrt(size + _EPS * size.mean())
    return metric


def likelihood_gradient(
    metric: np.ndarray, x: np.ndarray, targets: np.ndarray, plane: Span
) -> tuple[float, np.ndarray]:
    """The negative log likelihood, with the first rows as landmarks, and its gradient."""
    m, points = min(_LANDMARKS_TO_LEARN, len(x) // 2), x @ metric.T
    kernel = _kernel(points[:m], points)
    lines = plane.residual(kernel)
    process = _Process(kernel[:, :m], lines, targets, len(x) - plane.rank)
    mixes, ratios, noise = process.mixes, process.ratios, process.noise
    inverse = 1 / (process.variances[:, None] + ratios)
    slopes = mixes @ (process.scores * inverse)
    # The derivative by each value of the kernel, and then by its exponent.
    pull = ((mixes * inverse.sum(axis=1)) @ mixes.T) @ lines
    pull -= (slopes / noise) @ (targets - slopes.T @ lines)
    pull *= plane.root
    pull[:, :m] += (mixes * (inverse @ ratios / 2 - 1)) @ mixes.T
    pull[:, :m] += (slopes * (ratios / noise / 2)) @ slopes.T
    pull *= kernel
    cross = x[:m].T @ (pull @ x)
    spread = (x.T * pull.sum(axis=0)) @ x + (x[:m].T * pull.sum(axis=1)) @ x[:m] - cross - cross.T
    return -process.evidence.sum() / 2, -metric @ spread
