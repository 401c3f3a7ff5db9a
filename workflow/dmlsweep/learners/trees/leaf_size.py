"""The smallest leaf of a tuned boosted tree, whether our kernel or xgboost grows it."""

from dmlsweep.learners.task import Task
from dmlsweep.learners.weights import variance

# The published `min_child_weight`.
_LEAF_ROWS = 10
# In a small sample the minimum shrinks, so that there is room for this many leaves.
_ROOM_FOR_LEAVES = 12


def min_leaf_hessian(task: Task) -> float:
    """Return the smallest sum of the loss's second derivatives that a leaf may have.

    This is xgboost's `min_child_weight`. Under squared error each row adds 1 to the sum. Under the
    logistic loss it adds π(1 − π), for its fitted probability π, which starts as the variance of
    the target.
    """
    rows = min(_LEAF_ROWS, task.effective_counts(task.train).sum() / _ROOM_FOR_LEAVES)
    if task.binary:
        return rows * variance(task.target[task.train], task.weights_on(task.train))
    return rows
