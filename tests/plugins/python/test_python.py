import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmlsweep
from dmlsweep import InputError, plugins
from dmlsweep.core.files import file_hash

RANDOM_ON_IMPORT = {
    "draws": ("B = np.random.normal() + random.random()", "B + np.random.normal()"),
    "seeds": ("np.random.seed(42); random.seed(1)", "np.random.normal() + random.random()"),
    "entropy": ("B = np.random.default_rng().normal()", "B + np.random.default_rng().normal()"),
    "generator": ("R = np.random.default_rng(1)", "R.normal() + R.spawn(1)[0].normal()"),
    "nested": (
        "R = {'a': [np.random.RandomState(1), random.Random(2)]}",
        "R['a'][0].normal() + R['a'][1].gauss(0, 1)",
    ),
    "cached": (
        "import functools; np.random.seed(1); once = functools.cache(lambda: np.random.normal())",
        "once() + np.random.normal()",
    ),
}


@pytest.mark.parametrize("lazily", [False, True])
@pytest.mark.parametrize("kind", RANDOM_ON_IMPORT)
def test_randomness_on_import_does_not_tie_numbers_to_shards(jobs, kind, lazily):
    top, value = RANDOM_ON_IMPORT[kind]
    jobs.write("helper.py", f"{top}\ndef value():\n    return {value}\n")
    body = "def fit(data, rng):\n    import helper\n    return Estimate(helper.value())\n"
    jobs.write("mine.py", body if lazily else f"import helper\n{body}")
    together = jobs.shard("mine.py:fit", range(4))
    assert plugins.dependencies().random_on_import
    assert together == jobs.shard("mine.py:fit", [0]) + jobs.shard("mine.py:fit", [1, 2, 3])
    assert len(set(together)) == 4


def test_a_kept_array_is_dropped_if_it_was_drawn_and_stays_if_it_was_not(jobs):
    text = """
        kept = None
        def fit(data, rng, drawn):
            global kept
            if made := kept is None:
                kept = rng.normal(size=3) if drawn else np.ones(3)
            return Estimate(kept.sum() * made)
        """
    jobs.write("mine.py", text)
    apart = [jobs.shard("mine.py:fit", [index], drawn=True)[0] for index in range(7)]
    assert jobs.shard("mine.py:fit", range(7), drawn=True) == apart
    assert jobs.shard("mine.py:fit", range(7), drawn=False) == [3, 3, 0, 0, 0, 0, 0]


def test_an_import_without_draws_leaves_the_seeded_generators_alone(jobs):
    body = "def fit(data, rng):\n    return Estimate(np.random.normal())\n"
    jobs.write("mine.py", "from scipy.stats import norm\nfrom random import gauss\n" + body)
    expected = np.random.RandomState(np.array([3, 1], np.uint32)).normal()
    assert jobs.shard("mine.py:fit", [3]) == [expected]
    assert not plugins.dependencies().random_on_import


def test_a_library_that_draws_as_it_loads_shifts_no_number(jobs, monkeypatch):
    jobs.write("far/drawing_library.py", "STYLE = random.random()\n")
    monkeypatch.syspath_prepend("far")
    body = "    import drawing_library\n    return Estimate(random.random())\n"
    jobs.write("mine.py", "def fit(data, rng):\n" + body)
    first, again = jobs.shard("mine.py:fit", [1, 1])
    assert first == again
    assert not plugins.dependencies().random_on_import


def test_changes_in_place_do_not_reach_the_next_replication(jobs):
    jobs.write(
        "mine.py",
        """
        X = np.arange(40.0).reshape(20, 2) ** 0.5
        def make(rng):
            return Data(*rng.normal(size=(2, 20)), X, theta=0)
        def fit(data, rng, steps):
            data.x[:] *= steps.pop()
            return Estimate(data.x[2, 0])
        """,
    )
    assert jobs.shard("mine.py:fit", range(3), "mine.py:make", steps=[2, 3]) == [6.0] * 3


def test_each_call_starts_where_the_import_ended_and_the_caller_stays(jobs, tmp_path):
    jobs.write("lib/deeper/size.txt", "")
    jobs.write(
        "lib/mine.py",
        """
        os.chdir(os.path.dirname(__file__))
        def fit(data, rng):
            os.chdir("deeper")
            return Estimate(len(os.listdir()))
        """,
    )
    assert jobs.shard("lib/mine.py:fit", range(3)) == [1] * 3
    assert Path.cwd() == tmp_path


