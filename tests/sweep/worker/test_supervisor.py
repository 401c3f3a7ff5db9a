"""A crash, a hang or a fault of the machine costs one replication at most."""

import json
import os
import signal

import pytest
from sweep_project import has_ended, wait_for

from dmlsweep.cli import main
from dmlsweep.errors import InputError
from dmlsweep.sweep.study.plan import Plan
from dmlsweep.sweep.worker import progress

# The replication that is disturbed.
THIRD = 2


def disturbed(project, statement, preamble=""):
    """Use an estimator that runs `statement` in one replication, while a file `trouble` exists.

    Returns the numbers of an undisturbed run.
    """
    text = f"""
        {preamble}
        def fit(data, rng):
            draw = rng.random()
            if os.path.exists("trouble") and str(draw) == os.environ["DISTURBED"]:
                {statement}
            return Estimate(draw, 1.0)
    """
    project.use_estimator(text)
    numbers = project.undisturbed()
    os.environ["DISTURBED"] = str(list(numbers.values())[THIRD][0])
    project.write("trouble", "")
    return numbers


@pytest.fixture(autouse=True)
def restored_environment(monkeypatch):
    monkeypatch.setenv("DISTURBED", "")


def only_failure(project, undisturbed):
    """The error of the disturbed replication. The others must have their usual numbers."""
    expected = {key: (None, None) if key[3] == THIRD else pair for key, pair in undisturbed.items()}
    assert project.numbers() == expected
    assert project.rows()[THIRD]["status"] == "failed"
    return project.rows()[THIRD]["error"]


def recovers(project, undisturbed):
    (project.folder / "trouble").unlink()
    project.run_here()
    return project.numbers() == undisturbed


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("ctypes.string_at(0)", ["SIGSEGV", 'mine.py", line 9 in fit']),
        ("os.abort()", ["SIGABRT", 'mine.py", line 9 in fit']),
        ("os._exit(0)", ["exited with status 0"]),
    ],
)
def test_a_crash_is_a_failed_row_with_a_trace(project, capsys, statement, words):
    undisturbed = disturbed(project, statement)
    project.run_here()
    error = only_failure(project, undisturbed)
    assert [word for word in words if word not in error] == []
    assert f"replication {THIRD} failed. {error}" in capsys.readouterr().out
    assert not Plan(project.study()).jobs


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("open('absent.csv')", "FileNotFoundError"),
        ("np.loadtxt('absent.csv')", "FileNotFoundError"),
        ("raise type('Panic', (BaseException,), {})('in Rust')", "Panic: in Rust"),
        ("raise TimeoutError('my alarm')", "my alarm"),
        ("return Estimate(1 + 2j, 1.0)", "the estimate is (1+2j)"),
        ("return Estimate(np.complex128(1), 1.0)", "the estimate is (1+0j)"),
        ("return Estimate(10**400, 1.0)", "OverflowError"),
        (
            "return Estimate(1, 1, weights={'y': {'a': 1}}, best_counts={'y': {'a': 1e30}})",
            "counts",
        ),
    ],
)
def test_a_plugins_own_mistake_is_its_failure(project, statement, error):
    undisturbed = disturbed(project, statement)
    project.run_here()
    assert error in only_failure(project, undisturbed)


@pytest.mark.parametrize(
    ("statement", "ending"),
    [
        ("raise OSError(errno.EDQUOT, 'Disk quota exceeded')", OSError),
        ("raise RuntimeError('no fit') from OSError(errno.EIO, 'I/O')", OSError),
        ("np.empty(2**55)", MemoryError),
        ("os.kill(os.getpid(), signal.SIGKILL)", MemoryError),
        ("subprocess.run('kill -9 $$', shell=True, check=True)", MemoryError),
        ("os.kill(os.getpid(), signal.SIGTERM)", KeyboardInterrupt),
        ("os.kill(os.getppid(), signal.SIGTERM); signal.pause()", KeyboardInterrupt),
    ],
)
def test_a_fault_of_the_machine_ends_the_job_and_keeps_its_rows(project, statement, ending):
    undisturbed = disturbed(project, statement)
    with pytest.raises(ending):
        project.run_here()
    assert project.saved() == {pair[0] for pair in list(undisturbed.values())[:THIRD]}
    assert recovers(project, undisturbed)


def test_a_plugin_may_change_directory(project):
    undisturbed = disturbed(project, "os.chdir('calls')")
    project.run_here()
    assert project.numbers() == undisturbed
    assert not list((project.folder / "calls").iterdir())


