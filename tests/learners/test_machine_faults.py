"""A fault of the machine stops a fit or costs time, but never changes a number."""

import errno
import os
import subprocess
import sys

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


def wrapped():
    error = RuntimeError("could not fit")
    error.__cause__ = full_quota()
    return error


@pytest.mark.parametrize(
    ("learner", "raised"),
    [
        (Failing(full_quota), OSError),
        (Failing(MemoryError), MemoryError),
        (Failing(wrapped), OSError),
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


INNER = """from dmlsweep.core.kernels import kernel
@kernel
def step(value):
    return value + {}
"""
OUTER = """from dmlsweep.core.kernels import kernel
from dmlsweep.inner import step
@kernel
def twice(value):
    return step(step(value))
"""
# The two modules join the package, as only its own modules are watched for changes.
RUN = """import dmlsweep
dmlsweep.__path__.append("package")
{}
from dmlsweep.outer import twice
print(twice(1), len(twice.stats.cache_hits))
"""


@pytest.fixture
def package(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/inner.py").write_text(INNER.format(10))
    (tmp_path / "package/outer.py").write_text(OUTER)
    return tmp_path / "package"


def run(package, prelude="", **variables):
    """The kernel's answer, and whether it came from the cache."""
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
    command = [sys.executable, "-B", "-c", RUN.format(prelude)]
    done = subprocess.run(command, cwd=package.parent, env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return tuple(map(int, done.stdout.split()))


def test_a_damaged_or_stale_cache_is_replaced(package):
    assert run(package) == (21, 0)
    for path in package.glob("__pycache__/*"):
        content = bytearray(path.read_bytes())
        content[len(content) // 4] ^= 1
        path.write_bytes(content if "outer" in path.name else content[:100])
    assert run(package) == (21, 0)
    assert run(package) == (21, 1)
    (package / "inner.py").write_text(INNER.format(20))
    assert run(package) == (41, 0)


@pytest.mark.parametrize(
    ("statement", "constant"),
    [
        ("from dmlsweep.constants import STEP", "STEP"),
        ("from dmlsweep import errors, constants", "constants.STEP"),
        ("from dmlsweep import (\n    errors,\n    constants,\n)", "constants.STEP"),
        ("import dmlsweep.constants", "dmlsweep.constants.STEP"),
    ],
)
def test_a_changed_constant_of_a_plain_module_makes_the_cache_stale(package, statement, constant):
    (package / "inner.py").write_text(f"{statement}\n{INNER.format(constant)}")
    (package / "constants.py").write_text("STEP = 10")
    assert run(package) == (21, 0)
    (package / "constants.py").write_text("STEP = 20")
    assert run(package) == (41, 0)


def test_a_write_that_fails_leaves_nothing_behind(package):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run(package, limit) == (21, 0)
    assert not list(package.glob("__pycache__/*"))


def test_kernels_run_where_no_folder_can_be_written(package):
    # A file in each folder's place bars even root, which permissions would not.
    blocked = package / "__pycache__"
    blocked.touch()
    assert run(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == (21, 0)
