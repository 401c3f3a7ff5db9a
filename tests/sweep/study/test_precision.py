import math

import numpy as np
import pyarrow as pa
import pytest

from dmlsweep.sweep.study.precision import CellSample, climb
from dmlsweep.sweep.study.schema import Precision


def table(estimates, reach=2.0, status="ok", **columns):
    count = len(estimates)
    return pa.table(
        {
            **{name: [None] * count for name in ("score", "estimand", "arm", "group")},
            **{name: [None] * count for name in ("gap_lower", "gap_upper")},
            "replication": np.arange(count),
            "theta": np.zeros(count),
            "estimate": estimates,
            "ci_lower": np.subtract(estimates, reach),
            "ci_upper": np.add(estimates, reach),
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
    final = climb([CellSample(table(each), 5000) for each in draws], targets)
    for each in (values[:final] for values in draws):
        covered = np.mean(np.abs(each) <= 2)
        assert each.std(ddof=1) / math.sqrt(final) <= 0.05
        assert math.sqrt(covered * (1 - covered) / final) <= 0.012
    # A t with 5 degrees of freedom needs 670 for either target.
    assert 450 < final < 2000

    # In rounds, from stores that hold different surpluses.
    count, extra = 0, np.random.default_rng(seed)
    while count < final:
        held = [table(each[: count + extra.integers(60)]) for each in draws]
        count, before = climb([CellSample(rows, 5000) for rows in held], targets), count
        assert before < count <= final


def test_the_first_count_is_enough_or_the_cap_ends_it():
    rows = table(normal(0))
    assert climb([CellSample(rows, 5000)], Precision(bias=0.5)) == 100
    assert climb([CellSample(rows, 777)], Precision(bias=0.001)) == 777
    assert climb([CellSample(table([1e308, -1e308] * 200), 400)], Precision(bias=1)) == 400


def test_a_hundred_hits_are_not_taken_for_an_exact_coverage():
    rows = table(normal(0), reach=math.inf)
    assert 280 <= climb([CellSample(rows, 5000)], Precision(coverage=0.005)) < 5000


def test_the_middle_of_two_rays_is_a_miss():
    estimates = normal(0)
    rows = table(estimates, reach=math.inf, gap_lower=estimates, gap_upper=np.full(5000, 9.0))
    assert climb([CellSample(rows, 5000)], Precision(coverage=0.02)) >= 600


def test_each_estimand_counts_on_its_own():
    precise = table(normal(0, sd=0.1), estimand=["ate"] * 5000)
    rough = table(normal(1) + 50, estimand=["att"] * 5000)
    both = CellSample(pa.concat_tables([precise, rough]), 5000)
    targets = Precision(bias=0.05)
    assert climb([both], targets) == climb([CellSample(rough, 5000)], targets) < 700


def test_a_cell_without_estimates_holds_up_no_other():
    good, targets = CellSample(table(normal(0)), 5000), Precision(bias=0.05)
    failing = CellSample(table(np.zeros(10), status="failed"), 5000)
    infeasible = CellSample(table(np.zeros(5000), status="infeasible"), 5000)
    assert climb([good, failing, infeasible], targets) == climb([good], targets) > 100
    assert climb([good, CellSample(table(normal(1, count=99)), 5000)], targets) == 100
