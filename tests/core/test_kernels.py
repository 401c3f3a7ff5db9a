"""The kernel cache never runs damaged or stale code, and kernels run without it."""

import os
import subprocess
import sys

import pytest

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
