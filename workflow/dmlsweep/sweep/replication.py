"""One replication of a cell: its random streams, its data and its rows."""

import math
import random
import time
from collections.abc import Mapping
from enum import IntEnum
from typing import Any

import numpy as np

from dmlsweep import designs, plugins
from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.errors import InfeasibleError, InputError
from dmlsweep.estimators import fit as fitting
from dmlsweep.sweep.cell import Cell

PILOT_DATA_SETS = 5
_ERROR_LENGTH = 1000

Row = dict[str, Any]


class Stream(IntEnum):
    DATA = 0
    FIT = 1
    PILOT_DATA = 2
    PILOT_FIT = 3


def _rng(cell: Cell, stream: Stream, replication: int) -> np.random.Generator:
    if cell.snapshots:
        # Plug-ins may draw from the global generators, as scikit-learn does by default.
        state = np.random.SeedSequence(cell.entropy, spawn_key=(stream, replication, 1))
        words = state.generate_state(4)
        np.random.seed(words)  # noqa: NPY002
        random.seed(words.tobytes())
    seed = np.random.SeedSequence(cell.entropy, spawn_key=(stream, replication, 0))
    return np.random.Generator(np.random.PCG64(seed))


def draw(cell: Cell, replication: int, stream: Stream = Stream.DATA) -> Data:
    plugins.pin(cell.snapshots)
    data = designs.draw(cell.drawable, _rng(cell, stream, replication), replication)
    if data.theta is None or not math.isfinite(data.theta):
        raise InputError(f"{cell.design} must give the true effect: Data(y, d, x, theta=...)")
    return data


def fit(cell: Cell, replication: int, data: Data, chosen: Mapping[str, Any]) -> list[Estimate]:
    """One estimate for each score. `chosen` are the pilot's options."""
    rng = _rng(cell, Stream.FIT, replication)
    return fitting.fit(cell.estimator.after_pilot(chosen), data, rng)[: len(cell.scores)]


def pilot(cell: Cell) -> dict[str, Any]:
    """The options that a pilot chooses, on data that no replication sees."""
    data_sets = (draw(cell, index, Stream.PILOT_DATA) for index in range(PILOT_DATA_SETS))
    try:
        return cell.estimator.pilot(data_sets, _rng(cell, Stream.PILOT_FIT, 0))
    except InfeasibleError:
        # Each replication will record the reason.
        return {}


def run(
    cell: Cell, replication: int, chosen: Mapping[str, Any]
) -> tuple[list[Row], BaseException | None]:
    """The rows of one replication, and the error that they record, if any."""
    shared: Row = {"replication": replication, "status": "ok"}
    start = time.process_time()
    drawn = problem = None
    try:
        data = draw(cell, replication)
        drawn = time.process_time()
        shared["theta"] = float(data.theta or 0)
        fits = fit(cell, replication, data, chosen)
        rows: list[Row] = [
            {"estimate": float(each.estimate), "se": float(each.se or 0)} for each in fits
        ]
        rows[0]["weights"] = _weights(fits[0])
        shared["learner_failures"] = "; ".join(fits[0].learner_failures)[:_ERROR_LENGTH] or None
    except MemoryError:
        # Not the replication's fault. The job ends, and its retry asks for more.
        raise
    except (Exception, SystemExit) as error:
        infeasible = isinstance(error, InfeasibleError)
        message = str(error) if infeasible else f"{type(error).__name__}: {error}"
        shared.update(
            status="infeasible" if infeasible else "failed", error=message[:_ERROR_LENGTH]
        )
        rows, problem = [{} for _ in cell.scores], error
    end = time.process_time()
    shared.update(seconds=end - (drawn or end), draw_seconds=(drawn or end) - start)
    return [
        {"score": score, **shared, **row} for score, row in zip(cell.scores, rows, strict=True)
    ], problem


def _weights(estimate: Estimate) -> list[Row]:
    return [
        {
            "nuisance": str(nuisance),
            "learner": str(learner),
            "weight": float(weight),
            "best_count": int(estimate.best_counts.get(nuisance, {}).get(learner, 0)),
        }
        for nuisance, weights in estimate.weights.items()
        for learner, weight in weights.items()
    ]
