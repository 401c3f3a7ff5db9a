"""Result folders with known properties, in the shape that a sweep collects."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

from dmlsweep.report import collected
from dmlsweep.report.analysis import Analysis

COLUMNS = {
    "scenario": "str",
    "estimator": "str",
    "score": "str",
    "replication": int,
    "theta": float,
    "estimate": float,
    "se": float,
    "status": "str",
    "error": "str",
    "seconds": float,
    "learner_failures": "str",
}


def normal_draws(parameters, estimator, shared, rng):
    return {"estimate": 0.5 + 0.1 * shared + 0.02 * rng.standard_normal(len(shared)), "se": 0.1}


def write_results(
    folder,
    grids=({"design": "mine.py:make", "n": 100},),
    estimators=("a",),
    replications=200,
    draw=normal_draws,
    weights=(),
    **study,
):
    """`draw` gives a cell's columns, from normal draws that a scenario's estimators share."""
    rng = np.random.default_rng(1)
    scenarios, entries, cells, frames = {}, [], [], []
    for grid in grids:
        grid = dict(grid)
        design, listed = grid.pop("design"), grid.pop("estimators", estimators)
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
            for given in listed:
                options = {"method": given} if isinstance(given, str) else dict(given)
                method = options.pop("method")
                keys = {"scenario": label, "estimator": options.pop("name", method)}
                cell = {"method": method, "options": options, "planned": count, "folder": "cell"}
                cells.append(keys | cell)
                for score in options.get("score", ["none"]):
                    drawn = draw(parameters, keys["estimator"], shared, rng)
                    usual = {"theta": 0.5, "status": "ok", "seconds": 0.25, "score": score}
                    frame = pd.DataFrame(keys | usual | drawn)
                    frames.append(frame.assign(replication=frame.index))
    folder.mkdir(parents=True, exist_ok=True)
    rows = pd.concat(frames).reindex(columns=list(COLUMNS)).astype(COLUMNS)
    rows.sample(frac=1, random_state=0).to_parquet(folder / "replications.parquet", index=False)
    pd.DataFrame(weights).to_parquet(folder / "weights.parquet")
    record = {"name": "study", "seed": 1, "trim": 0.01, "partial": False}
    record |= {"versions": {"numpy": ["2.0"]}, "scenarios": list(scenarios.values())}
    record |= {"grids": entries, "cells": cells} | study
    (folder / "study.json").write_text(json.dumps(record))
    return folder


@pytest.fixture
def make_results(tmp_path):
    return lambda **settings: write_results(tmp_path / "study", **settings)


@pytest.fixture
def analyse(make_results):
    return lambda **settings: Analysis(collected.load(make_results(**settings)))
