"""One replication of a cell: its random streams, its data and its rows.

Every random stream is derived from the cell's entropy, the stream's purpose and the replication's
number. So a replication gives the same numbers in any job and in any order.
"""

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
from dmlsweep.core.key import KEY_COLUMNS, TARGET_COLUMNS, Key
from dmlsweep.errors import InfeasibleError, InputError
from dmlsweep.estimators import fit as fitting
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.faults import job_ending_fault
from dmlsweep.sweep.store.rows import Row

# The number of data sets on which a pilot chooses its options.
PILOT_DATA_SETS = 5
# A pilot gives up on a design after this many failed draws.
_MAX_FAILED_PILOT_DRAWS = 50
# Errors and warnings are cut to this many characters, as every row may repeat them.
_MAX_TEXT_LENGTH = 2000


class Stream(IntEnum):
    """The purpose of a random stream. These values are part of every seed."""

    DATA = 0
    FIT = 1
    PILOT_DATA = 2
    PILOT_FIT = 3


def start_stream(cell: Cell, kind: Stream, replication: int) -> np.random.Generator:
    """The stream's generator. For a cell with plug-ins, this also seeds the global generators."""
    if cell.snapshots:
        # Plug-ins may draw from those, as scikit-learn does by default.
        global_seed = np.random.SeedSequence(cell.entropy, spawn_key=(kind, replication, 1))
        plugins.reseed(global_seed.generate_state(4))
    seed = np.random.SeedSequence(cell.entropy, spawn_key=(kind, replication, 0))
    return np.random.Generator(np.random.PCG64(seed))


def draw(cell: Cell, replication: int, kind: Stream = Stream.DATA) -> Data:
    plugins.pin(cell.snapshots)
    data = designs.draw(cell.drawable, start_stream(cell, kind, replication), replication)
    if data.theta is None and not data.truth:
        raise InputError(f"{cell.design} must give the true effect: Data(y, d, x, theta=...)")
    return data


def pilot_size(cell: Cell) -> int:
    """A pilot's work, in replications. It fits every learner, where a replication fits one."""
    return PILOT_DATA_SETS * len(cell.options["learners"])


def pilot(cell: Cell) -> dict[str, Any]:
    """The options that a pilot chooses, on data that no replication sees if the design has any."""
    data_sets = itertools.islice(_pilot_data(cell), PILOT_DATA_SETS)
    try:
        with chdir("."):
            return cell.estimator.pilot(data_sets, start_stream(cell, Stream.PILOT_FIT, 0))
    except InfeasibleError:
        # Each replication will record the reason.
        return {}


def _pilot_data(cell: Cell) -> Iterator[Data]:
    """Endless data sets. A failed draw is skipped, so that it does not cost the whole cell."""
    failures = 0
    for attempt in itertools.count():
        index = attempt % cell.drawable.available if cell.drawable.available else attempt
        try:
            yield draw(cell, index, Stream.PILOT_DATA)
        except Exception as error:
            _raise_if_job_must_end(cell, error)
            failures += 1
            if failures == _MAX_FAILED_PILOT_DRAWS:
                raise


def run(
    cell: Cell, replication: int, pilot_options: Mapping[str, Any], level: float
) -> tuple[list[Row], BaseException | None]:
    """The rows of one replication, and the error that they record, if any.

    A fault of the machine is not recorded but raised, so that it ends the job.
    """
    wall_start = time.monotonic()
    cpu_start = _cpu_seconds(cell)
    data = None
    cpu_after_draw = None
    recorded_error = None
    try:
        # This restores the working directory, which a plug-in may change.
        with chdir("."):
            data = draw(cell, replication)
            cpu_after_draw = _cpu_seconds(cell)
            rng = start_stream(cell, Stream.FIT, replication)
            rows = _fitted_rows(cell, data, rng, pilot_options, level)
    # Not only Exception: a plug-in may call sys.exit, and a library in Rust may panic.
    except BaseException as error:
        _raise_if_job_must_end(cell, error)
        if isinstance(error, InfeasibleError):
            rows = rows_without_estimates(cell.estimator.planned, "infeasible", str(error))
        else:
            message = f"{type(error).__name__}: {error}"
            rows = rows_without_estimates(cell.estimator.planned, "failed", message)
        recorded_error = error
    cpu_end = _cpu_seconds(cell)
    if cpu_after_draw is None:
        cpu_after_draw = cpu_end

    shared = {
        "replication": replication,
        "seconds": cpu_end - cpu_after_draw,
        "draw_seconds": cpu_after_draw - cpu_start,
        "wall_seconds": time.monotonic() - wall_start,
    }
    # These rows cannot be converted to another confidence level, so they record theirs.
    if getattr(cell.estimator, "takes_level", False) or any("ci_lower" in row for row in rows):
        shared["level"] = level
    for row in rows:
        row.update(shared, theta=None)
        if data is not None:
            row["theta"] = data.true_effect(*(row[name] for name in TARGET_COLUMNS))
    return rows, recorded_error


