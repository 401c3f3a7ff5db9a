"""Gradient boosting on screened columns, stopped early.

On so few columns xgboost spends its time between trees, not in them, so the tuned learner grows
them with a kernel of our own. `xgb.py` has the library's version.
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import kernel
from dmlsweep.core.logistic import expit, log_odds
from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.screening import tree_columns
from dmlsweep.learners.task import Batch, Prediction, Task, best_steps
from dmlsweep.learners.trees.binning import encode
from dmlsweep.learners.trees.shallow_tree import ShallowTree, add_predictions, empty_tree, fit_tree
from dmlsweep.learners.weights import variance

_ROUNDS_PER_STEP = 4
_MOST_STEPS = 250
_PATIENCE_STEPS = 4
# Progress smaller than this share of the loss does not earn further rounds.
_LEAST_PROGRESS = 2e-4


class BoostingSettings(NamedTuple):
    width: int
    depth: int
    least_leaf: float
    binary: bool
    rate: float = 0.1
    # Added to each leaf's weight.
    ridge: float = 1.0


class Booster:
    """Fits the first rows of `codes` to `target`, each weighing `counts`, and predicts the rest."""

    def __init__(
        self, codes: np.ndarray, target: np.ndarray, counts: np.ndarray, settings: BoostingSettings
    ) -> None:
        self.target, self.counts, self.settings = target, counts, settings
        shares = target * (counts / counts.mean())
        self.margin = np.full(
            codes.shape[1], log_odds(shares) if settings.binary else shares.mean()
        )
        self.tree = empty_tree(codes, len(target), settings.width, settings.depth)

    def boost(self, rounds: int) -> np.ndarray:
        _boost(self.target, self.counts, rounds, self.margin, self.settings, self.tree)
        margin = self.margin[len(self.target) :]
        return expit(margin) if self.settings.binary else margin.copy()


@kernel
def _boost(
    target: np.ndarray,
    counts: np.ndarray,
    rounds: int,
    margin: np.ndarray,
    settings: BoostingSettings,
    tree: ShallowTree,
) -> None:
    n = len(target)
    gradient, hessian, values = np.empty(n), counts.copy(), np.empty(1 << settings.depth)
    for _ in range(rounds):
        for row in range(n):
            fitted = margin[row]
            if settings.binary:
                fitted = 1 / (1 + np.exp(np.float32(-fitted)))
                hessian[row] = counts[row] * max(fitted * (1 - fitted), 1e-6)
            gradient[row] = counts[row] * (target[row] - fitted)
        fit_tree(gradient, hessian, settings.least_leaf, settings.ridge, tree, values)
        add_predictions(tree, values, settings.rate, margin)


def least_leaf(task: Task) -> float:
    """In rows for a continuous target, and in rows times their variance for a binary one."""
    rows = min(10, task.counts(task.train).sum() / 12)
    return rows * (
        variance(task.target[task.train], task.weights_on(task.train)) if task.binary else 1
    )


def _fit(batch: Batch, task: Task, screened: list[np.ndarray]) -> Prediction:
    """One model for each inner split. They stop together, and their mean predicts the test rows."""
    n, width = round(task.counts(task.train).sum()), len(screened[0])
    depth = 2 if n < 200 else 3 if n < 2000 else 4
    settings = BoostingSettings(width, depth, float(least_leaf(task)), task.binary)
    boosters = []
    for (rows, validation), chosen in zip(task.splits, screened, strict=False):
        codes = encode(batch.controls, rows, np.r_[validation, task.test], chosen)
        boosters.append(Booster(codes, task.target[rows], task.counts(rows), settings))
    held = [split.validation for split in task.splits]
    truths = [task.target[rows] for rows in held]
    history: dict[int, list[np.ndarray]] = {}
    losses, totals = [], [np.inf] * _PATIENCE_STEPS
    for step in range(_MOST_STEPS):
        fitted = [booster.boost(_ROUNDS_PER_STEP if step else 0) for booster in boosters]
        errors = [
            truth - values[: len(truth)] for truth, values in zip(truths, fitted, strict=True)
        ]
        losses.append([task.total(e * e, rows) for e, rows in zip(errors, held, strict=True)])
        totals.append(np.sum(losses[-1]))
        best, own_steps = best_steps(np.transpose(losses))
        history = {
            s: kept for s, kept in (history | {step: fitted}).items() if s in (best, *own_steps)
        }
        if min(totals[-_PATIENCE_STEPS:]) >= (1 - _LEAST_PROGRESS) * min(totals[:-_PATIENCE_STEPS]):
            break
    test = np.mean([values[-len(task.test) :] for values in history[best]], axis=0)
    inner = [history[own][k][: len(truths[k])] for k, own in enumerate(own_steps)]
    return Prediction(test, task.in_training_order(inner))


def boosting(batch: Batch) -> list[Prediction]:
    if batch.published:
        from dmlsweep.learners.trees.xgb import xgboost

        return xgboost(batch)
    screened = tree_columns(batch)
    return parallel_map(lambda task: _fit(batch, task, screened[task]), batch.tasks)
