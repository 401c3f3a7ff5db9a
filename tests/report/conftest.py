"""Result folders with known properties, in the shape that a sweep collects."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dmlsweep.report import collected, figures
from dmlsweep.report.analysis import Analysis
from dmlsweep.report.figures import catalogue

TEXT = ["scenario", "estimator", "score", "status", "error", "learner_failures"]
NUMBERS = ["replication", "theta", "estimate", "se", "seconds"]
# What the tables of release 0.1.0 lack.
LATER_TEXT = ["estimand", "arm", "group", "warnings"]
LATER_NUMBERS = ["ci_lower", "ci_upper", "gap_lower", "gap_upper"]


def normal_draws(parameters, estimator, shared, rng):
    return {"estimate": 0.5 + 0.1 * shared + 0.02 * rng.standard_normal(len(shared)), "se": 0.1}


def _runs(listed):
    """The entries of study.json's cells, one for each combination of the varied options."""
    for entry in listed:
        options = {"method": entry} if isinstance(entry, str) else dict(entry)
        method = options.pop("method")
        vary = options.pop("vary", {})
        family = options.pop("name", method)
        scores = options.get("score", ["none"])
        run = {"method": method, "family": family, "description": f"What {method} does"}
        defaults = {"oracle": method.startswith("oracle-"), "label": None, "defaults_changed": {}}
        defaults["keys"] = [[score, "theta"] for score in scores]
        run |= {name: options.pop(name, value) for name, value in defaults.items()}
        for values in itertools.product(*vary.values()):
            varied = dict(zip(vary, values, strict=True))
            name = " ".join([family, *(f"{key}={value}" for key, value in varied.items())])
            yield run | {"estimator": name, "options": options | varied, "varied": varied}


def _rows(drawn, keys, level):
    """Unless `drawn` says otherwise, the replications succeed and have normal intervals."""
    defaults = {"theta": 0.5, "status": "ok", "seconds": 0.25, "se": np.nan}
    frame = pd.DataFrame(keys | defaults | drawn)
    half_width = stats.norm.ppf(0.5 + level / 2) * frame["se"]
    derived = {
        "ci_lower": frame["estimate"] - half_width,
        "ci_upper": frame["estimate"] + half_width,
    }
    derived["replication"] = frame.index
    return frame.assign(**{name: column for name, column in derived.items() if name not in drawn})


def write_results(
    folder,
    grids=({"design": "mine.py:make", "n": 100},),
    estimators=("a",),
    replications=200,
    draw=normal_draws,
    weights=(),
    level=0.95,
    first_release=False,
    **study,
):
    """`draw` gives a cell's columns, or a list of such, from draws that estimators share."""
    rng = np.random.default_rng(1)
    scenarios = {}
    entries = []
    cells = []
    frames = []
    for grid in grids:
        grid = dict(grid)
        design = grid.pop("design")
        listed = grid.pop("estimators", estimators)
        count = grid.pop("replications", replications)
        axes = [name for name, value in grid.items() if isinstance(value, list)]
        entries.append({"design": design, "axes": axes, "scenarios": []})
        for values in itertools.product(*(grid[name] for name in axes)):
            parameters = grid | dict(zip(axes, values, strict=True))
            label = " ".join([design, *(f"{key}={value}" for key, value in parameters.items())])
            entries[-1]["scenarios"].append(label)
            if label in scenarios:
                continue
            scenarios[label] = {"scenario": label, "design": design, "parameters": parameters}
            shared = rng.standard_normal(count)
            for run in _runs(listed):
                cells.append(run | {"scenario": label, "planned": count, "folder": "cell"})
                for score, estimand in run["keys"]:
                    keys = {"scenario": label, "estimator": run["estimator"]}
                    keys |= {"score": score, "estimand": estimand}
                    drawn = draw(parameters, run["estimator"], shared, rng)
                    parts = drawn if isinstance(drawn, list) else [drawn]
                    frames += [_rows(part, keys, level) for part in parts]
    folder.mkdir(parents=True, exist_ok=True)
    rows = pd.concat(frames)
    extras = [name for name in rows if name not in TEXT + NUMBERS + LATER_TEXT + LATER_NUMBERS]
    if first_release:
        kept = ("scenario", "estimator", "method", "options", "planned", "folder")
        cells = [{name: cell[name] for name in kept} for cell in cells]
        text = TEXT
        numbers = NUMBERS
    else:
        varied = list(dict.fromkeys(name for cell in cells for name in cell["varied"]))
        study |= {"level": level, "extras": extras, "varied": varied}
        text = TEXT + LATER_TEXT
        numbers = NUMBERS + LATER_NUMBERS + extras
    types = dict.fromkeys(text, "string") | dict.fromkeys(numbers, float) | {"replication": int}
    rows = rows.reindex(columns=list(types)).astype(types)
    rows.sample(frac=1, random_state=0).to_parquet(folder / "replications.parquet", index=False)
    pd.DataFrame(weights).to_parquet(folder / "weights.parquet")
    record = {"name": "study", "seed": 1, "trim": 0.01, "partial": False}
    record |= {"versions": {"numpy": ["2.0"]}, "scenarios": list(scenarios.values())}
    record |= {"grids": entries, "cells": cells} | study
    (folder / "study.json").write_text(json.dumps(record))
    return folder


@pytest.fixture(scope="session")
def write_study():
    return write_results


@pytest.fixture
def make_results(tmp_path):
    return lambda **settings: write_results(tmp_path / "study", **settings)


@pytest.fixture
def without_figures(monkeypatch):
    monkeypatch.setattr(catalogue, "plots", lambda analysis: [])


@pytest.fixture
def without_rendering(monkeypatch):
    """Building a figure finds what depends on the data; rendering it only takes time."""
    built = []
    monkeypatch.setattr(
        figures, "render", lambda figure, _: built.append(figure) or (b"png", b"pdf")
    )
    return built


@pytest.fixture
def analyse(make_results):
    return lambda **settings: Analysis(collected.load(make_results(**settings)))
