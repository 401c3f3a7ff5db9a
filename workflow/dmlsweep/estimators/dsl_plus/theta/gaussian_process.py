"""A Gaussian process for two targets, approximated through its kernel at a few landmarks."""

import numpy as np

from dmlsweep.core.span import Span
from dmlsweep.estimators.dsl_plus.theta.equations import Equations

_NOISE_RATIOS = np.logspace(-3.5, 4, 46)
# Keeps the kernel positive definite where landmarks coincide.
_JITTER = 1e-5


def kernel(landmarks: np.ndarray, points: np.ndarray) -> np.ndarray:
    """exp(−distance² / 2), with a line for each landmark."""
    exponent = landmarks @ points.T
    exponent -= np.square(landmarks).sum(axis=1)[:, None] / 2
    exponent -= np.square(points).sum(axis=1) / 2
    return np.exp(exponent, out=exponent)


class Process:
    """Fitted to what `span` leaves of each target, with the likeliest ratio of noise to signal.

    `lines` hold each landmark's kernel at the rows, and `among` at the other landmarks. With
    `equations`, their clusters count.
    """

    def __init__(
        self,
        among: np.ndarray,
        lines: np.ndarray,
        targets: np.ndarray,
        span: Span,
        equations: Equations | None = None,
    ) -> None:
        self.lines, self.span, self.targets = lines, span, span.residual(targets)
        rest = span.residual(lines)
        whitener = np.linalg.inv(np.linalg.cholesky(among + _JITTER * np.eye(len(among))))
        variances, axes = np.linalg.eigh(whitener @ (rest @ rest.T) @ whitener.T)
        self.variances = np.maximum(variances[::-1], 0)
        # The combinations of the lines that are the eigenfunctions, the largest first.
        self.mixes = whitener.T @ axes[:, ::-1]
        self.scores = self.mixes.T @ (rest @ self.targets.T)
        if equations is not None and equations.clustering.is_clustered:
            # Errors that persist in a cluster pass for a function of controls that do too.
            functions = self.mixes.T @ rest
            self.scores /= np.sqrt([equations.inflation(functions, t) for t in self.targets]).T

        totals, freedom = np.square(self.targets).sum(axis=1), span.n - span.rank
        explained = (1 / (self.variances + _NOISE_RATIOS[:, None])) @ self.scores**2
        left = np.maximum(1 - explained / totals, _JITTER**2)
        size = np.log1p(self.variances / _NOISE_RATIOS[:, None]).sum(axis=1, keepdims=True)
        evidence = -freedom * np.log(left) - size
        best = evidence.argmax(axis=0), np.arange(len(targets))
        self.ratios, self.noise = _NOISE_RATIOS[best[0]], left[best] * totals / freedom
        # For each target, twice the log likelihood ratio against pure noise.
        self.evidence = evidence[best]

    def gradient(self) -> np.ndarray:
        """Of the log likelihood by `lines`, where the first rows are the landmarks."""
        mixes, ratios, noise, m = self.mixes, self.ratios, self.noise, len(self.lines)
        rest, inverse = self.span.residual(self.lines), 1 / (self.variances[:, None] + ratios)
        slopes = mixes @ (self.scores * inverse)
        pull = (slopes / noise) @ (self.targets - slopes.T @ rest)
        pull -= ((mixes * inverse.sum(axis=1)) @ mixes.T) @ rest
        pull *= self.span.root_weights
        pull[:, :m] -= (mixes * ((inverse @ ratios - len(ratios)) / 2)) @ mixes.T
        pull[:, :m] -= (slopes * (ratios / noise / 2)) @ slopes.T
        return pull
