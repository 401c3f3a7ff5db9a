"""Regressions whose coefficients are drawn from their posterior. A design has a line per term."""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.levels import is_constant_within, means_within

_NEWTON_STEPS = 10
# Per row of standardised terms: enough to solve collinear ones, and too little to shrink any.
_RIDGE = 1e-6
# A weak prior keeps a logit finite when the terms separate the two levels.
_LOGIT_PRECISION = 0.1


class PosteriorDraw(NamedTuple):
    coefficients: np.ndarray
    # What the row's cluster and absorbed levels add to the terms' sum.
    effects: np.ndarray
    variance: float


def gram(design: np.ndarray) -> np.ndarray:
    return design @ design.T + _RIDGE * design.shape[1] * np.eye(len(design))


def residuals(design: np.ndarray, lines: np.ndarray) -> np.ndarray:
    return lines - np.linalg.solve(gram(design), design @ lines.T).T @ design


class SharedEffects:
    """What rows share. Absorbed effects are fixed, and those of other clusters random."""

    def __init__(
        self, n: int, clusters: np.ndarray | None = None, absorb: np.ndarray | None = None
    ) -> None:
        self.factors = [] if absorb is None else list(absorb.T)
        self._fixed = None
        if absorb is not None:
            from dmlsweep.core.fixed_effects import FixedEffects

            self._fixed = FixedEffects(absorb, np.ones(n))
        if clusters is not None:
            absorbed = any(is_constant_within(clusters, each) for each in self.factors)
            clusters = None if absorbed or clusters.max() + 1 == n else clusters
        self._clusters = clusters
        self.factors += [] if clusters is None else [clusters]

    def within(self, lines: np.ndarray) -> np.ndarray:
        return lines if self._fixed is None else lines - self._fixed.fitted(lines)

    def of_neighbours(self, lines: np.ndarray) -> np.ndarray:
        """For each factor, the lines' means over the level's other rows."""
        blocks = [lines[:0]]
        for codes in self.factors:
            sizes = np.bincount(codes)[codes]
            totals = means_within(lines, codes)[:, codes] * sizes
            blocks.append((totals - lines) / np.maximum(sizes - 1, 1))
        return np.vstack(blocks)

    def draw(
        self, design: np.ndarray, target: np.ndarray, rng: np.random.Generator
    ) -> PosteriorDraw:
        """The slopes with the effects integrated out, and then the effects given the slopes."""
        n, clusters = len(target), self._clusters
        lines = self.within(np.vstack([design, target]))
        if clusters is not None:
            unshrunk = _cluster_shares(residuals(lines[:-1], lines[-1]), clusters)
            lines = (
                lines - ((1 - np.sqrt(1 - unshrunk)) * means_within(lines, clusters))[:, clusters]
            )
        spent = len(design) + (0 if self._fixed is None else self._fixed.rank - 1)
        coefficients, variance = draw_linear(lines[:-1], lines[-1:], max(n - spent, 2), rng)
        rest, effects = target - coefficients[0] @ design, np.zeros(n)
        if self._fixed is not None:
            effects += self._fixed.fitted(rest + np.sqrt(variance) * rng.standard_normal(n))
        if clusters is not None:
            spread = np.sqrt(unshrunk * variance / np.bincount(clusters))
            means = means_within((rest - effects)[None], clusters)[0]
            effects += rng.normal(unshrunk * means, spread)[clusters]
        return PosteriorDraw(coefficients[0], effects, float(variance[0]))


def _cluster_shares(errors: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """The share of the variance of each cluster's mean error that is its own effect."""
    sizes, means = np.bincount(clusters), means_within(errors[None], clusters)[0]
    within = np.sum((errors - means[clusters]) ** 2) / (len(errors) - len(sizes)) + _RIDGE
    between = max(np.mean(errors**2) - within, 0)
    return between / (between + within / sizes)


def draw_linear(
    design: np.ndarray, targets: np.ndarray, freedom: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A line of coefficients and an error variance for each target."""
    products, crossed = design @ targets.T, gram(design)
    explained = np.sum(products * np.linalg.solve(crossed, products), axis=0)
    squares = np.maximum(np.sum(targets**2, axis=1) - explained, _RIDGE * freedom)
    variances = squares / rng.chisquare(freedom, len(targets))
    # Refitting with fresh noise draws from the posterior, whatever the order of the terms.
    noise = np.sqrt(variances) * rng.standard_normal(targets.shape[::-1])
    return np.linalg.solve(crossed, products + design @ noise).T, variances


def draw_logit(design: np.ndarray, events: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From the normal approximation to the posterior."""
    prior, coefficients = _LOGIT_PRECISION * np.eye(len(design)), np.zeros(len(design))
    for _ in range(_NEWTON_STEPS):
        chances = 0.5 + 0.5 * np.tanh(0.5 * coefficients @ design)
        weighted = design * np.sqrt(chances * (1 - chances) + 1e-4)
        curvature = weighted @ weighted.T + prior
        step = np.linalg.solve(curvature, design @ (events - chances) - prior @ coefficients)
        coefficients += step
        # The step is now small beside the draw's own spread.
        if step @ curvature @ step < 1:
            break
    return coefficients + np.linalg.solve(curvature, weighted @ rng.standard_normal(len(events)))
