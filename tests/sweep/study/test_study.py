"""A study file is read as meant, or refused by name before any job."""

import re
from pathlib import Path

import pytest

from dmlsweep.errors import InputError
from dmlsweep.sweep.study.grid import Study
from dmlsweep.sweep.study.plan import Plan

CHECKOUT = Path(__file__).parents[3]


@pytest.fixture
def read(project):
    def read(scenario="{design: alanazi2022}", estimators="[simple-ols]", top="", **overrides):
        path = project.folder / "typed.yaml"
        path.write_text(f"{top}\nscenarios:\n  - {scenario}\nestimators: {estimators}\n")
        return Study.load([path], overrides)

    return read


def parameter(study, key):
    return [scenario["parameters"][key] for scenario in study.description()["scenarios"]]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"top": "sed: 1"}, "unknown key 'sed'; did you mean 'seed'?"),
        ({"top": "seed: 1\nseed: 2"}, "line 2: seed is given twice"),
        ({"top": "seed: 010"}, "seed: write a number without a comma"),
        ({"top": "seed: 1:30"}, "seed: expected a number"),
        ({"top": "replications: 1,000"}, "replications: write a number without a comma"),
        ({"top": "replications: yes"}, "replications: expected a number"),
        ({"top": "replications: 2.5"}, "replications"),
        ({"top": "replications: 1e7"}, "replications: should be less than or equal to 1000000"),
        ({"top": "trim: 1"}, "trim"),
        ({"top": "name: ../up"}, "name"),
        ({"top": "name: Cells"}, "name"),
        ({"top": "name: $(id)"}, "cannot contain '$'"),
        ({"top": "results: $NOT_SET_ANYWHERE/x"}, "NOT_SET_ANYWHERE is not set"),
        ({"top": "loop: &a [*a]"}, "an alias contains itself"),
        ({"top": "name: [half"}, "typed.yaml"),
        ({"scenario": "{design: alanazi2022, n: 1,000}"}, "n: write a number without a comma"),
        ({"scenario": "{design: alanazi2022, n: 1,500}"}, "n: write a number without a comma"),
        ({"scenario": "{design: raina2024, noise: [1,000]}"}, "noise: write a number without"),
        ({"scenario": "{design: alanazi2022, treatment: Binary}"}, "did you mean 'binary'?"),
        ({"scenario": "{design: alanazi2022, N: 100}"}, "did you mean 'n'?"),
        ({"scenario": "{design: alanazi2022, replicatons: 5}"}, "did you mean 'replications'?"),
        ({"scenario": "{design: alanazi2022, p: 2}"}, "p: should be greater than or equal to 3"),
        ({"scenario": "{design: alanazi2022, p: []}"}, "p: the list is empty"),
        ({"scenario": "{design: alanazi}"}, "did you mean 'alanazi2022'?"),
        ({"scenario": "{desing: alanazi2022}"}, "unknown key 'desing'; did you mean 'design'?"),
        ({"scenario": "{n: 100}"}, "design is required"),
        ({"scenario": "{design: alanazi2022, n: 1e6, p: 1e4}"}, "past the size limit"),
        ({"scenario": "{design: alanazi2022, n: 30}", "estimators": "[{method: dsl, folds: 20}]"},
         "n must be at least 40 for 20 folds"),
        ({"scenario": "{design: alanazi2022, p: 1e4}",
          "estimators": "[{method: dsl, expand: both}]"},
         "after `expand`: 500 rows × 50,015,000 columns is past"),
        ({"estimators": "[dml_rf]"}, "did you mean 'dml-rf'?"),
        ({"estimators": "[{method: dsl, fold: 2}]"}, "did you mean 'folds'?"),
        ({"estimators": "[{method: dsl, nme: a}]"}, "did you mean 'name'?"),
        ({"estimators": "[dsl, dsl]"}, "two estimators are named 'dsl'"),
        ({"scenario": "{design: alanazi2022, estimators: [{method: dsl, folds: 3}]}",
          "estimators": "[dsl]"}, "two estimators are named 'dsl'"),
        ({"estimators": "[{method: dsl, vary: [folds]}]"}, "write vary as {option: [values]}"),
        ({"estimators": "[{method: dsl, vary: {folds: []}}]"}, "folds: the list is empty"),
        ({"estimators": "[{method: dsl, vary: {folds: [2, 2]}}]"}, "the same value twice"),
        ({"estimators": "[{method: dsl, vary: {fold: [2, 3]}}]"}, "did you mean 'folds'?"),
        ({"estimators": "[{method: dsl, folds: 2, vary: {folds: [3]}}]"}, "both set and under"),
        ({"estimators": "[{method: dsl, vary: {method: [lasso]}}]"}, "method is none"),
        ({"estimators": "[{method: dsl, vari: {folds: [2]}}]"}, "unknown key 'vari'"),
        ({"estimators": "[{method: 'probe.py:fit', oracle: 1}]"}, "oracle must be true or false"),
        ({"estimators": "[{method: dsl, label: [a]}]"}, "label must be some text"),
        ({"estimators": "[{method: dsl, depends: probe.py}]"}, "depends would not be used"),
        ({"estimators": "[{method: 'probe.py:fit', depends: a.csv}]"}, "'a.csv' is neither"),
        ({"top": "level: 95"}, "level: should be less than 1"),
        ({"top": "precision: {}"}, "give a target for bias"),
        ({"top": "precision: 0.01"}, "write it as {bias: 0.002}"),
        ({"top": "precision: {bais: 0.01}"}, "did you mean 'bias'?"),
        ({"estimators": "[]"}, "estimators"),
        ({"estimators": "[probe.py]"}, '"file.py:function"'),
        ({"estimators": "['absent.py:fit']"}, "'absent.py' is neither beside the study file"),
        ({"estimators": "['probe.py:fitt']"}, "unknown name in probe.py: 'fitt'; did you mean"),
        ({"estimators": "[{method: 'probe.py:fit', scal: 2}]"}, "did you mean 'scale'?"),
        ({"estimators": "[{method: dsl, learners: 'probe.py:tree'}]"}, "unknown name in probe.py"),
    ],
)  # fmt: skip
def test_refusals_name_the_cause(read, typed, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(**typed)


def test_huge_grids_and_aliases_are_refused_before_they_are_expanded(read):
    axis = list(range(100, 1100))
    with pytest.raises(InputError, match="1,000,000,000 cells is past the limit"):
        read(f"{{design: alanazi2022, n: {axis}, p: {axis}, theta: {axis}}}")
    levels = [f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 10)}]" for i in range(12)]
    with pytest.raises(InputError, match="the limit for a study file"):
        read(top="\n".join(["a0: &a0 x", *levels]))


