"""The distance between rows that explains the targets best: which columns and sums matter."""

import numpy as np

from dmlsweep.core.span import Span
from dmlsweep.estimators.dsl_plus.theta.gaussian_process import Process, kernel

_LANDMARKS = 64
# One over the length scale at the start, in SDs: for a column known to matter, for another, and
# for an index. Beside an index, the columns start at this share of theirs.
_LEAD_START, _OTHER_START, _INDEX_START, _BESIDE_INDEX = 0.35, 0.12, 0.7, 0.25
# Adam's steps, their size, and the shares of its two averages that each step replaces.
_STEPS, _RATE, _TURN, _RESCALE = 20, 0.08, 0.4, 0.2
# The log likelihood that a unit of the metric costs, and where that cost is rounded off near 0.
_SPARSITY, _ROUNDED = 4.0, 0.03
# Every few steps, a further column joins if its gradient is this many times the usual one.
_STEPS_TO_ADMIT, _STANDS_OUT = 4, 2.5
# Columns and directions fade out below this share of the strongest, as they hold mostly noise.
_FAINT = 0.2


def start(
    x: np.ndarray, leads: np.ndarray, indexes: np.ndarray, targets: np.ndarray, plane: Span
) -> tuple[np.ndarray, float]:
    """The best of a few guesses, and its evidence: each set of `leads`, and each index."""
    guesses = [np.diag(np.where(marked, _LEAD_START, _OTHER_START)) for marked in leads]
    guesses += [
        np.vstack([_BESIDE_INDEX * guesses[0], _INDEX_START * index / sd])
        for index in indexes
        if (sd := (x @ index).std()) > 0
    ]
    evidence = [fitted(guess, x, targets, plane).evidence.sum() for guess in guesses]
    return guesses[np.argmax(evidence)], max(evidence)


def learned(guess: np.ndarray, x: np.ndarray, targets: np.ndarray, plane: Span) -> np.ndarray:
    """A linear map of the columns of x, from a `guess` that reads only the first of them.

    A fixed number of smooth steps, unlike a line search, cannot turn rounding into another answer.
    """
    metric = np.pad(guess, ((0, 0), (0, x.shape[1] - guess.shape[1])))
    active = np.arange(x.shape[1]) < guess.shape[1]
    direction, size = np.zeros_like(metric), np.zeros_like(metric)
    for step in range(1, _STEPS + 1):
        slope = gradient(metric, x, targets, plane)
        if step % _STEPS_TO_ADMIT == 0 and not active.all():
            pulls = np.linalg.norm(slope, axis=0)
            active |= pulls > _STANDS_OUT * np.median(pulls)
        slope = slope * active - _SPARSITY * metric / np.hypot(metric, _ROUNDED)
        direction += max(_TURN, 1 / step) * (slope - direction)
        size += max(_RESCALE, 1 / step) * (slope**2 - size)
        rate = _RATE * min(1, 2 * (1 - step / (_STEPS + 1)))
        metric = metric + rate * direction / np.sqrt(size + size[:, active].mean())
    metric = metric * _fading(np.linalg.norm(metric, axis=0))
    _, lengths, axes = np.linalg.svd(metric, full_matrices=False)
    return (lengths * _fading(lengths))[:, None] * axes


def parameters(metric: np.ndarray) -> float:
    """About how many a learned metric has: its directions times its columns."""
    return float(np.prod([_fading(np.linalg.norm(metric, axis=k)).sum() for k in (0, 1)]))


def _fading(sizes: np.ndarray) -> np.ndarray:
    return sizes**4 / (sizes**4 + (_FAINT * sizes.max()) ** 4)


def fitted(metric: np.ndarray, x: np.ndarray, targets: np.ndarray, plane: Span) -> Process:
    points = x @ metric.T
    lines = kernel(points[: min(_LANDMARKS, len(x) // 2)], points)
    return Process(lines[:, : len(lines)], lines, targets, plane)


def gradient(metric: np.ndarray, x: np.ndarray, targets: np.ndarray, plane: Span) -> np.ndarray:
    """Of the log likelihood."""
    process = fitted(metric, x, targets, plane)
    pull, landmarks = process.gradient() * process.lines, x[: len(process.lines)]
    cross = landmarks.T @ (pull @ x)
    own = (x.T * pull.sum(axis=0)) @ x + (landmarks.T * pull.sum(axis=1)) @ landmarks
    return metric @ (cross + cross.T - own)
