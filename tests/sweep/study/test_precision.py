"""A scenario gets as many replications as its target Monte Carlo SEs call for."""

import math

import numpy as np
import pyarrow as pa
import pytest

from dmlsweep.core.key import KEY_COLUMNS
from dmlsweep.sweep.study.precision import CellSample, required_count
from dmlsweep.sweep.study.schema import Precision


def table(estimates, half_width=2.0, status="ok", **columns):
    count = len(estimates)
    return pa.table(
        {
            **{name: [None] * count for name in KEY_COLUMNS},
            **{name: [None] * count for name in ("gap_lower", "gap_upper")},
            "replication": np.arange(count),
            "theta": np.zeros(count),
            "estimate": estimates,
            "ci_lower": np.subtract(estimates, half_width),
            "ci_upper": np.add(estimates, half_width),
            "status": np.broadcast_to(status, count).tolist(),
            **columns,
        }
    )


def normal(seed, count=5000, sd=1.0):
    return sd * np.random.default_rng(seed).normal(size=count)


@pytest.mark.parametrize("seed", range(10))
def test_the_count_meets_the_target_whatever_else_is_stored(seed):
    draws = [normal(seed, sd=0.5), np.random.default_rng(seed).standard_t(5, 5000)]
    targets = Precision(bias=0.05, coverage=0.012)
    final = required_count([CellSample(table(each), 5000) for each in draws], targets)
    for each in (values[:final] for values in draws):
        covered = np.mean(np.abs(each) <= 2)
        assert each.std(ddof=1) / math.sqrt(final) <= 0.05
        assert math.sqrt(covered * (1 - covered) / final) <= 0.012
    # A t with 5 degrees of freedom needs 670 for either target.
    assert 450 < final < 2000

    # In rounds, from stores that hold different surpluses.
    count = 0
    rng = np.random.default_rng(seed)
    while count < final:
        stored = [table(each[: count + rng.integers(60)]) for each in draws]
        before = count
        count = required_count([CellSample(rows, 5000) for rows in stored], targets)
        assert before < count <= final


def test_the_first_count_is_enough_or_the_cap_ends_it():
    rows = table(normal(0))
    assert required_count([CellSample(rows, 5000)], Precision(bias=0.5)) == 100
    assert required_count([CellSample(rows, 777)], Precision(bias=0.001)) == 777
    assert required_count([CellSample(table([1e308, -1e308] * 200), 400)], Precision(bias=1)) == 400


def test_a_hundred_hits_are_not_taken_for_an_exact_coverage():
    rows = table(normal(0), half_width=math.inf)
    assert 280 <= required_count([CellSample(rows, 5000)], Precision(coverage=0.005)) < 5000


def test_the_middle_of_two_rays_is_a_miss():
    estimates = normal(0)
    rows = table(estimates, half_width=math.inf, gap_lower=estimates, gap_upper=np.full(5000, 9.0))
    assert required_count([CellSample(rows, 5000)], Precision(coverage=0.02)) >= 600


def test_each_estimand_counts_on_its_own():
    precise = table(normal(0, sd=0.1), estimand=["ate"] * 5000)
    rough = table(normal(1) + 50, estimand=["att"] * 5000)
    both = CellSample(pa.concat_tables([precise, rough]), 5000)
    targets = Precision(bias=0.05)
    assert (
        required_count([both], targets) == required_count([CellSample(rough, 5000)], targets) < 700
    )


def test_a_cell_without_estimates_holds_up_no_other():
    good = CellSample(table(normal(0)), 5000)
    targets = Precision(bias=0.05)
    failing = CellSample(table(np.zeros(10), status="failed"), 5000)
    infeasible = CellSample(table(np.zeros(5000), status="infeasible"), 5000)
    assert (
        required_count([good, failing, infeasible], targets)
        == required_count([good], targets)
        > 100
    )
    assert required_count([good, CellSample(table(normal(1, count=99)), 5000)], targets) == 100
