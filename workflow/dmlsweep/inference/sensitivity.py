"""How strong an unobserved confounder would have to be."""

import numpy as np


def robustness_value(estimate: float, u: np.ndarray, v: np.ndarray) -> float:
    """The share of both residual variances that a hidden confounder must explain to make θ 0.

    As in Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis (2022). `u` and `v` are the residuals
    of the outcome and of the treatment.
    """
    errors = u - estimate * v
    # A confounder of strength r moves θ by at most r / √(1 − r) × √(Σ errors² / Σ v²).
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(2 / (1 + np.sqrt(1 + 4 * (errors @ errors) / (estimate**2 * (v @ v)))))
