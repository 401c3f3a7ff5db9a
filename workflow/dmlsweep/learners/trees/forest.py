"""Random forests (Breiman, 2001): the mean prediction of trees grown on bootstrap samples.

Each node is split on the best of a random subset of the columns, and a leaf predicts the weighted
mean of its rows' targets. A binary target is treated as a number, so its prediction is a
probability.

There are two learners. `random_forest` uses all columns, with Breiman's defaults. `forest` is the
super learner's, which under the tuned settings uses screened columns and larger leaves.
"""

from math import ceil, isqrt
from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import kernel
from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.screening import tree_columns
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.trees.binning import bin_columns
from dmlsweep.learners.trees.forest_tree import grow_and_predict
from dmlsweep.learners.trees.splitmix import random_below
from dmlsweep.learners.trees.workspace import TreeSettings, Workspace, allocate_workspace

# The defaults of R's randomForest: `ntree`, and `nodesize` for each kind of target.
_DEFAULT_TREES = 500
_CONTINUOUS_NODE_SIZE = 5
_BINARY_NODE_SIZE = 1

# On screened columns, trees × training rows is about this, which bounds the time of a fit.
_TREE_ROW_BUDGET = 300_000
# The number of trees stays within these limits: trees with large leaves vary little, so few do.
_MIN_SCREENED_TREES = 40
_MAX_SCREENED_TREES = 80


class Forest(NamedTuple):
    """A forest's settings. Sizes count a row once for each time that it is drawn."""

    columns: int
    # Breiman's `mtry`.
    columns_per_split: int
    trees: int
    # A node of this size or less is not split.
    node_size: int
    min_leaf_size: int = 1
    # The size of each bootstrap sample, as a share of the training rows.
    sample_fraction: float = 1.0

    def fit_predict(
        self,
        codes: np.ndarray,
        target: np.ndarray,
        weights: np.ndarray,
        seed: int,
        out_of_bag: bool = False,
    ) -> np.ndarray:
        """Grow the forest on the first n rows of `codes`, and predict the remaining rows.

        `codes` are from `bin_columns`; `target` and `weights` are (n,). Every training row is
        equally likely to be drawn, and each draw carries the row's weight. With `out_of_bag`, the
        result starts with the n training rows, each predicted by the trees that did not draw it.
        """
        settings = TreeSettings(
            self.columns, self.columns_per_split, float(self.node_size), float(self.min_leaf_size)
        )
        draws = max(1, round(self.sample_fraction * len(target)))
        work = allocate_workspace(codes, settings, seed)
        totals, tree_counts = _grow_trees(
            codes, target, weights, self.trees, draws, out_of_bag, settings, work
        )
        # A training row that every tree drew has no out-of-bag prediction.
        fallback = np.average(target, weights=weights)
        predictions = np.where(tree_counts > 0, totals / np.maximum(tree_counts, 1), fallback)
        return predictions if out_of_bag else predictions[len(target) :]


