"""The confounders of the design `stress` that depend on several controls at once.

Each function takes standard normal columns x[1] to x[10], each (n,). It returns the confounder
(n,), with a mean near 0 and an SD near 1, and any columns that the estimators observe in another
form.
"""

from collections.abc import Callable

import numpy as np

from dmlsweep.designs.kang2007 import distort

# Columns by their number in the equations, which counts from 1.
NumberedColumns = dict[int, np.ndarray]
Confounder = Callable[[NumberedColumns], tuple[np.ndarray, NumberedColumns]]


def _uniform(x: NumberedColumns, count: int) -> NumberedColumns:
    """Turn the first columns into uniform ones, uⱼ = Φ(xⱼ)."""
    from scipy.special import ndtr

    return {j: ndtr(x[j]) for j in range(1, count + 1)}


def _index_wave(x: NumberedColumns) -> tuple[np.ndarray, NumberedColumns]:
    return 1.4 * np.sin(x[1] + x[2] + x[3]), {}


def _maximum(x: NumberedColumns) -> tuple[np.ndarray, NumberedColumns]:
    return 1.3 * (np.max([x[j] for j in range(1, 6)], axis=0) - 1), {}


def _three_way(x: NumberedColumns) -> tuple[np.ndarray, NumberedColumns]:
    return x[1] * x[5] * x[10], {}


def _oblique_step(x: NumberedColumns) -> tuple[np.ndarray, NumberedColumns]:
    return 2.0 * (x[1] - x[4] + 0.5 * x[8] > 0.3) - 0.8, {}


def _friedman3(x: NumberedColumns) -> tuple[np.ndarray, NumberedColumns]:
    """The phase shift in an alternating-current circuit, from Friedman (1991)."""
    u = _uniform(x, 4)
    observed = {1: 100 * u[1], 2: np.pi * (40 + 520 * u[2]), 3: u[3], 4: 1 + 10 * u[4]}
    phase = np.arctan2(observed[2] * observed[3] - 1 / (observed[2] * observed[4]), observed[1])
    return 4 * (phase - 1.35), observed


def _softplus(x: NumberedColumns) -> tuple[np.ndarray, NumberedColumns]:
    """After the baseline of setup C in Nie and Wager (2021), less a second index."""
    return np.logaddexp(0, x[1] + x[2] + x[3]) - np.abs(x[5] - x[6] + x[8]), {}


def _friedman1(x: NumberedColumns) -> tuple[np.ndarray, NumberedColumns]:
    """The five-variable test function of Friedman (1991), divided by 5 and centred."""
    u = _uniform(x, 5)
    return 2 * np.sin(np.pi * u[1] * u[2]) + 4 * (u[3] - 0.5) ** 2 + 2 * u[4] + u[5] - 2.9, u


def _kang_schafer(x: NumberedColumns) -> tuple[np.ndarray, NumberedColumns]:
    """After Kang and Schafer (2007): linear in four variables that are observed distorted."""
    observed = dict(enumerate(distort(x[1], x[2], x[3], x[4]), start=1))
    return (2 * x[1] + x[2] + x[3] + x[4]) / 3.7, observed


def _hinged_sums(x: NumberedColumns) -> tuple[np.ndarray, NumberedColumns]:
    """The baseline of setup B in Nie and Wager (2021)."""
    total = np.maximum(np.maximum(x[1] + x[2], x[3]), 0) + np.maximum(x[4] + x[5], 0)
    return 0.65 * (total - 1.5), {}


def _bump(x: NumberedColumns) -> tuple[np.ndarray, NumberedColumns]:
    return 3.7 * np.exp(-((x[1] - 0.5) ** 2 + x[4] ** 2 + (x[8] + 0.5) ** 2) / 2) - 1.15, {}


def _regimes(x: NumberedColumns) -> tuple[np.ndarray, NumberedColumns]:
    return np.where(x[2] > 0.3, x[5], 0.8 - np.abs(x[6] + x[10])), {}


def _ratio(x: NumberedColumns) -> tuple[np.ndarray, NumberedColumns]:
    return 0.7 * (x[1] + x[3]) / (0.5 + x[6] ** 2), {}


CONFOUNDERS: dict[str, Confounder] = {
    "index-wave": _index_wave,
    "maximum": _maximum,
    "three-way": _three_way,
    "oblique-step": _oblique_step,
    "friedman3": _friedman3,
    "softplus": _softplus,
    # These six are held out, as a test: no estimator may be tuned on them.
    "friedman1": _friedman1,
    "kang-schafer": _kang_schafer,
    "hinged-sums": _hinged_sums,
    "bump": _bump,
    "regimes": _regimes,
    "ratio": _ratio,
}
