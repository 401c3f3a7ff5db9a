"""Gradient boosting (Friedman, 2001) on screened columns, stopped early by cross-validation.

The model is a score F(x), which is the mean of a continuous target or the log odds of a binary one.
It starts as a constant. Each round takes a Newton step on the squared error or the logistic loss,
as xgboost does (Chen and Guestrin, 2016). With wᵢ a row's weight and μᵢ its fitted mean,

    gᵢ = wᵢ (yᵢ − μᵢ)      is the negative gradient,
    hᵢ = wᵢ                is the Hessian, or wᵢ μᵢ (1 − μᵢ) for a binary target,

a shallow tree is fitted to them, and F grows in each of its leaves by η · Σ gᵢ / (Σ hᵢ + λ), for
the learning rate η and the ridge penalty λ.

On so few columns xgboost spends its time between trees, not in them, so by default they are grown
by a kernel of our own. `settings: published` asks for the library itself, as Alanazi (2022) ran it,
which is in `xgb.py`.
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import kernel
from dmlsweep.core.logistic import expit, log_odds
from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.screening import tree_columns
from dmlsweep.learners.task import Batch, Prediction, Task, best_steps
from dmlsweep.learners.trees.binning import bin_columns
from dmlsweep.learners.trees.boosting_tree import (
    BoostingTree,
    add_predictions,
    empty_tree,
    fit_tree,
)
from dmlsweep.learners.trees.leaf_size import min_leaf_hessian

# The validation loss is computed once a step, as that costs a return from the kernel to Python.
_ROUNDS_PER_STEP = 4
# This allows about the 1,000 rounds of `settings: published`.
_MAX_STEPS = 250
# Boosting stops after this many steps without progress.
_PATIENCE_STEPS = 4
# A fall in the validation loss by less than this share does not count as progress.
_MIN_PROGRESS = 2e-4
# A row's Hessian stays positive even if its fitted probability reaches 0 or 1.
_MIN_HESSIAN = 1e-6


class BoostingSettings(NamedTuple):
    # The number of columns, which is at most the 64 of one block of codes.
    columns: int
    depth: int
    # The smallest Σ h in a leaf.
    min_leaf_hessian: float
    binary: bool
    # η and λ.
    learning_rate: float = 0.1
    ridge: float = 1.0


class Booster:
    """One boosted model, which can be continued a few rounds at a time.

    `codes` are (1, rows, 64): one block of binned columns, from `bin_columns`. The first n rows are
    fitted to `target` (n,), with `weights` (n,), and the remaining rows are predicted.
    """

    def __init__(
        self, codes: np.ndarray, target: np.ndarray, weights: np.ndarray, settings: BoostingSettings
    ) -> None:
        self.target = target
        self.weights = weights
        self.settings = settings
        weighted_target = target * (weights / weights.mean())
        constant = log_odds(weighted_target) if settings.binary else weighted_target.mean()
        # F at every row.
        self.scores = np.full(codes.shape[1], constant)
        self.tree = empty_tree(codes, len(target), settings.columns, settings.depth)

    def boost(self, rounds: int) -> np.ndarray:
        """Add `rounds` trees, and return the means or probabilities at the predicted rows."""
        _add_trees(self.target, self.weights, rounds, self.scores, self.settings, self.tree)
        scores = self.scores[len(self.target) :]
        return expit(scores) if self.settings.binary else scores.copy()


@kernel
def _add_trees(
    target: np.ndarray,
    weights: np.ndarray,
    rounds: int,
    scores: np.ndarray,
    settings: BoostingSettings,
    tree: BoostingTree,
) -> None:
    n = len(target)
    gradients = np.empty(n)
    hessians = weights.copy()
    leaf_values = np.empty(1 << settings.depth)
    for _ in range(rounds):
        for row in range(n):
            fitted = scores[row]
            if settings.binary:
                fitted = 1 / (1 + np.exp(np.float32(-fitted)))
                hessians[row] = weights[row] * max(fitted * (1 - fitted), _MIN_HESSIAN)
            gradients[row] = weights[row] * (target[row] - fitted)
        fit_tree(gradients, hessians, settings.min_leaf_hessian, settings.ridge, tree, leaf_values)
        add_predictions(tree, leaf_values, settings.learning_rate, scores)


def _tree_depth(task: Task) -> int:
    """More rows support interactions of a higher order. Weighted rows count as Kish's n."""
    effective_rows = round(task.effective_counts(task.train).sum())
    if effective_rows < 200:
        return 2
    if effective_rows < 2000:
        return 3
    return 4


def _has_stalled(losses: list[float]) -> bool:
    """Whether the latest steps have all failed to improve on the best loss before them."""
    if len(losses) <= _PATIENCE_STEPS:
        return False
    return min(losses[-_PATIENCE_STEPS:]) >= (1 - _MIN_PROGRESS) * min(losses[:-_PATIENCE_STEPS])


def _fit_tuned(batch: Batch, task: Task, screened: list[np.ndarray]) -> Prediction:
    """Boost one model for each inner split, all in step, and average their test predictions.

    The test rows are predicted at the step with the least squared error over all validation rows.
    Each split's validation rows are predicted at the step that is best for the other splits.
    """
    settings = BoostingSettings(
        len(screened[0]), _tree_depth(task), float(min_leaf_hessian(task)), task.binary
    )
    boosters = []
    # `screened` may end with the columns for all training rows, which are not needed.
    for (rows, validation), columns in zip(task.splits, screened, strict=False):
        codes = bin_columns(batch.controls, rows, np.r_[validation, task.test], columns)
        boosters.append(Booster(codes, task.target[rows], task.effective_counts(rows), settings))
    validation_rows = [split.validation for split in task.splits]
    validation_targets = [task.target[rows] for rows in validation_rows]

    # For each step that may yet be chosen, each model's predictions: validation rows, then test.
    predictions_at: dict[int, list[np.ndarray]] = {}
    split_losses = []
    total_losses = []
    for step in range(_MAX_STEPS):
        # Step 0 is the constant model.
        rounds = _ROUNDS_PER_STEP if step > 0 else 0
        predictions_at[step] = [booster.boost(rounds) for booster in boosters]
        losses = []
        for rows, target, predicted in zip(
            validation_rows, validation_targets, predictions_at[step], strict=True
        ):
            errors = target - predicted[: len(rows)]
            losses.append(task.total_loss(errors * errors, rows))
        split_losses.append(losses)
        total_losses.append(np.sum(losses))
        best_step, step_of_split = best_steps(np.transpose(split_losses))
        predictions_at = {kept: predictions_at[kept] for kept in (best_step, *step_of_split)}
        if _has_stalled(total_losses):
            break

    test = [predicted[-len(task.test) :] for predicted in predictions_at[best_step]]
    inner = []
    for split, rows in enumerate(validation_rows):
        inner.append(predictions_at[step_of_split[split]][split][: len(rows)])
    return Prediction(np.mean(test, axis=0), task.in_training_order(inner))


def boosting(batch: Batch) -> list[Prediction]:
    if batch.uses_published_settings:
        # The library is slow to import, and the tuned learner does without it.
        from dmlsweep.learners.trees.xgb import xgboost

        return xgboost(batch)
    screened = tree_columns(batch)
    return parallel_map(lambda task: _fit_tuned(batch, task, screened[task]), batch.tasks)
