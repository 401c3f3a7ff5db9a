"""A stored row is what `fit` gives, whatever the estimator returns."""

import math

import numpy as np
import pytest
from scipy import stats

from dmlsweep import plugins
from dmlsweep.core.key import KEY_COLUMNS
from dmlsweep.core.parallel import using_threads
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.fit import fit
from dmlsweep.estimators.registry import METHODS, used_options
from dmlsweep.sweep.worker import replication
from dmlsweep.sweep.worker.replication import Stream

DESIGN = """
    import numpy as np
    from dmlsweep import Data

    def make(rng, n=60, clustered=False, instrumented=False, grouped=False):
        x, z = rng.normal(size=(n, 3)), rng.normal(size=n)
        d = x[:, 0] + z + rng.normal(size=n)
        return Data(
            0.5 * d + x[:, 0] + rng.normal(size=n), d, x, theta=0.5,
            truth={("theta", None, "a"): 0.25},
            outcome_terms=x[:, 0], treatment_terms=x[:, 0],
            clusters=np.arange(n) % 12 if clustered else None,
            instruments=z if instrumented else None,
            groups=np.resize(["a", "b"], n) if grouped else None,
        )
"""


def as_row(estimate):
    return (*estimate.key, estimate.estimate, estimate.se, *(estimate.ci or (None, None)))


def stored(project):
    names = (*KEY_COLUMNS, "estimate", "se", "ci_lower", "ci_upper")
    return [tuple(map(row.get, names)) for row in project.rows()]


def fitted(project, level=0.95):
    """What `fit` gives for the first replication of each cell."""
    for entry in project.study().entries:
        cell = entry.cell
        with using_threads(1):
            pilot_options = replication.pilot(cell) if cell.needs_pilot else {}
            data = replication.draw(cell, 0)
            rng = replication.start_stream(cell, Stream.FIT, 0)
            yield from fit(cell.estimator.after_pilot(pilot_options), data, rng, level)


@pytest.mark.parametrize("method", METHODS)
def test_a_row_is_what_fit_gives(project, method):
    project.write("design.py", DESIGN)
    scenario = {"design": "design.py:make", "clustered": [False, True]}
    quick = used_options(method, {"trees": 5, "folds": 2})
    project.edit(
        replications=1,
        level=0.9,
        scenarios=[{**scenario, "instrumented": method == "2sls"}],
        estimators=[{"method": method, **quick}],
    )
    expected = list(fitted(project, 0.9))
    project.run_here()
    assert stored(project) == list(map(as_row, expected))
    assert math.isfinite(expected[-1].degrees_of_freedom)


def test_each_group_gets_its_row_and_its_truth(project):
    project.write("design.py", DESIGN)
    scenario = {"design": "design.py:make", "grouped": True}
    project.edit(replications=1, scenarios=[scenario], estimators=["naive-ols"])
    project.run_here()
    assert stored(project) == list(map(as_row, fitted(project)))
    truths = dict(zip(project.column("group"), project.column("theta"), strict=True))
    assert truths == {None: 0.5, "a": 0.25, "b": None}
    assert "groups_equal_p" in project.described()["extras"]


@pytest.mark.parametrize("level", [0.95, 0.5])
def test_an_exact_t_interval_keeps_its_coverage(project, level):
    project.use_estimator("""
        def fit(data, rng):
            draws = rng.normal(0.5, size=10)
            return Estimate(draws.mean(), draws.std(ddof=1) / 10**0.5, degrees_of_freedom=9)
    """)
    project.edit(replications=1500, level=level, shard_size=1500)
    project.run_here()
    estimate, se, lower, upper = (
        np.array(project.column(name)) for name in ("estimate", "se", "ci_lower", "ci_upper")
    )
    assert np.array([lower, upper]) == pytest.approx(
        np.array(stats.t.interval(level, 9, estimate, se))
    )
    covered = np.mean((lower <= 0.5) & (upper >= 0.5))
    assert covered == pytest.approx(level, abs=3 * math.sqrt(level * (1 - level) / 1500))


def test_every_kind_of_estimate_is_kept(project):
    project.use_estimator("""
        def fit(data, rng):
            return [
                Estimate(1, estimand="bare", extras={"steps": 7, "none": np.nan, "f": np.inf}),
                Estimate(2, ci=(0, np.inf), estimand="ray", warnings=("weak", "wide")),
                Estimate(3, ci=(-np.inf, np.inf), gap=(4, 5), estimand="rays"),
                Estimate(1e308, 1e308, weights={"y": {"a": np.nan, "b": 1}}),
            ]
    """)
    project.edit(replications=1)
    project.run_here()
    inf = math.inf
    assert project.column("theta") == [None, None, None, 0.5]
    assert project.column("estimate") == [1, 2, 3, 1e308]
    assert project.column("ci_lower") == [None, 0, -inf, -inf]
    assert project.column("ci_upper") == [None, inf, inf, inf]
    assert project.column("gap_lower") == [None, None, 4, None]
    assert project.column("warnings") == [None, "weak; wide", None, None]
    assert project.described()["extras"] == ["steps", "none", "f"]
    assert [project.rows()[0][name] for name in ("steps", "none", "f")] == [7, None, inf]
    assert project.column("steps")[1:] == [None] * 3
    assert [row["weight"] for row in project.rows("weights")] == [None, 1]


def test_an_estimand_that_is_not_identified_leaves_the_others(project):
    project.use_estimator("""
        from dmlsweep.core.key import Key
        from dmlsweep.estimators.fit import NotIdentifiedError

        def fit(data, rng):
            raise NotIdentifiedError({Key(estimand="ate"): "no"}, [Estimate(1, 1, estimand="att")])
    """)
    project.edit(replications=1)
    project.run_here()
    outcomes = [(r["estimand"], r["status"], r["estimate"], r["error"]) for r in project.rows()]
    assert outcomes == [("att", "ok", 1, None), ("ate", "infeasible", None, "no")]
    assert not project.run_here().jobs


def test_a_replication_without_estimates_has_a_row_for_each_planned_one(project):
    entry = {"method": "naive-ols", "estimand": ["ate", "att"]}
    project.edit(replications=1, estimators=[entry])
    data = replication.draw(project.study().entries[0].cell, 0)
    with pytest.raises(InfeasibleError):
        fit(plugins.method("naive-ols", {"estimand": "ate"}), data, None)
    project.run_here()
    assert project.column("estimand") == ["ate", "att"]
    assert project.column("status") == ["infeasible"] * 2
    assert project.described()["cells"][0]["keys"] == [["none", "ate"], ["none", "att"]]


def test_a_new_level_recomputes_only_custom_intervals(project):
    project.use_estimator("""
        def fit(data, rng, level=None):
            return Estimate(rng.random(), ci=(-level, level))
    """)
    project.edit(estimators=[*project.values["estimators"], "probe.py:fit"])
    project.run_here()
    before = project.rows()
    project.edit(level=0.8)
    assert [job.replications for job in project.run_here().jobs] == [8]
    assert project.calls().total() == 8
    for row in project.rows():
        expected = 0.8 if row["se"] is None else row["estimate"] + stats.norm.ppf(0.9) * row["se"]
        assert row["ci_upper"] == pytest.approx(expected)
    project.edit(level=0.95)
    assert not any(job.replications for job in project.run_here().jobs)
    assert project.rows() == before
