"""Overlap: whether each row of the target population has counterparts in both arms.

An average effect compares like with like. Where the propensity of an arm is near zero, that arm's
outcome is extrapolated. A few such rows earn a warning, and many a refusal. A method whose outcome
model extrapolates widens its interval for them, and so can answer in more cases.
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
# With an allowance for extrapolation they may have this share, unless the arm's edge is sharp.
_REFUSAL_SHARE_WITH_ALLOWANCE = 0.75
# The edge is sharp if the arm holds this share of the rows just inside it. A rule then kept its
# rows from the other side, where strong selection would have thinned them out gradually.
_SHARP_EDGE_SHARE = 0.15

# Propensities that fade slowly leave gaps by luck. So a warning, and a refusal, also need this
# many of the arm's rows to be expected among those without counterparts, where none was seen.
_WARNING_EVIDENCE = 10
_REFUSAL_EVIDENCE = 35

# The ¾ of `extrapolation_variance`. Where the outcome turns down past the edge while the effect
# grows, 95% intervals covered 0.95 with it, and 0.70 with ½.
_ALLOWANCE_FACTOR = 0.75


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

    def inside_edge(self, unmatched: np.ndarray) -> np.ndarray:
        """The numbers of the rows with higher propensities than the unmatched, nearest first."""
        edge = self.propensities.max(where=unmatched, initial=-1)
        above = np.flatnonzero(self.propensities > edge)
        return above[np.argsort(self.propensities[above], kind="stable")]

    def expected_among(self, unmatched: np.ndarray) -> int:
        """How many of the arm's rows lie among equally many rows just above the unmatched ones."""
        return int(self.rows[self.inside_edge(unmatched)[: unmatched.sum()]].sum())

    def has_sharp_edge(self, unmatched: np.ndarray) -> bool:
        """Whether the arm is common just inside its edge, among half as many rows as lie beyond."""
        nearest = self.inside_edge(unmatched)[: unmatched.sum() // 2]
        return bool(self.rows[nearest].sum() >= _SHARP_EDGE_SHARE * len(nearest))


def assess(
    estimand: Estimand,
    target_shares: np.ndarray,
    untreated: Arm,
    treated: Arm,
    controls: Controls,
    clustering: Clustering,
    with_allowance: bool = False,
) -> dict[str, Any]:
    """An Effect's details: its `extras` and, if overlap is poor, `warnings` or `unidentified`.

    `target_shares` are (n,): each row's share of the population that is averaged over.
    `with_allowance` says that `extrapolation_variance` is added wherever there is a warning.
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
    if with_allowance and estimand.of_treated and not arm.has_sharp_edge(unmatched[worse]):
        refusal_share = _REFUSAL_SHARE_WITH_ALLOWANCE
    # However slowly the arm thins out, an interval must allow for a large share.
    is_extrapolated = evidence >= _WARNING_EVIDENCE or (with_allowance and share > _REFUSAL_SHARE)
    if share > refusal_share and evidence >= _REFUSAL_EVIDENCE:
        details["unidentified"] = f"{estimand.name} is not identified: {fact}"
        treated_shares = target_shares * treated.rows
        att_is_sound = (
            treated_shares @ unmatched[0] <= _REFUSAL_SHARE_OF_TREATED * treated_shares.sum()
        )
        if estimand.is_average and not estimand.of_treated and att_is_sound:
            details["unidentified"] += f"; estimate {ATT.name} instead"
    elif share > _WARNING_SHARE and is_extrapolated:
        warning = f"{fact}, so their part of {estimand.name} is extrapolated"
        if with_allowance:
            warning += ", and the interval is widened for that"
        details["warnings"] = (warning,)
    return details


def extrapolation_variance(target_shares: np.ndarray, arm: Arm, means: np.ndarray) -> float:
    """The allowance for predicting an arm's outcome where it has no rows. `means` (n,) are its μ̂.

    Let U be the target's rows without counterparts in the arm, sᵢ their shares of the target, and m
    the mean of μ̂ over as many rows just inside the arm's edge. Then

        Δ = Σ_{i∈U} sᵢ |μ̂(Xᵢ) − m|

    bounds the bias if each prediction is wrong by as much as it departs from m, as when the outcome
    levels off past the edge, or changes twice as fast. None of the arm's rows can rule that out.
    Without the absolute values, a rise and a fall of μ̂ would cancel although neither is known. The
    allowance is the variance (¾Δ)², so a 95% interval reaches at least about 1.5Δ.
    """
    unmatched = arm.without_counterparts(target_shares > 0)
    inside = arm.inside_edge(unmatched)
    # A group is compared with its own rows, if it has any inside the edge.
    own = inside[arm.weights_before[inside] > 0]
    nearest = (own if len(own) else inside)[: unmatched.sum()]
    if len(nearest) == 0:
        return 0.0
    extrapolated = target_shares[unmatched] @ np.abs(means[unmatched] - means[nearest].mean())
    return float(_ALLOWANCE_FACTOR * extrapolated) ** 2


def _effective_size(weights: np.ndarray) -> float:
    """Kish's (Σw)² / Σw²."""
    return float(weights.sum() ** 2 / (weights @ weights or 1))


def _largest_imbalance(controls: Controls, untreated: np.ndarray, treated: np.ndarray) -> float:
    """The largest difference between the arms' weighted means of a control, in SDs."""
    contrast = treated / (treated.sum() or 1) - untreated / (untreated.sum() or 1)
    blocks = column_blocks(controls.p, controls.n)
    return max(float(np.abs(controls.columns[block] @ contrast).max()) for block in blocks)
