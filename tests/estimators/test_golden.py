"""Stored results are keyed by revision numbers, so numbers may not change without one.

After raising a revision, record the new numbers with `python tests/estimators/test_golden.py`.
"""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import dmlsweep
from dmlsweep import designs, estimators, plugins
from dmlsweep.designs import coded_table
from dmlsweep.sweep.cell import code_revisions

RECORD = Path(__file__).with_name("golden.json")
SMALL = {"n": 120, "p": 150}
BINARY = {**SMALL, "treatment": "binary"}

# Optuna's trials and a thousand rounds of xgboost vary too much between builds to be recorded.
CASES = {
    method: ("alanazi2022", {"n": 120, "p": 40}, method, {})
    for method in estimators.METHODS
    if method not in ("dml-rf-tuned", "2sls")
}
CASES |= {
    f"{method}, wide and binary": ("alanazi2022", BINARY, method, {})
    for method in ("dsl", "dsl-plus", "dml-rf", "dml-lasso", "double-selection")
}
CASES |= {
    "forest by blocks": ("alanazi2022", {"n": 60, "p": 700}, "dml-rf", {"trees": 50}),
    "published learners": (
        "alanazi2022",
        BINARY,
        "dsl",
        {"settings": "published", "learners": ["lasso", "knn", "forest"], "trees": 50},
    ),
    "x-dependent penalty": ("belloni2011", {}, "post-lasso", {"penalty": "x-dependent"}),
    "cv penalty": ("belloni2011", {}, "post-lasso", {"penalty": "cv"}),
    "expand": ("raina2024", {"confounders": 9, "unobserved": 2}, "lasso", {"expand": "both"}),
    "errors": ("raina2024", {"noise_distribution": "lognormal"}, "oracle-ols", {}),
    "search on thresholds": ("stress", {"kind": "thresholds", "n": 300}, "dsl-plus", {}),
    "search on dense": ("stress", {"kind": "dense", "n": 300}, "dsl-plus", {}),
}
CASES |= {
    f"stress, {kind}": ("stress", {"kind": kind}, "oracle-ols", {})
    for kind in designs.DESIGNS["stress"].model_fields["kind"].annotation.__args__
}
CASES |= {
    f"{method}, selecting": ("belloni2011", {"n": 400}, method, {})
    for method in ("lasso", "post-lasso", "indirect-post-lasso", "double-selection", "dml-rlasso")
}
CASES |= {
    f"calibrated, {truth}": ("calibrated", {"truth": truth, "theta": 1}, "naive-ols", {})
    for truth in ("lasso", "boosting")
}
ROWS = np.arange(SMALL["n"])
# What a case adds to its design's data, and the estimands that it then asks for.
FEATURES = {
    "clusters": ({"clusters": ROWS // 6}, "theta"),
    "averages": ({}, ["ate", "sample-att"]),
    "panel": ({"clusters": ROWS // 6, "absorb": np.c_[ROWS // 12, ROWS % 3]}, ["theta", "att"]),
    "weights and groups": ({"sample_weight": 1 + ROWS % 3, "groups": ROWS % 2}, ["theta", "att"]),
}
CASES |= {
    f"{method}: {feature}": ("alanazi2022", BINARY | {"p": 5}, method, {"estimand": estimand})
    for method in ("naive-ols", "dml-lasso", "dsl-plus")
    for feature, (_, estimand) in FEATURES.items()
}


def outcome(name):
    design, parameters, method, options = CASES[name]
    with TemporaryDirectory() as folder:
        if design == "calibrated":
            table = Path(folder, "table.npz")
            table.write_bytes(coded_table.encode(dmlsweep.simulate("raina2024", seed=1)))
            parameters = parameters | {"table": str(table)}
        data = dmlsweep.simulate(design, seed=5, **parameters)
    data = replace(data, **FEATURES.get(name.partition(": ")[2], [{}])[0])
    fit = dmlsweep.estimate(data, method, **options)
    assert any(fit.selected.values()) or "selecting" not in name or method == "dml-rlasso"
    numbers = [value for each in (fit, *fit.others) for value in (each.estimate, each.se)]
    numbers += fit.ci if data.clusters is not None else ()
    revisions = code_revisions(plugins.design(design, parameters), plugins.method(method, options))
    return {"revisions": revisions, "numbers": [round(value, 6) for value in numbers]}


def same_numbers(first, second):
    # Other processors round the float32 products differently.
    return np.allclose(first["numbers"], second["numbers"], rtol=0, atol=2e-4)


@pytest.mark.parametrize("name", CASES)
def test_numbers_change_only_with_a_revision(name):
    now, recorded = outcome(name), json.loads(RECORD.read_text())[name]
    assert now["revisions"] == recorded["revisions"], "record the numbers of the new revision"
    assert same_numbers(now, recorded), "raise the revision of the code that changed"


if __name__ == "__main__":
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    outcomes = {name: outcome(name) for name in CASES}
    for name in outcomes.keys() & record.keys():
        old, new = record[name], outcomes[name]
        if old["revisions"] == new["revisions"] and not same_numbers(old, new):
            raise SystemExit(f"{name}: the numbers changed, but no revision did")
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in outcomes.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