def test_other_processes_can_call_its_functions_and_their_time_counts(jobs):
    jobs.write("helper.py", "B = np.random.normal()\nclass Box(float): ...\ndef b(): return B\n")
    jobs.write(
        "mine.py",
        """
        import multiprocessing, time, joblib, helper
        def work(k):
            while time.process_time() < 0.5: pass
            return helper.Box(k * helper.B)
        def fit(data, rng):
            values = joblib.Parallel(2)(joblib.delayed(work)(k) for k in (1, 2))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                values += [pool.apply(helper.b), *pool.map(work, [4])]
            assert isinstance(values[0], helper.Box)
            return Estimate(sum(values) / helper.B)
        """,
    )
    code = """
import dmlsweep, dmlsweep.plugins as plugins
print(dmlsweep.estimate(dmlsweep.simulate("alanazi2022"), "mine.py:fit").estimate)
print(plugins.child_seconds())
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    estimate, seconds = map(float, printed.split())
    assert estimate == pytest.approx(8)
    assert seconds > 0.9


def test_inputs_and_versions_are_observed_but_outputs_and_libraries_are_not(jobs, monkeypatch):
    jobs.write("far/elsewhere_module.py", "__version__ = '0.3'\n")
    monkeypatch.syspath_prepend("far")
    np.save("a.npy", [1.0])
    pd.DataFrame({"v": [2]}).to_csv("b.csv")
    pd.DataFrame({"v": [4]}).to_parquet("c.parquet")
    jobs.write(
        "mine.py",
        """
        import inspect, pandas, yaml, elsewhere_module
        A = np.load("a.npy")
        def fit(data, rng):
            np.savetxt("own.txt", [0]), np.loadtxt("own.txt"), inspect.getsource(fit)
            os.system("echo 0 > scratch.txt"), np.loadtxt("scratch.txt")
            open(pandas.__file__).close(), open(os.devnull).close()
            tables = pandas.read_csv("b.csv"), pandas.read_parquet("c.parquet")
            return Estimate(A[0] + sum(table.v[0] for table in tables))
        """,
    )
    assert jobs.shard("mine.py:fit", range(2)) == [7, 7]
    Path("unrelated.txt").write_text("")
    Path("unrelated.txt").read_text()
    dependencies = plugins.dependencies()
    names = ["a.npy", "b.csv", "c.parquet", "far/elsewhere_module.py"]
    assert dependencies.files == {name: file_hash(name) for name in names}
    assert dependencies.versions.pop("elsewhere_module") == "0.3"
    assert dependencies.versions.items() >= {(n, version(n)) for n in ("pandas", "numpy", "PyYAML")}
    assert plugins.current_versions([*dependencies.versions, "absent"]) == dependencies.versions | {
        "absent": None
    }

    Path("b.csv").write_text("v\n12\n")
    # A file that is as new as the call counts as the call's own.
    time.sleep(0.05)
    assert jobs.replicate("mine.py:fit", 2)[0].estimate == 17
    assert (
        plugins.dependencies().files["b.csv"] == file_hash("b.csv") != dependencies.files["b.csv"]
    )


def test_a_database_is_an_input_unless_the_plugin_changes_it(jobs):
    for name in ("in.db", "log.db"):
        with closing(sqlite3.connect(name)) as database:
            database.execute("create table t (v)")
    jobs.write(
        "mine.py",
        """
        import sqlite3
        def fit(data, rng):
            for name, query in (("in.db", "select * from t"), ("log.db", "insert into t select 1")):
                database = sqlite3.connect(name, isolation_level=None)
                database.execute(query), database.close()
            return Estimate(0)
        """,
    )
    jobs.shard("mine.py:fit", range(2))
    assert list(plugins.dependencies().files) == ["in.db"]


def test_docstrings_can_be_left_out_of_a_revision(jobs):
    def revisions(text):
        Path("mine.py").write_text(text)
        return [plugins.revision(plugins.snapshot(Path("mine.py")), each) for each in (True, False)]

    plain = revisions("def f(): return 1")
    documented = revisions('"A."\ndef f(): "B."; return 1')
    assert plain[0] == plain[1] == documented[1] != documented[0]
    assert revisions('"A."\nprint(__doc__)')[1] != revisions('"B."\nprint(__doc__)')[1]


def test_several_estimates_with_the_level_and_each_calls_warnings(jobs, data):
    jobs.write(
        "mine.py",
        """
        def fit(data, rng, level):
            warnings.warn("did not converge")
            return [Estimate(1, ci=(0, level), estimand="ate"), Estimate(2, extras={"steps": 7})]
        """,
    )
    for _ in range(2):
        first = dmlsweep.estimate(data, "mine.py:fit", level=0.8)
        (second,) = first.others
        assert (first.se, first.ci, first.warnings) == (None, (0, 0.8), ("did not converge",))
        assert (second.ci, second.estimand, second.extras) == (None, "theta", {"steps": 7})
    assert plugins.method("mine.py:fit", {}).takes_level
    assert dmlsweep.estimate(data, "mine.py:fit", level=0.5).ci == (0, 0.5)


def test_a_plugin_with_an_interval_but_no_level_gets_a_warning(jobs, data):
    jobs.write("mine.py", "def fit(data, rng):\n    return Estimate(1, ci=(0, 2))\n")
    assert not dmlsweep.estimate(data, "mine.py:fit").warnings
    assert "may not be at 0.8" in dmlsweep.estimate(data, "mine.py:fit", level=0.8).warnings[0]


def test_a_wrapper_keeps_all_estimates_of_the_method_that_it_calls(jobs):
    body = "    return dmlsweep.estimate(data, 'naive-ols', estimand=['ate', 'att'])\n"
    jobs.write("mine.py", "import dmlsweep\ndef fit(data, rng):\n" + body)
    data = dmlsweep.simulate("heterogeneous", n=200, weighted=True, seed=0)
    (att,) = dmlsweep.estimate(data, "mine.py:fit").others
    assert att.estimate == dmlsweep.estimate(data, "naive-ols", estimand="att").estimate


def test_a_field_that_a_plugin_never_reads_becomes_dummies_or_is_refused(jobs, data):
    jobs.write("mine.py", "def fit(data, rng):\n    return Estimate(data.p)  # absorb\n")
    jobs.write("aware.py", "def fit(data, rng):\n    return Estimate(data.p + data.absorb.ndim)\n")
    panel = replace(data, absorb=np.arange(30) % 5)
    assert dmlsweep.estimate(panel, "mine.py:fit").estimate == 3 + 5
    assert dmlsweep.estimate(panel, "aware.py:fit").estimate == 3 + 2
    with pytest.raises(InputError, match="does not support sample weights"):
        dmlsweep.estimate(replace(data, sample_weight=np.arange(1, 31)), "mine.py:fit")