def test_a_timeout_is_a_failed_row_until_the_limit_is_raised(project):
    hang = 'os.mkdir(f\'pid-{subprocess.Popen(["sleep", "600"]).pid}\'); signal.pause()'
    undisturbed = disturbed(project, hang)
    project.edit(timeout_seconds=1.5)
    project.run_here()
    error = only_failure(project, undisturbed)
    assert "timeout_seconds = 1.5" in error
    assert 'mine.py", line 9 in fit' in error
    (started,) = project.folder.glob("pid-*")
    wait_for(lambda: has_ended(int(started.name[4:])))
    for limit, again in [(1.5, 0), (1, 0), (None, 1), (100, 1)]:
        project.edit(timeout_seconds=limit)
        assert sum(job.replications for job in Plan(project.study()).jobs) == again
    assert recovers(project, undisturbed)


SELECTED = {"method": "selected-dsl", "learners": ["ols", "zero"]}


def test_a_pilot_goes_on_past_draws_that_fail(project):
    project.use_estimator("""
        def make(rng):
            assert rng.random() < 0.5
            return Data(*rng.normal(size=(2, 40)), rng.normal(size=(40, 2)), theta=0)
    """)
    project.edit(scenarios=["mine.py:make"], estimators=[SELECTED])
    project.run_here()
    assert set(project.column("status")) == {"ok", "failed"}


def test_a_pilot_that_hangs_is_stopped(project):
    project.use_estimator("def make(rng):\n    signal.pause()")
    project.edit(scenarios=["mine.py:make"], estimators=[SELECTED], timeout_seconds=0.05)
    with pytest.raises(InputError, match=r'(?s)time of 10 replications.*mine.py", line 5 in make'):
        project.run_here()


def test_imports_do_not_count_towards_the_timeout(project):
    project.use_estimator("time.sleep(2)\ndef fit(data, rng):\n    return Estimate(1, 1)")
    project.edit(timeout_seconds=1.2)
    project.run_here()
    assert set(project.column("status")) == {"ok"}


def test_an_overdue_replication_shows_in_the_log_and_in_status(project, monkeypatch, capsys):
    undisturbed = disturbed(project, "signal.pause()")
    monkeypatch.setattr(progress, "OVERDUE_SECONDS", 0.3)
    note, saved = progress.Overdue.note, []

    def look_and_cancel(self, running):
        note(self, running)
        saved.append(len(project.saved()))
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(progress.Overdue, "note", look_and_cancel)
    with pytest.raises(KeyboardInterrupt):
        project.run_here()
    assert saved[0] == THIRD
    assert f"replication {THIRD} is overdue" in capsys.readouterr().out
    main(["status"])
    assert f"replication {THIRD} is overdue" in capsys.readouterr().out
    monkeypatch.setattr(progress, "OVERDUE_SECONDS", 1000)
    assert recovers(project, undisturbed)
    assert not list(project.results.glob("cells/*/overdue/*"))


def test_seconds_include_child_processes(project):
    project.use_estimator("""
        BURN = "import time\\nwhile time.process_time() < 0.1: pass"

        def fit(data, rng):
            subprocess.run([sys.executable, "-c", BURN])
            return Estimate(1, 1)
    """)
    project.edit(replications=2)
    project.run_here()
    assert min(project.column("seconds")) > 0.08


def test_what_a_plugin_leaves_for_its_exit_is_done(project):
    project.use_estimator("""
        import atexit
        LOG = open("log", "w")
        atexit.register(LOG.write, "end")

        def fit(data, rng):
            LOG.write(".")
            return Estimate(1, 1)
    """)
    project.run_here()
    assert (project.folder / "log").read_text() == "." * 8 + "end"


def test_status_shows_learner_failures(project, capsys):
    project.write(
        "broken.py",
        """
        from sklearn.dummy import DummyRegressor
        learner = DummyRegressor(strategy="constant")
    """,
    )
    project.edit(estimators=[{"method": "dml-lasso", "learners": ["ols", "broken.py:learner"]}])
    project.edit(replications=2)
    project.run_here()
    # On a busy machine the run prints that a replication is overdue.
    capsys.readouterr()
    main(["status", "--json"])
    assert json.loads(capsys.readouterr().out)["total"]["learner_failures"] == 2
    main(["status"])
    assert "learner: TypeError: Constant target" in capsys.readouterr().out
