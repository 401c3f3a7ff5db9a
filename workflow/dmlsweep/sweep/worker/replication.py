"""One replication of a cell: its random streams, its data and its rows."""

import itertools
import math
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import chdir
from enum import IntEnum
from typing import Any

import numpy as np

from dmlsweep import designs, plugins
from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.key import Key
from dmlsweep.errors import InfeasibleError, InputError
from dmlsweep.estimators import fit as fitting
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.faults import ends_the_job
from dmlsweep.sweep.store.rows import Row

PILOT_DATA_SETS = 5
_MOST_FAILED_PILOT_DRAWS = 50
_TEXT_LENGTH = 2000


class Stream(IntEnum):
    DATA = 0
    FIT = 1
    PILOT_DATA = 2
    PILOT_FIT = 3


def stream(cell: Cell, kind: Stream, replication: int) -> np.random.Generator:
    if cell.snapshots:
        # Plug-ins may draw from the global generators, as scikit-learn does by default.
        state = np.random.SeedSequence(cell.entropy, spawn_key=(kind, replication, 1))
        plugins.reseed(state.generate_state(4))
    seed = np.random.SeedSequence(cell.entropy, spawn_key=(kind, replication, 0))
    return np.random.Generator(np.random.PCG64(seed))


def draw(cell: Cell, replication: int, kind: Stream = Stream.DATA) -> Data:
    plugins.pin(cell.snapshots)
    data = designs.draw(cell.drawable, stream(cell, kind, replication), replication)
    if data.theta is None and not data.truth:
        raise InputError(f"{cell.design} must give the true effect: Data(y, d, x, theta=...)")
    return data


def pilot_size(cell: Cell) -> int:
    """In replications' worth of work. A pilot fits every learner, where those fit one."""
    return PILOT_DATA_SETS * len(cell.options["learners"])


def pilot(cell: Cell) -> dict[str, Any]:
    """The options that a pilot chooses, on data that no replication sees if the design can."""
    data_sets = itertools.islice(_pilot_data(cell), PILOT_DATA_SETS)
    try:
        with chdir("."):
            return cell.estimator.pilot(data_sets, stream(cell, Stream.PILOT_FIT, 0))
    except InfeasibleError:
        # Each replication will record the reason.
        return {}


def _pilot_data(cell: Cell) -> Iterator[Data]:
    """Without the draws that fail, each of which would cost a replication and not the cell."""
    failures = 0
    for attempt in itertools.count():
        index = attempt % cell.drawable.available if cell.drawable.available else attempt
        try:
            yield draw(cell, index, Stream.PILOT_DATA)
        except Exception as error:
            _raise_if_not_its_own(cell, error)
            if (failures := failures + 1) == _MOST_FAILED_PILOT_DRAWS:
                raise


def run(
    cell: Cell, replication: int, chosen: Mapping[str, Any], level: float
) -> tuple[list[Row], BaseException | None]:
    """The rows of one replication, and the error that they record, if any.

    `chosen` are the pilot's options. A fault of the machine is raised, so that it ends the job.
    """
    wall_start, start = time.monotonic(), _cpu_seconds(cell)
    data = drawn = problem = None
    try:
        # A plug-in may move elsewhere.
        with chdir("."):
            data = draw(cell, replication)
            drawn = _cpu_seconds(cell)
            rows = _fitted_rows(cell, data, stream(cell, Stream.FIT, replication), chosen, level)
    # Not only Exception: a plug-in may call sys.exit, and a library in Rust may panic.
    except BaseException as error:
        _raise_if_not_its_own(cell, error)
        if isinstance(error, InfeasibleError):
            rows = rows_without_estimates(cell.estimator.planned, "infeasible", str(error))
        else:
            message = f"{type(error).__name__}: {error}"
            rows = rows_without_estimates(cell.estimator.planned, "failed", message)
        problem = error
    end = _cpu_seconds(cell)
    drawn = end if drawn is None else drawn
    bound = getattr(cell.estimator, "takes_level", False) or any("ci_lower" in row for row in rows)
    shared = {
        "replication": replication,
        "seconds": end - drawn,
        "draw_seconds": drawn - start,
        "wall_seconds": time.monotonic() - wall_start,
        **({"level": level} if bound else {}),
    }
    for row in rows:
        theta = data and data.true_effect(row["estimand"], row["arm"], row["group"])
        row.update(shared, theta=theta)
    return rows, problem


