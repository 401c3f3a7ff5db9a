"""Random forests."""

from math import isqrt
from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import kernel
from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.screening import tree_columns
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.trees.binning import encode
from dmlsweep.learners.trees.column_search import draw_below
from dmlsweep.learners.trees.tree import grow
from dmlsweep.learners.trees.workspace import TreeLimits, Workspace, workspace


class Forest(NamedTuple):
    columns: int
    columns_per_split: int
    trees: int
    # A node with this many drawn rows or fewer is not split.
    node_size: int
    least_leaf: int = 1
    sample_fraction: float = 1.0

    def predict(
        self,
        codes: np.ndarray,
        target: np.ndarray,
        counts: np.ndarray,
        seed: int,
        out_of_bag: bool = False,
    ) -> np.ndarray:
        """Fit the first rows of `codes` to `target`. Predict the rest, and those too if asked.

        All rows are drawn equally often, and each draw weighs as much as its row `counts`.
        """
        shape = TreeLimits(
            self.columns, self.columns_per_split, float(self.node_size), float(self.least_leaf)
        )
        draws = max(1, round(self.sample_fraction * len(target)))
        totals, votes = np.zeros((2, codes.shape[1]))
        work = workspace(codes, shape, seed)
        _bag(
            codes.ravel(), target, counts, self.trees, draws, out_of_bag, totals, votes, shape, work
        )
        overall = np.average(target, weights=counts)
        predictions = np.where(votes > 0, totals / np.maximum(votes, 1), overall)
        return predictions if out_of_bag else predictions[len(target) :]


@kernel
def _bag(
    codes: np.ndarray,
    target: np.ndarray,
    counts: np.ndarray,
    trees: int,
    draws: int,
    out_of_bag: bool,
    totals: np.ndarray,
    votes: np.ndarray,
    shape: TreeLimits,
    work: Workspace,
) -> None:
    n = len(target)
    sums, rows, routed = np.empty(n), np.empty(n, np.int64), np.empty(len(totals), np.int64)
    for _ in range(trees):
        weights = np.zeros(n)
        for _ in range(draws):
            row = draw_below(work.random_state, n)
            weights[row] += counts[row]
        drawn = sent = 0
        for row in range(len(totals)):
            if row < n and weights[row]:
                sums[row], rows[drawn] = weights[row] * target[row], row
                drawn += 1
            elif row >= n or out_of_bag:
                routed[sent] = row
                votes[row] += 1
                sent += 1
        grow(codes, rows[:drawn], sums, weights, routed[:sent], totals, shape, work)


def columns_per_split(rule: str, p: int) -> int:
    return max(1, {"third": p // 3, "sqrt": isqrt(p), "all": p}[rule])


def _unscreened(batch: Batch, continuous_rule: str) -> list[Prediction]:
    p, trees = batch.controls.p, batch.options.get("trees") or 500

    def fit(tasks: list[Task]) -> list[Prediction]:
        codes, found = encode(batch.controls, tasks[0].train, tasks[0].test), []
        for task in tasks:
            rule = batch.options.get("columns") or ("sqrt" if task.binary else continuous_rule)
            grown = Forest(p, columns_per_split(rule, p), trees, 1 if task.binary else 5)
            target, counts = task.target[task.train], task.counts(task.train)
            found.append(Prediction(grown.predict(codes, target, counts, task.seed)))
        return found

    return batch.by_training_set(fit)


def random_forest(batch: Batch) -> list[Prediction]:
    """Breiman's forest on all columns, with his defaults."""
    return _unscreened(batch, "third")


def forest(batch: Batch) -> list[Prediction]:
    """The super learner's forest. Tuned, it sees screened columns and grows larger leaves."""
    if batch.published:
        return _unscreened(batch, "sqrt")
    screened = tree_columns(batch)

    def fit(task: Task) -> Prediction:
        n, counts, chosen = len(task.train), task.counts(task.train), screened[task]
        width = len(chosen[-1])
        per_split = columns_per_split(batch.options.get("columns") or "third", width)
        trees = batch.options.get("trees") or int(np.clip(300_000 // n, 40, 80))
        grown = Forest(
            width, per_split, trees, 0, least_leaf=max(3, isqrt(round(counts.sum())) // 6)
        )
        if not task.wants_inner or width == batch.controls.p:
            codes = encode(batch.controls, task.train, task.test, chosen[-1])
            fitted = grown.predict(
                codes, task.target[task.train], counts, task.seed, task.wants_inner
            )
            return Prediction(fitted[-len(task.test) :], fitted[:n] if task.wants_inner else None)
        # Out-of-bag rows would have had a say in the screening, so each split gets its own share
        # of the trees, on columns screened without its validation rows.
        grown = grown._replace(trees=-(-2 * trees // len(task.splits)))
        inner, test = [], []
        for index, (rows, validation) in enumerate(task.splits):
            codes = encode(batch.controls, rows, np.r_[validation, task.test], chosen[index])
            fitted = grown.predict(codes, task.target[rows], task.counts(rows), task.seed + index)
            inner.append(fitted[: len(validation)])
            test.append(fitted[len(validation) :])
        return Prediction(np.mean(test, axis=0), task.in_training_order(inner))

    return parallel_map(fit, batch.tasks)