def rows_without_estimates(keys: Iterable[Key], status: str, error: str) -> list[Row]:
    error = error[:_MAX_TEXT_LENGTH]
    return [{**_key_columns(key), "status": status, "error": error} for key in keys]


def _raise_if_job_must_end(cell: Cell, error: BaseException) -> None:
    """An interruption or a fault of the machine says nothing about the estimator."""
    if isinstance(error, KeyboardInterrupt):
        raise error
    if fault := job_ending_fault(error, runs_plugins=bool(cell.snapshots)):
        traceback.print_exception(error)
        raise fault from None


def _cpu_seconds(cell: Cell) -> float:
    """The CPU time so far, with that of the processes that plug-ins have started."""
    if cell.snapshots:
        return time.process_time() + plugins.child_seconds()
    return time.process_time()


def _fitted_rows(
    cell: Cell, data: Data, rng: np.random.Generator, pilot_options: Mapping[str, Any], level: float
) -> list[Row]:
    """A row for each estimate, and an infeasible row for each effect that is not identified."""
    method = cell.estimator.after_pilot(pilot_options) if pilot_options else cell.estimator
    unidentified: dict[Key, str] = {}
    try:
        estimates = fitting.fit(method, data, rng, level)
    except fitting.NotIdentifiedError as error:
        estimates = error.identified
        unidentified = error.reasons
    rows = [_estimate_row(estimate) for estimate in estimates]
    for key, reason in unidentified.items():
        rows += rows_without_estimates([key], "infeasible", reason)

    # The estimates of one fit share their stacks, so only the first row holds the weights.
    if weights := _stacking_weights(estimates):
        rows[0]["weights"] = weights
    failures = [failure for estimate in estimates for failure in estimate.learner_failures]
    if text := _join_distinct(failures):
        for row in rows:
            row["learner_failures"] = text
    return rows


def _estimate_row(fit: Estimate) -> Row:
    """The row holds only built-in types, since a plug-in's may not exist in the parent process."""
    row: Row = {**_key_columns(fit.key), "status": "ok", "estimate": float(fit.estimate)}
    if fit.se is not None:
        row["se"] = float(fit.se)
    if math.isfinite(fit.degrees_of_freedom):
        row["degrees_of_freedom"] = float(fit.degrees_of_freedom)
    if fit.has_own_interval:
        row["ci_lower"], row["ci_upper"] = map(float, fit.ci)
    if fit.gap is not None:
        row["gap_lower"], row["gap_upper"] = map(float, fit.gap)
    if fit.warnings:
        # A plug-in may give one warning without a tuple around it.
        warnings = [fit.warnings] if isinstance(fit.warnings, str) else fit.warnings
        row["warnings"] = _join_distinct(warnings)
    if fit.extras:
        row["extras"] = [
            {"name": str(name), "value": None if math.isnan(value) else float(value)}
            for name, value in fit.extras.items()
        ]
    return row


def _key_columns(key: Key) -> Row:
    pairs = zip(KEY_COLUMNS, key, strict=True)
    return {name: None if text is None else str(text) for name, text in pairs}


def _join_distinct(texts: Iterable[Any]) -> str:
    return "; ".join(dict.fromkeys(map(str, texts)))[:_MAX_TEXT_LENGTH]


def _stacking_weights(estimates: Sequence[Estimate]) -> list[Row]:
    """The weight of each learner for each nuisance, from the first estimate with that nuisance."""
    first_with: dict[str, Estimate] = {}
    for estimate in estimates:
        for nuisance in estimate.weights:
            first_with.setdefault(nuisance, estimate)
    weights = []
    for nuisance, estimate in first_with.items():
        for learner, weight in estimate.weights[nuisance].items():
            best_count = estimate.best_counts.get(nuisance, {}).get(learner, 0)
            if not 0 <= best_count < 2**31:
                raise InputError(f"best_counts must hold counts, not {best_count!r}")
            weights.append(
                {
                    "nuisance": str(nuisance),
                    "learner": str(learner),
                    "weight": float(weight) if math.isfinite(weight) else None,
                    "best_count": int(best_count),
                }
            )
    return weights
