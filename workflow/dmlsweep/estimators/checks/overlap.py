"""Whether the arms have rows like each other's, and how well weights make up for it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.learners.controls import Controls, chunks

# A row has no counterpart in an arm if it is less like that arm than all its own rows but a few,
# this share of the smaller side; or if its chance of the arm is this share of the arm's size.
_EDGE_OF_ARM, _NO_CHANCE = 0.002, 0.001
# An average is not identified where this share of its rows have no counterpart in one arm. Strong
# confounding alone crowds the treated into the top of the chances, so they are allowed more.
_MOST_WITHOUT, _MOST_TREATED_WITHOUT, _WORTH_A_WARNING = 0.2, 0.35, 0.05
# A refusal, and a warning, need this many of the arm's rows to be missing among them. They are
# counted in as many rows just across the edge, since chances that fade slowly leave gaps by luck.
_FOR_A_REFUSAL, _FOR_A_WARNING = 35, 10


class Arm(NamedTuple):
    """Each is for all rows, whatever their arm."""

    rows: np.ndarray
    chances: np.ndarray
    weights_before: np.ndarray
    # Signed as in the estimate.
    weights_after: np.ndarray

    def without_counterparts(self, others: np.ndarray) -> np.ndarray:
        """Which of the `others` are unlike all of the arm's rows."""
        strays = int(_EDGE_OF_ARM * min(self.rows.sum(), others.sum()))
        edge = np.partition(self.chances[self.rows], strays)[strays]
        return others & ~self.rows & (self.chances < max(edge, _NO_CHANCE * self.rows.mean()))

    def missing_among(self, lacking: np.ndarray) -> int:
        """How many rows of the arm as many of the next likeliest rows hold."""
        beyond = np.flatnonzero(self.chances > self.chances.max(where=lacking, initial=-1))
        nearest = beyond[np.argsort(self.chances[beyond], kind="stable")[: lacking.sum()]]
        return int(self.rows[nearest].sum())


def describe(
    estimand: str,
    target: np.ndarray,
    arms: Sequence[Arm],
    controls: Controls,
    clusters: np.ndarray | None,
) -> dict[str, Any]:
    """The details of an Estimate, from each row's share of the population.

    `arms` are the untreated and the treated.
    """
    lacking = [arm.without_counterparts(target > 0) for arm in arms]
    shares = [float(target @ rows) for rows in lacking]
    after = [arm.rows * arm.weights_after for arm in arms]
    extras = {
        "effective_untreated": _effective(after[0]),
        "effective_treated": _effective(after[1]),
        "imbalance_before": _imbalance(controls, *(arm.rows * arm.weights_before for arm in arms)),
        "imbalance_after": _imbalance(controls, *after),
        "without_counterparts": float(target @ (lacking[0] | lacking[1])),
    }
    side, of_all = int(np.argmax(shares)), estimand in ("ate", "late")
    names = ("untreated", "treated") if estimand != "late" else ("unassigned", "assigned")
    whose = "rows" if of_all else "treated rows"
    fact = f"{shares[side]:.0%} of the {whose} are unlike any {names[side]} row"
    missing = arms[side].missing_among(lacking[side])
    evidence = missing / Clustering(len(target), clusters).design_effect(arms[side].rows)
    most = _MOST_WITHOUT if of_all else _MOST_TREATED_WITHOUT
    if shares[side] > most and evidence >= _FOR_A_REFUSAL:
        treated = target * arms[1].rows
        att_is_sound = treated @ lacking[0] <= _MOST_TREATED_WITHOUT * treated.sum()
        way_on = "; estimate att instead" * (estimand == "ate" and bool(att_is_sound))
        return {"extras": extras, "unidentified": f"{estimand} is not identified: {fact}{way_on}"}
    if shares[side] > _WORTH_A_WARNING and evidence >= _FOR_A_WARNING:
        warning = f"{fact}, so their part of {estimand} is extrapolated"
        return {"extras": extras, "warnings": (warning,)}
    return {"extras": extras}


def _effective(weights: np.ndarray) -> float:
    """Kish's effective number of rows."""
    return float(weights.sum() ** 2 / (weights @ weights or 1))


def _imbalance(controls: Controls, untreated: np.ndarray, treated: np.ndarray) -> float:
    """The largest difference between the arms' weighted means of a control, in SDs."""
    contrast = treated / (treated.sum() or 1) - untreated / (untreated.sum() or 1)
    parts = chunks(controls.p, controls.n)
    return max(float(np.abs(controls.columns[part] @ contrast).max()) for part in parts)
