"""Stored results are keyed by revision numbers, so numbers may not change without one.

After raising a revision or adding a case, record the numbers by running this file as a script.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import numpy as np
import pandas as pd
import pytest

import dmlsweep
from dmlsweep import designs, plugins
from dmlsweep.core.estimands import ESTIMANDS
from dmlsweep.designs import coded_table, stress
from dmlsweep.estimators import registry as estimators
from dmlsweep.learners import registry as learners
from dmlsweep.sweep.cell import code_revisions

RECORD = Path(__file__).with_name("golden.json")


@dataclass(frozen=True)
class Case:
    design: str
    parameters: dict
    method: str
    options: dict = field(default_factory=dict)
    # From the design's data to the fields that the case replaces.
    changes: Callable = lambda data: {}


def with_missing_values(data):
    """Gaps in a continuous confounder and in a dummy."""
    x = np.column_stack([data.x, data.x[:, 1] > 0])
    x[::5, 0] = x[1::7, -1] = np.nan
    return {"x": x, "names": None, "imputations": 3}


def with_a_second_instrument(data):
    return {"instruments": np.column_stack([data.instruments, data.instruments**3])}


NARROW = {"n": 120, "p": 40}
WIDE_BINARY = {"n": 120, "p": 150, "treatment": "binary"}
NARROW_BINARY = WIDE_BINARY | {"p": 5}
# One of each family: least squares, cross-fitting, and the searches.
FAMILIES = ("naive-ols", "dml-lasso", "dsl-plus")

CASES = {
    method: Case("alanazi2022", NARROW, method)
    for method in estimators.METHODS
    if method not in ("dml-rf-tuned", "2sls")
}
CASES["dml-rf-tuned"] = Case(
    "alanazi2022", {"n": 60, "p": 5}, "dml-rf-tuned", {"trees": 10, "folds": 2}
)
for learner in learners.LEARNERS:
    if learner not in ("tuned-forest", "xgboost"):
        CASES[f"learner {learner}"] = Case(
            "alanazi2022", NARROW_BINARY, "dml-lasso", {"learners": [learner], "folds": 2}
        )
for method in ("dsl", "dsl-plus", "dml-rf", "dml-lasso", "double-selection"):
    CASES[f"{method}, wide and binary"] = Case("alanazi2022", WIDE_BINARY, method)
for method in ("lasso", "post-lasso", "indirect-post-lasso", "double-selection", "dml-rlasso"):
    CASES[f"{method}, selecting"] = Case("belloni2011", {"n": 400}, method)
for kind in get_args(stress.Kind):
    CASES[f"stress, {kind}"] = Case("stress", {"kind": kind}, "oracle-ols")
for truth in ("lasso", "boosting"):
    CASES[f"calibrated, {truth}"] = Case("calibrated", {"truth": truth, "theta": 1}, "naive-ols")
CASES |= {
    "forest by blocks": Case("alanazi2022", {"n": 60, "p": 700}, "dml-rf", {"trees": 50}),
    "published learners": Case(
        "alanazi2022",
        WIDE_BINARY,
        "dsl",
        {"settings": "published", "learners": ["lasso", "knn", "forest"], "trees": 50},
    ),
    "x-dependent penalty": Case("belloni2011", {}, "post-lasso", {"penalty": "x-dependent"}),
    "cv penalty": Case("belloni2011", {}, "post-lasso", {"penalty": "cv"}),
    "expand": Case("raina2024", {"confounders": 9, "unobserved": 2}, "lasso", {"expand": "both"}),
    "errors": Case("raina2024", {"noise_distribution": "lognormal"}, "oracle-ols"),
    "search on thresholds": Case("stress", {"kind": "thresholds", "n": 300}, "dsl-plus"),
    "search on dense": Case("stress", {"kind": "dense", "n": 300}, "dsl-plus"),
    "screened averages": Case(
        "alanazi2022", WIDE_BINARY | {"p": 250}, "dsl-plus", {"estimand": "ate"}
    ),
    "files": Case("files", {}, "naive-ols"),
    "kang2007": Case("kang2007", {"n": 200}, "naive-ols", {"estimand": ["theta", "ate"]}),
    "heterogeneous": Case(
        "heterogeneous",
        {"n": 300, "cluster_size": 5, "groups": 2, "weighted": True},
        "naive-ols",
        {"estimand": ["theta", "ate", "att"]},
    ),
}

ROWS = np.arange(NARROW_BINARY["n"])
FEATURES = {
    "clusters": (lambda data: {"clusters": ROWS // 6}, "theta"),
    "averages": (lambda data: {}, ["ate", "sample-att"]),
    "panel": (
        lambda data: {"clusters": ROWS // 6, "absorb": np.c_[ROWS // 12, ROWS % 3]},
        ["theta", "att"],
    ),
    "weights and groups": (
        lambda data: {"sample_weight": 1 + ROWS % 3, "groups": ROWS % 2},
        ["theta", "att"],
    ),
    "imputation": (with_missing_values, "theta"),
    "imputation in clusters": (
        lambda data: with_missing_values(data) | {"clusters": ROWS // 6},
        "theta",
    ),
}
for method in FAMILIES:
    for feature, (changes, estimand) in FEATURES.items():
        CASES[f"{method}: {feature}"] = Case(
            "alanazi2022", NARROW_BINARY, method, {"estimand": estimand}, changes
        )
    CASES[f"{method}: arms"] = Case(
        "heterogeneous", {"n": 300, "arms": 3}, method, {"estimand": ["theta", "ate"]}
    )
for method in ("2sls", *FAMILIES[1:]):
    CASES |= {
        f"{method}: instrument": Case("instrumented", {"n": 300}, method),
        f"{method}: weak instrument": Case("instrumented", {"n": 300, "strength": 0.2}, method),
        f"{method}: two instruments": Case(
            "instrumented", {"n": 300}, method, changes=with_a_second_instrument
        ),
        f"{method}: late": Case(
            "instrumented", {"n": 300, "treatment": "binary"}, method, {"estimand": "late"}
        ),
    }


def written_inputs(design, folder):
    """The parameters that name files, for the designs that read them."""
    if design not in ("calibrated", "files"):
        return {}
    data = dmlsweep.simulate("raina2024", seed=1)
    if design == "calibrated":
        (folder / "table.npz").write_bytes(coded_table.encode(data))
        return {"table": str(folder / "table.npz")}
    table = pd.DataFrame(data.x).add_prefix("x").assign(y=data.y, d=data.d, theta=data.theta)
    table.to_csv(folder / "run1.csv", index=False)
    return {"data": str(folder)}


def outcome(name):
    case = CASES[name]
    with TemporaryDirectory() as folder:
        parameters = case.parameters | written_inputs(case.design, Path(folder))
        data = dmlsweep.simulate(case.design, seed=5, **parameters)
        design = plugins.design(case.design, parameters)
    data = replace(data, **case.changes(data))
    fit = dmlsweep.estimate(data, case.method, **case.options)
    if "selecting" in name and case.method != "dml-rlasso":
        assert any(fit.selected.values())
    fits = (fit, *fit.others)
    numbers = [value for each in fits for value in (each.estimate, each.se)]
    if data.clusters is not None or data.instruments is not None or data.imputations:
        numbers += fit.ci
    truths = [data.true_effect(each.estimand, each.arm, each.group) for each in fits]
    return {
        "revisions": code_revisions(design, plugins.method(case.method, case.options)),
        "estimands": sorted({each.estimand for each in fits}),
        "numbers": [round(value, 6) for value in numbers],
        "truths": [round(value, 6) for value in truths if value is not None],
    }


def same_numbers(first, second):
    ours, theirs = (each["numbers"] + each["truths"] for each in (first, second))
    # Other processors round the float32 products differently.
    return len(ours) == len(theirs) and np.allclose(ours, theirs, rtol=0, atol=2e-4)


@pytest.mark.parametrize("name", CASES)
def test_numbers_change_only_with_a_revision(name):
    now, recorded = outcome(name), json.loads(RECORD.read_text())[name]
    assert now["revisions"] == recorded["revisions"], "record the numbers of the new revision"
    assert same_numbers(now, recorded), "raise the revision of the code that changed"


def test_every_method_design_learner_and_estimand_has_a_recorded_number():
    record = json.loads(RECORD.read_text())
    assert record.keys() == CASES.keys()
    assert {case.method for case in CASES.values()} == set(estimators.METHODS)
    assert {case.design for case in CASES.values()} == set(designs.DESIGNS)
    assert {name for each in record.values() for name in each["estimands"]} == set(ESTIMANDS)
    code = {name for each in record.values() for name in each["revisions"]["estimator"]}
    assert code >= set(learners.LEARNERS)


if __name__ == "__main__":
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    outcomes = {name: outcome(name) for name in CASES}
    for name in outcomes.keys() & record.keys():
        old, new = record[name], outcomes[name]
        if old["revisions"] == new["revisions"] and not same_numbers(old, new):
            raise SystemExit(f"{name}: the numbers changed, but no revision did")
    entries = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in outcomes.items())
    RECORD.write_text("{\n" + ",\n".join(entries) + "\n}\n")