@kernel
def _grow_trees(
    codes: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    trees: int,
    draws: int,
    out_of_bag: bool,
    settings: TreeSettings,
    work: Workspace,
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `codes`, return the sum of the trees' predictions, and their number."""
    n = len(target)
    all_rows = codes.shape[1]
    flat_codes = codes.reshape(codes.size)
    totals = np.zeros(all_rows)
    tree_counts = np.zeros(all_rows)
    weighted_targets = np.empty(n)
    bag_rows = np.empty(n, np.int64)
    query_rows = np.empty(all_rows, np.int64)
    for _ in range(trees):
        bag_weights = np.zeros(n)
        for _ in range(draws):
            row = random_below(work.random_state, n)
            bag_weights[row] += weights[row]
        bag_count = 0
        query_count = 0
        for row in range(all_rows):
            if row < n and bag_weights[row] != 0:
                weighted_targets[row] = bag_weights[row] * target[row]
                bag_rows[bag_count] = row
                bag_count += 1
            elif row >= n or out_of_bag:
                query_rows[query_count] = row
                query_count += 1
                tree_counts[row] += 1
        grow_and_predict(
            flat_codes,
            bag_rows[:bag_count],
            weighted_targets,
            bag_weights,
            query_rows[:query_count],
            totals,
            settings,
            work,
        )
    return totals, tree_counts


def _columns_per_split(rule: str, p: int) -> int:
    return max(1, {"third": p // 3, "sqrt": isqrt(p), "all": p}[rule])


def _fit_on_all_columns(batch: Batch, continuous_rule: str) -> list[Prediction]:
    """By default a split draws √p columns for a binary target, and else by `continuous_rule`."""
    p = batch.controls.p
    trees = batch.options.get("trees") or _DEFAULT_TREES

    def fit(tasks: list[Task]) -> list[Prediction]:
        # These tasks have the same rows, so they share one binning.
        codes = bin_columns(batch.controls, tasks[0].train, tasks[0].test)
        predictions = []
        for task in tasks:
            default_rule = "sqrt" if task.binary else continuous_rule
            rule = batch.options.get("columns") or default_rule
            node_size = _BINARY_NODE_SIZE if task.binary else _CONTINUOUS_NODE_SIZE
            model = Forest(p, _columns_per_split(rule, p), trees, node_size)
            test = model.fit_predict(
                codes, task.target[task.train], task.effective_counts(task.train), task.seed
            )
            predictions.append(Prediction(test))
        return predictions

    return batch.by_training_set(fit)


def _screened_forest(batch: Batch, task: Task, columns: int) -> Forest:
    """Return the tuned settings. A leaf has at least √n / 6 of the n effective rows, and 3."""
    trees = np.clip(_TREE_ROW_BUDGET // len(task.train), _MIN_SCREENED_TREES, _MAX_SCREENED_TREES)
    effective_rows = round(task.effective_counts(task.train).sum())
    return Forest(
        columns,
        _columns_per_split(batch.options.get("columns") or "third", columns),
        trees=batch.options.get("trees") or int(trees),
        node_size=0,
        min_leaf_size=max(3, isqrt(effective_rows) // 6),
    )


def _fit_on_screened_columns(batch: Batch, task: Task, screened: list[np.ndarray]) -> Prediction:
    """`screened` holds the columns for each inner split, and last those for all training rows."""
    columns = screened[-1]
    model = _screened_forest(batch, task, len(columns))
    if task.wants_inner and len(columns) < batch.controls.p:
        return _fit_by_inner_split(batch, task, screened, model)
    codes = bin_columns(batch.controls, task.train, task.test, columns)
    predicted = model.fit_predict(
        codes,
        task.target[task.train],
        task.effective_counts(task.train),
        task.seed,
        task.wants_inner,
    )
    out_of_bag = predicted[: len(task.train)] if task.wants_inner else None
    return Prediction(predicted[-len(task.test) :], out_of_bag)


def _fit_by_inner_split(
    batch: Batch, task: Task, screened: list[np.ndarray], model: Forest
) -> Prediction:
    """Grow a small forest for each inner split, with twice the trees of `model` between them.

    Out-of-bag predictions would look too good to the stacking, as those rows helped to screen the
    columns. Each split's columns were screened without its validation rows.
    """
    model = model._replace(trees=ceil(2 * model.trees / len(task.splits)))
    inner = []
    test = []
    for index, (rows, validation) in enumerate(task.splits):
        codes = bin_columns(batch.controls, rows, np.r_[validation, task.test], screened[index])
        predicted = model.fit_predict(
            codes, task.target[rows], task.effective_counts(rows), task.seed + index
        )
        inner.append(predicted[: len(validation)])
        test.append(predicted[len(validation) :])
    return Prediction(np.mean(test, axis=0), task.in_training_order(inner))


def random_forest(batch: Batch) -> list[Prediction]:
    return _fit_on_all_columns(batch, continuous_rule="third")


def forest(batch: Batch) -> list[Prediction]:
    if batch.uses_published_settings:
        return _fit_on_all_columns(batch, continuous_rule="sqrt")
    screened = tree_columns(batch)
    return parallel_map(
        lambda task: _fit_on_screened_columns(batch, task, screened[task]), batch.tasks
    )