def test_values_are_read_as_meant(read):
    study = read("{design: alanazi2022, n: [1e4, 1_000, '500', 2.0e+2]}", top="name: 2024-01-01")
    assert parameter(study, "n") == [10_000, 1000, 500, 200]
    assert study.settings.name == "2024-01-01"
    (entry,) = read(estimators="[{method: 'probe.py:fit', scale: 1e-3}]").entries
    assert entry.cell.options == {"scale": 0.001}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(project, encoding):
    path = project.folder / "config.yaml"
    clean = project.study().description()
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert project.study().description() == clean


def test_the_same_cell_twice_takes_the_larger_count(read):
    study = read(
        "&base {design: alanazi2022, n: [100, 200]}\n"
        "  - {<<: *base, n: 1e2, theta: 0.50, replications: 300, estimators: [simple-ols, lasso]}",
        top="replications: 10",
    )
    planned = [(e.scenario.settings["n"], e.estimator.label, e.planned) for e in study.entries]
    assert planned == [(100, "simple-ols", 300), (200, "simple-ols", 10), (100, "lasso", 300)]
    assert [grid["axes"] for grid in study.description()["grids"]] == [["n"], []]


def test_max_replications_caps_every_scenario(read):
    study = read("{design: alanazi2022, replications: 264}", max_replications="8")
    assert [entry.planned for entry in study.entries] == [8]


@pytest.mark.parametrize(
    "path",
    [CHECKOUT / "config.yaml", *sorted(CHECKOUT.glob("workflow/studies/*.yaml"))],
    ids=lambda path: path.name,
)
def test_shipped_studies_are_covered_exactly_by_their_shards(project, path):
    plan = Plan(Study.load([path], {}))
    labels = [scenario["scenario"] for scenario in plan.description["scenarios"]]
    assert len(set(labels)) == len(labels)
    planned = {entry.cell.folder: entry.planned for entry in plan.study.entries}
    assert sum(job.replications for job in plan.shards.values()) == sum(planned.values())
