"""How much less rows tell when they come in clusters."""

import numpy as np


def shared_with_others(line: np.ndarray, clusters: np.ndarray | None) -> float:
    """A row's correlations with the other rows of its cluster, summed: the design effect less 1."""
    if clusters is None:
        return 0.0
    centred = line - line.mean(dtype=float)
    sums = np.bincount(clusters, centred)
    return max(float(sums @ sums / (centred @ centred or 1)) - 1, 0.0)


def intraclass_correlations(lines: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
    if clusters is None:
        return np.zeros(len(lines))
    others = np.bincount(clusters)[clusters].mean() - 1
    return np.minimum([shared_with_others(line, clusters) / (others or 1) for line in lines], 1)
