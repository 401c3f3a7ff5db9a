"""Confounders that depend on several controls at once, each with a mean near 0 and an SD near 1.

Each takes standard normal columns, numbered from 1. It gives its values, and any columns that the
table shows in another form.
"""

from collections.abc import Callable

import numpy as np

Columns = dict[int, np.ndarray]
Confounder = Callable[[Columns], tuple[np.ndarray, Columns]]


def _uniform(x: Columns, count: int) -> Columns:
    from scipy.special import ndtr

    return {j: ndtr(x[j]) for j in range(1, count + 1)}


def _index_wave(x: Columns) -> tuple[np.ndarray, Columns]:
    return 1.4 * np.sin(x[1] + x[2] + x[3]), {}


def _maximum(x: Columns) -> tuple[np.ndarray, Columns]:
    return 1.3 * (np.max([x[j] for j in range(1, 6)], axis=0) - 1), {}


def _three_way(x: Columns) -> tuple[np.ndarray, Columns]:
    return x[1] * x[5] * x[10], {}


def _oblique_step(x: Columns) -> tuple[np.ndarray, Columns]:
    return 2.0 * (x[1] - x[4] + 0.5 * x[8] > 0.3) - 0.8, {}


def _friedman3(x: Columns) -> tuple[np.ndarray, Columns]:
    """The phase shift in a circuit, of Friedman (1991)."""
    u = _uniform(x, 4)
    seen = {1: 100 * u[1], 2: np.pi * (40 + 520 * u[2]), 3: u[3], 4: 1 + 10 * u[4]}
    phase = np.arctan2(seen[2] * seen[3] - 1 / (seen[2] * seen[4]), seen[1])
    return 4 * (phase - 1.35), seen


def _softplus(x: Columns) -> tuple[np.ndarray, Columns]:
    """After the baseline of setup C in Nie and Wager (2021), less a second index."""
    return np.logaddexp(0, x[1] + x[2] + x[3]) - np.abs(x[5] - x[6] + x[8]), {}


def _friedman1(x: Columns) -> tuple[np.ndarray, Columns]:
    """Friedman (1991), over five."""
    u = _uniform(x, 5)
    return 2 * np.sin(np.pi * u[1] * u[2]) + 4 * (u[3] - 0.5) ** 2 + 2 * u[4] + u[5] - 2.9, u


def _kang_schafer(x: Columns) -> tuple[np.ndarray, Columns]:
    """Kang and Schafer (2007): linear in four variables, of which only transforms are seen."""
    seen = {
        1: np.exp(x[1] / 2),
        2: x[2] / (1 + np.exp(x[1])) + 10,
        3: (x[1] * x[3] / 25 + 0.6) ** 3,
        4: (x[2] + x[4] + 20) ** 2,
    }
    return (2 * x[1] + x[2] + x[3] + x[4]) / 3.7, seen


def _hinged_sums(x: Columns) -> tuple[np.ndarray, Columns]:
    """The baseline of setup B in Nie and Wager (2021)."""
    total = np.maximum(np.maximum(x[1] + x[2], x[3]), 0) + np.maximum(x[4] + x[5], 0)
    return 0.65 * (total - 1.5), {}


def _bump(x: Columns) -> tuple[np.ndarray, Columns]:
    return 3.7 * np.exp(-((x[1] - 0.5) ** 2 + x[4] ** 2 + (x[8] + 0.5) ** 2) / 2) - 1.15, {}


def _regimes(x: Columns) -> tuple[np.ndarray, Columns]:
    return np.where(x[2] > 0.3, x[5], 0.8 - np.abs(x[6] + x[10])), {}


def _ratio(x: Columns) -> tuple[np.ndarray, Columns]:
    return 0.7 * (x[1] + x[3]) / (0.5 + x[6] ** 2), {}


CONFOUNDERS: dict[str, Confounder] = {
    "index-wave": _index_wave,
    "maximum": _maximum,
    "three-way": _three_way,
    "oblique-step": _oblique_step,
    "friedman3": _friedman3,
    "softplus": _softplus,
    # No estimator may be tuned on these six.
    "friedman1": _friedman1,
    "kang-schafer": _kang_schafer,
    "hinged-sums": _hinged_sums,
    "bump": _bump,
    "regimes": _regimes,
    "ratio": _ratio,
}
