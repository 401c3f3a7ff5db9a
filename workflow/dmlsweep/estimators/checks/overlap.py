"""Overlap: whether each row of the target population has counterparts in both arms.

An average effect compares like with like. Where the propensity of an arm is near zero, that arm's
outcome is extrapolated. A few such rows earn a warning, and many a refusal.
"""

from typing import Any, NamedTuple

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.core.estimands import ATT, Estimand
from dmlsweep.learners.controls import Controls, column_blocks

# A row has no counterpart in an arm if its propensity of that arm is below that of all the arm's
# own rows. This share of the smaller side may stray below the edge without moving it.
_STRAY_SHARE = 0.002
# Nor has it one if its propensity is below this multiple of the arm's share of all rows.
_NEGLIGIBLE_PROPENSITY = 0.001

# The shares of the target without counterparts from which there is a warning, and a refusal.
_WARNING_SHARE = 0.05
_REFUSAL_SHARE = 0.2
# Strong confounding alone crowds the treated into the highest propensities, so they may have more.
_REFUSAL_SHARE_OF_TREATED = 0.35

# Propensities that fade slowly leave gaps by luck. So a warning, and a refusal, also need this
# many of the arm's rows to be expected among those without counterparts, where none was seen.
_WARNING_EVIDENCE = 10
_REFUSAL_EVIDENCE = 35


class Arm(NamedTuple):
    """Each array is (n,), over all rows."""

    # Whether the row is in this arm, and its probability of being so.
    rows: np.ndarray
    propensities: np.ndarray
    # The rows' weights in the plain difference of means, and in the estimate.
    weights_before: np.ndarray
    weights_after: np.ndarray

    def without_counterparts(self, target: np.ndarray) -> np.ndarray:
        """Which of the `target` rows are unlike all of the arm's rows. Both are (n,) masks."""
        strays = int(_STRAY_SHARE * min(self.rows.sum(), target.sum()))
        edge = np.partition(self.propensities[self.rows], strays)[strays]
        threshold = max(edge, _NEGLIGIBLE_PROPENSITY * self.rows.mean())
        return target & ~self.rows & (self.propensities < threshold)

    def expected_among(self, unmatched: np.ndarray) -> int:
        """How many of the arm's rows lie among equally many rows just above the unmatched ones."""
        edge = self.propensities.max(where=unmatched, initial=-1)
        above = np.flatnonzero(self.propensities > edge)
        nearest = above[np.argsort(self.propensities[above], kind="stable")[: unmatched.sum()]]
        return int(self.rows[nearest].sum())


def assess(
    estimand: Estimand,
    target_shares: np.ndarray,
    untreated: Arm,
    treated: Arm,
    controls: Controls,
    clustering: Clustering,
) -> dict[str, Any]:
    """An Effect's details: its `extras` and, if overlap is poor, `warnings` or `unidentified`.

    `target_shares` are (n,): each row's share of the population that is averaged over.
    """
    arms = (untreated, treated)
    unmatched = [arm.without_counterparts(target_shares > 0) for arm in arms]
    before = [arm.rows * arm.weights_before for arm in arms]
    after = [arm.rows * arm.weights_after for arm in arms]
    details: dict[str, Any] = {}
    details["extras"] = {
        "effective_untreated": _effective_size(after[0]),
        "effective_treated": _effective_size(after[1]),
        "imbalance_before": _largest_imbalance(controls, *before),
        "imbalance_after": _largest_imbalance(controls, *after),
        "without_counterparts": float(target_shares @ (unmatched[0] | unmatched[1])),
    }

    shares = [float(target_shares @ rows) for rows in unmatched]
    worse = int(np.argmax(shares))
    share, arm = shares[worse], arms[worse]
    evidence = arm.expected_among(unmatched[worse]) / clustering.design_effect(arm.rows)
    whose = "treated rows" if estimand.of_treated else "rows"
    fact = f"{share:.0%} of the {whose} are unlike any {estimand.arm_names[worse]} row"
    refusal_share = _REFUSAL_SHARE_OF_TREATED if estimand.of_treated else _REFUSAL_SHARE
    if share > refusal_share and evidence >= _REFUSAL_EVIDENCE:
        details["unidentified"] = f"{estimand.name} is not identified: {fact}"
        treated_shares = target_shares * treated.rows
        att_is_sound = (
            treated_shares @ unmatched[0] <= _REFUSAL_SHARE_OF_TREATED * treated_shares.sum()
        )
        if estimand.is_average and not estimand.of_treated and att_is_sound:
            details["unidentified"] += f"; estimate {ATT.name} instead"
    elif share > _WARNING_SHARE and evidence >= _WARNING_EVIDENCE:
        details["warnings"] = (f"{fact}, so their part of {estimand.name} is extrapolated",)
    return details


def _effective_size(weights: np.ndarray) -> float:
    """Kish's (Σw)² / Σw²."""
    return float(weights.sum() ** 2 / (weights @ weights or 1))


def _largest_imbalance(controls: Controls, untreated: np.ndarray, treated: np.ndarray) -> float:
    """The largest difference between the arms' weighted means of a control, in SDs."""
    contrast = treated / (treated.sum() or 1) - untreated / (untreated.sum() or 1)
    blocks = column_blocks(controls.p, controls.n)
    return max(float(np.abs(controls.columns[block] @ contrast).max()) for block in blocks)
