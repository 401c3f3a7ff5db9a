"""A fault of the machine stops a fit, and never changes its numbers."""

import errno
import os

import pytest
from numba.core.errors import TypingError
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.model_selection import GridSearchCV
from xgboost.core import XGBoostError

from dmlsweep.learners.stacking import run_library


class Failing(RegressorMixin, BaseEstimator):
    def __init__(self, make_error=None, setting=0):
        self.make_error, self.setting = make_error, setting

    def fit(self, x, y):
        raise self.make_error()

    def predict(self, x):
        raise NotImplementedError


def full_quota():
    return OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))


def wrapped_full_quota():
    error = RuntimeError("could not fit")
    error.__cause__ = full_quota()
    return error


@pytest.mark.parametrize(
    ("learner", "raised"),
    [
        (Failing(full_quota), OSError),
        (Failing(MemoryError), MemoryError),
        (Failing(wrapped_full_quota), OSError),
        (Failing(lambda: XGBoostError("std::bad_alloc")), MemoryError),
        (Failing(lambda: RuntimeError("can't start new thread")), MemoryError),
        (Failing(lambda: ExceptionGroup("fits", [KeyError(), MemoryError()])), MemoryError),
        (Failing(lambda: ImportError("no module named optuna")), ImportError),
        (Failing(lambda: TypingError("a kernel does not compile")), TypingError),
        (GridSearchCV(Failing(MemoryError), {"setting": [1]}), MemoryError),
        (GridSearchCV(Failing(full_quota), {"setting": [1]}), OSError),
    ],
)
def test_a_stack_raises_a_fault_of_the_machine(make_batch, sample, learner, raised):
    with pytest.raises(raised):
        run_library(make_batch(*sample(40, 3), 30, ["ols", learner, "zero"]))


def test_a_stack_goes_on_without_a_learner_that_fails_on_the_data(make_batch, sample):
    learner = Failing(lambda: ValueError("singular"))
    candidates = run_library(make_batch(*sample(40, 3), 30, [learner, "ols"]))
    assert list(candidates.predictions) == [1]
    assert candidates.failures == ["Failing: ValueError: singular"]
