"""The same table in other units, order or coding must give the same answer."""

import numpy as np
import pytest

import dmlsweep
from dmlsweep import Data

METHODS = {
    "naive-ols": {},
    "double-selection": {},
    "dml-lasso": {},
    "dml-rf": {"trees": 30},
    "dsl": {"trees": 30},
    "selected-dsl": {"trees": 30},
    "dsl-plus": {},
}


def other_control_units(frame, rng):
    for name in ("age", "savings", "score"):
        scale = rng.choice([-1, 1]) * 10 ** rng.uniform(-6, 6)
        frame[name] = scale * (frame[name] + rng.uniform(-1e5, 1e5))
    return frame, {}, 1


def other_outcome_units(frame, rng):
    scale = -(10 ** rng.uniform(-6, 6))
    return frame.assign(wage=scale * (frame.wage + rng.uniform(1e5, 1e6))), {}, scale


def other_column_order(frame, rng):
    return frame[rng.permutation(frame.columns)], {}, 1


def other_level_names(frame, rng):
    return frame.replace({"North": "b", "Süd": "a", "East side": "c"}), {}, 1


def other_treatment_coding(frame, rng):
    if frame.trained.nunique() > 2:
        scale = -(10 ** rng.uniform(-6, 6))
        return frame.assign(trained=scale * (frame.trained + 1e4)), {}, 1 / scale
    return frame.assign(trained=np.where(frame.trained == "yes", 7, 2)), {"treated": 2}, -1


CHANGES = (
    other_control_units,
    other_outcome_units,
    other_column_order,
    other_level_names,
    other_treatment_coding,
)


def assert_invariant(frame, method, seed, **coding):
    def fit(table, **more):
        data = Data.from_frame(table, "wage", "trained", **coding, **more)
        return dmlsweep.estimate(data, method, seed=seed, **METHODS[method])

    expected = fit(frame)
    for change in CHANGES:
        table, more, factor = change(frame.copy(), np.random.default_rng(seed))
        found = fit(table, **more)
        tolerance = 1e-3 * expected.se
        assert found.estimate / factor == pytest.approx(expected.estimate, abs=tolerance), change
        assert found.se / abs(factor) == pytest.approx(expected.se, abs=tolerance), change


@pytest.mark.parametrize("treatment", ["binary", "continuous"])
@pytest.mark.parametrize(("seed", "method"), list(enumerate(METHODS)))
def test_units_offsets_order_and_coding(make_frame, method, treatment, seed):
    frame = make_frame(seed)
    if treatment == "continuous":
        frame["trained"] = (frame.trained == "yes") + np.random.default_rng(99).normal(size=120)
    assert_invariant(frame, method, seed)


@pytest.mark.parametrize("seed", range(2))
def test_imputation_is_invariant_too(make_frame, seed):
    frame = make_frame(seed)
    for name, start in (("score", 0), ("région", 3), ("age", 5)):
        frame[name] = frame[name].mask(frame.index % 8 == start)
    assert_invariant(frame, "naive-ols", seed, missing="impute", imputations=2)


def test_collinear_controls_do_not_change_ols(frame):
    more = frame.assign(months=12 * frame.age, sum=frame.age + frame.score, again=frame["région"])
    plain, padded = (
        dmlsweep.estimate(Data.from_frame(table, "wage", "trained"), "naive-ols")
        for table in (frame, more)
    )
    assert (padded.estimate, padded.se) == pytest.approx((plain.estimate, plain.se))