def _raise_if_not_its_own(cell: Cell, error: BaseException) -> None:
    if isinstance(error, KeyboardInterrupt):
        raise error
    if fault := ends_the_job(error, runs_plugins=bool(cell.snapshots)):
        traceback.print_exception(error)
        raise fault from None


def rows_without_estimates(keys: Iterable[Key], status: str, error: str) -> list[Row]:
    return [{**_key(key), "status": status, "error": error[:_TEXT_LENGTH]} for key in keys]


def _cpu_seconds(cell: Cell) -> float:
    return time.process_time() + (plugins.child_seconds() if cell.snapshots else 0)


def _fitted_rows(
    cell: Cell, data: Data, rng: np.random.Generator, chosen: Mapping[str, Any], level: float
) -> list[Row]:
    method = cell.estimator.after_pilot(chosen) if chosen else cell.estimator
    reasons: dict[Key, str] = {}
    try:
        estimates = fitting.fit(method, data, rng, level)
    except fitting.NotIdentifiedError as error:
        estimates, reasons = error.identified, error.reasons
    rows = list(map(_row, estimates))
    for key, reason in reasons.items():
        rows += rows_without_estimates([key], "infeasible", reason)
    if weights := _weights(estimates):
        rows[0]["weights"] = weights
    if failures := _joined(failure for each in estimates for failure in each.learner_failures):
        for row in rows:
            row["learner_failures"] = failures
    return rows


def _row(fit: Estimate) -> Row:
    row: Row = {**_key(fit.key), "status": "ok", "estimate": float(fit.estimate)}
    if fit.se is not None:
        row["se"] = float(fit.se)
    if math.isfinite(fit.degrees_of_freedom):
        row["degrees_of_freedom"] = float(fit.degrees_of_freedom)
    if fit.has_own_interval:
        row["ci_lower"], row["ci_upper"] = map(float, fit.ci)
    if fit.gap is not None:
        row["gap_lower"], row["gap_upper"] = map(float, fit.gap)
    if fit.warnings:
        row["warnings"] = _joined([fit.warnings] if isinstance(fit.warnings, str) else fit.warnings)
    if fit.extras:
        row["extras"] = [
            {"name": str(name), "value": None if math.isnan(value) else float(value)}
            for name, value in fit.extras.items()
        ]
    return row


def _key(key: Key) -> Row:
    """In plain text: a subclass of str may not exist outside this process."""
    return {name: text and str(text) for name, text in zip(key._fields, key, strict=True)}


def _joined(texts: Iterable[Any]) -> str:
    return "; ".join(dict.fromkeys(map(str, texts)))[:_TEXT_LENGTH]


def _weights(estimates: Sequence[Estimate]) -> list[Row]:
    """Each nuisance's, from the first estimate that has it."""
    first: dict[str, Estimate] = {}
    for estimate in estimates:
        for nuisance in estimate.weights:
            first.setdefault(nuisance, estimate)
    return [
        {
            "nuisance": str(nuisance),
            "learner": str(learner),
            "weight": float(weight) if math.isfinite(weight) else None,
            "best_count": _count(estimate.best_counts.get(nuisance, {}).get(learner, 0)),
        }
        for nuisance, estimate in first.items()
        for learner, weight in estimate.weights[nuisance].items()
    ]


def _count(value: Any) -> int:
    if not 0 <= value < 2**31:
        raise InputError(f"best_counts must hold counts, not {value!r}")
    return int(value)
