"""Between probabilities and log odds, on numpy alone."""

import numpy as np


def expit(value: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * value)


def log_odds(target: np.ndarray) -> float:
    """Of a binary target's mean, kept finite when only one level is present."""
    share = np.clip(target.mean(), 0.1 / len(target), 1 - 0.1 / len(target))
    return float(np.log(share / (1 - share)))
