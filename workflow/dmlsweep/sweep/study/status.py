"""`dmlsweep status`: how far a study is, judged from its result files alone.

`survey` gives what `--json` prints, and `as_text` lays that out for a reader.
"""

import shlex
import statistics
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from dmlsweep.core.text import aligned, one_line
from dmlsweep.sweep.study.expanded_study import StudyCell
from dmlsweep.sweep.study.grid import Study
from dmlsweep.sweep.study.plan import measured_seconds
from dmlsweep.sweep.worker import audit

_LABELS = ("cell", "scenario", "estimator")
_COUNTS = ("done", "failed", "infeasible", "missing")
_CORE_HOURS = ("spent", "left")
# The text shows this many of the commonest errors, and this many characters of each.
_ERRORS_SHOWN = 5
_CHARACTERS_SHOWN = 200
# With fewer replications, the median time would include a job's loading and compiling.
_MIN_TIMED_REPLICATIONS = 3

# For each status and message: how many replications have it, and one example.
Tally = dict[tuple[str, str], dict[str, Any]]


def survey(study: Study) -> dict[str, Any]:
    """The counts and core-hours of each cell, their totals, and the errors, commonest first."""
    budget = audit.ReplayBudget(read_only=True)
    study.check_stored(budget)
    errors: Tally = {}
    learner_failures: Tally = {}
    cells = [_survey_cell(study, entry, errors, learner_failures) for entry in study.entries]
    total = {}
    for key in (*_COUNTS, "learner_failures", *_CORE_HOURS):
        total[key] = sum(cell[key] for cell in cells)
    return {
        "name": study.settings.name,
        "cells": cells,
        "total": total,
        "errors": _ranked(errors),
        "learner_failures": _ranked(learner_failures),
        "unchecked": sorted(budget.postponed),
    }


def _survey_cell(
    study: Study, entry: StudyCell, errors: Tally, learner_failures: Tally
) -> dict[str, Any]:
    """One cell's counts and times. Its messages are added to the two tallies."""
    store = study.store(entry)
    stored = store.read_span(range(entry.planned))
    rows = stored.rows
    statuses = rows.statuses()
    counts = Counter(statuses.values())
    missing = entry.planned - len(statuses)

    replications, row_statuses, row_errors, row_failures = rows.columns(
        "replication", "status", "error", "learner_failures"
    )
    _add_to_tally(errors, entry, zip(replications, row_statuses, row_errors, strict=True))
    pairs = zip(replications, row_failures, strict=True)
    failures = [(index, "ok", text) for index, text in pairs if text]
    _add_to_tally(learner_failures, entry, failures)

    # Each row repeats its replication's time.
    times = zip(replications, *rows.columns("seconds", "draw_seconds"), strict=True)
    seconds = {index: fit + draw for index, fit, draw in times}
    timed = [seconds[index] for index in seconds if statuses[index] != "failed"]
    median_seconds = statistics.median(timed) if len(timed) >= _MIN_TIMED_REPLICATIONS else None
    seconds_left = 0.0
    if missing:
        seconds_left = missing * (measured_seconds(entry.cell, stored) or entry.cost.seconds)

    overdue = [
        note
        for note in store.overdue_notes()
        if note["replication"] < entry.planned and note["replication"] not in statuses
    ]
    return {
        "cell": entry.cell.short_id,
        "scenario": entry.scenario.label,
        "estimator": entry.estimator.label,
        "done": counts["ok"],
        "failed": counts["failed"],
        "infeasible": counts["infeasible"],
        "missing": missing,
        "learner_failures": len({index for index, _, _ in failures}),
        "overdue": overdue,
        "spent": sum(seconds.values()) / 3600,
        "left": seconds_left / 3600,
        "measured_seconds": median_seconds,
        "modelled_seconds": entry.cost.seconds,
    }


def _add_to_tally(
    tally: Tally, entry: StudyCell, rows: Iterable[tuple[int, str, str | None]]
) -> None:
    """Each row is (replication, status, message). A message counts once for each replication."""
    for index, status, message in dict.fromkeys(row for row in rows if row[2] is not None):
        key = (status, str(message))
        if key not in tally:
            tally[key] = {
                "status": status,
                "error": message,
                "count": 0,
                "cell": entry.cell.short_id,
                "replication": index,
            }
        tally[key]["count"] += 1


def _ranked(tally: Tally) -> list[dict[str, Any]]:
    """Failures before infeasible replications, and the commonest first."""
    return sorted(tally.values(), key=lambda each: (each["status"] != "failed", -each["count"]))


def as_text(state: dict[str, Any], study_arguments: list[str]) -> str:
    """Lay out a `survey`. `study_arguments` name the study in the commands that it suggests."""
    paragraphs = [
        [_table(state)],
        _error_lines(state, study_arguments),
        _learner_failure_lines(state),
        _overdue_lines(state),
    ]
    if count := len(state["unchecked"]):
        paragraphs.append(
            [f"{count} cells of an earlier release will be checked when the sweep starts."]
        )
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _table(state: dict[str, Any]) -> str:
    total = {**state["total"], "cell": "", "scenario": "total", "estimator": ""}
    table = [[*_LABELS, *_COUNTS, "core-h spent", "core-h left"]]
    for cell in (*state["cells"], total):
        labels = [cell[key] for key in _LABELS]
        counts = [str(cell[key]) for key in _COUNTS]
        hours = [f"{cell[key]:.3f}" for key in _CORE_HOURS]
        table.append([*labels, *counts, *hours])
    return aligned(table, left=len(_LABELS))


def _error_lines(state: dict[str, Any], study_arguments: list[str]) -> list[str]:
    if not state["errors"]:
        return []
    lines = ["Commonest errors:"]
    for error in state["errors"][:_ERRORS_SHOWN]:
        lines.append(f"  {error['count']} {error['status']}: {_shortened(error['error'])}")
        if error["status"] == "failed":
            replay = ["replay", error["cell"], str(error["replication"]), *study_arguments]
            lines.append(f"    to see one: dmlsweep {shlex.join(replay)}")
    return lines


def _learner_failure_lines(state: dict[str, Any]) -> list[str]:
    count = state["total"]["learner_failures"]
    if not count:
        return []
    lines = [f"Learner failures, in {count} replications whose stacks did without them:"]
    for each in state["learner_failures"][:_ERRORS_SHOWN]:
        lines.append(f"  {each['count']}, as in {each['cell']}: {_shortened(each['error'])}")
    return lines


def _overdue_lines(state: dict[str, Any]) -> list[str]:
    lines = []
    for cell in state["cells"]:
        for note in cell["overdue"]:
            noted_at = time.strftime("%Y-%m-%d %H:%M", time.localtime(note["at"]))
            lines.append(
                f"  {cell['cell']}: replication {note['replication']} is overdue; it had run for "
                f"{note['seconds']:.0f} s at {noted_at} on {one_line(note['host'])}"
            )
    if not lines:
        return []
    return ["Taking far longer than usual (timeout_seconds sets a limit):", *lines]


def _shortened(message: str) -> str:
    return one_line(message)[:_CHARACTERS_SHOWN]
