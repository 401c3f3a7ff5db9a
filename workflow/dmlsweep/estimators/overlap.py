"""Whether the arms have rows like each other's, and how well weights make up for it."""

from typing import Any

import numpy as np

from dmlsweep.learners.controls import Controls, chunks

# A row has no counterpart in an arm if it is less like that arm than all but this share of the
# arm's own rows, or if its chance of the arm is this share of the arm's size.
_EDGE_OF_ARM, _NO_CHANCE = 0.005, 0.001
# An average is not identified where this share of its rows have no counterpart in one arm, and
# chance alone would have put this many of the arm's rows among them.
_MOST_WITHOUT, _BEYOND_CHANCE = 0.15, 15
_WORTH_A_WARNING = 0.05


def weight_cap(rows: int, given: float | None) -> float:
    """The largest share of an arm's weight for one row: 1/√rows, as in Ionides (2008)."""
    return given or rows**-0.5


def without_counterparts(chances: np.ndarray, in_arm: np.ndarray) -> np.ndarray:
    """Which rows are unlike all of an arm's, by their `chances` of being in it."""
    edge = np.quantile(chances[in_arm], _EDGE_OF_ARM, method="lower")
    return ~in_arm & ((chances < edge) | (chances < _NO_CHANCE * in_arm.mean()))


def describe(
    estimand: str,
    target: np.ndarray,
    weights: tuple[np.ndarray, np.ndarray],
    arms: tuple[np.ndarray, np.ndarray],
    lacking: tuple[np.ndarray, np.ndarray],
    controls: Controls,
) -> dict[str, Any]:
    """The details of an Estimate. Pairs are of the untreated and the treated.

    `target` holds each row's share of the population, and `arms` the rows' weights before any
    adjustment.
    """
    shares = [float(target @ rows) for rows in lacking]
    before, after = (_imbalance(controls, *pair) for pair in (arms, weights))
    details: dict[str, Any] = {
        "extras": {
            "effective_untreated": _effective(weights[0]),
            "effective_treated": _effective(weights[1]),
            "imbalance_before": before,
            "imbalance_after": after,
            "without_counterparts": sum(shares),
        }
    }
    side = int(np.argmax(shares))
    fact = (
        f"{shares[side]:.0%} of the {'rows' if estimand in ('ate', 'late') else 'treated rows'} "
        f"are unlike any {('untreated', 'treated')[side]} row"
    )
    if shares[side] * np.count_nonzero(arms[side]) < _BEYOND_CHANCE:
        return details
    if shares[side] > _MOST_WITHOUT:
        way_on = "; estimate att instead" * (estimand == "ate" and shares[0] <= _MOST_WITHOUT / 2)
        details["unidentified"] = f"{estimand} is not identified: {fact}{way_on}"
    elif shares[side] > _WORTH_A_WARNING:
        details["warnings"] = (f"{fact}, so their part of {estimand} is extrapolated",)
    return details


def _effective(weights: np.ndarray) -> float:
    """Kish's effective number of rows."""
    return float(weights.sum() ** 2 / (weights @ weights or 1))


def _imbalance(controls: Controls, untreated: np.ndarray, treated: np.ndarray) -> float:
    """The largest difference between the arms' weighted means of a control, in SDs."""
    contrast = treated / (treated.sum() or 1) - untreated / (untreated.sum() or 1)
    parts = chunks(controls.p, controls.n)
    return max(float(np.abs(controls.columns[part] @ contrast).max()) for part in parts)
