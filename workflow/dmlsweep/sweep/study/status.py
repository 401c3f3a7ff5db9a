"""How far a study is, from its result files."""

import shlex
import statistics
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from dmlsweep.core.text import aligned, one_line
from dmlsweep.sweep.study.grid import Study, StudyCell
from dmlsweep.sweep.study.plan import measured_seconds
from dmlsweep.sweep.worker import audit

_COUNTS = ("done", "failed", "infeasible", "missing")
_SHOWN = 5

# By status and text.
Tally = dict[tuple[str, str], dict[str, Any]]


def survey(study: Study) -> dict[str, Any]:
    """The counts and core-hours of each cell, their totals, and the errors, commonest first."""
    budget = audit.Budget(only_looking=True)
    study.check_stored(budget)
    errors: Tally = {}
    learner_failures: Tally = {}
    cells = [_survey_cell(study, entry, errors, learner_failures) for entry in study.entries]
    summed = (*_COUNTS, "learner_failures", "spent", "left")
    return {
        "name": study.settings.name,
        "cells": cells,
        "total": {key: sum(cell[key] for cell in cells) for key in summed},
        "errors": _ranked(errors),
        "learner_failures": _ranked(learner_failures),
        "unchecked": sorted(budget.put_off),
    }


def _ranked(tally: Tally) -> list[dict[str, Any]]:
    return sorted(tally.values(), key=lambda each: (each["status"] != "failed", -each["count"]))


def _survey_cell(
    study: Study, entry: StudyCell, errors: Tally, learner_failures: Tally
) -> dict[str, Any]:
    store = study.store(entry)
    held = store.held(range(entry.planned))
    rows = held.rows
    statuses = rows.statuses()
    index, status, error, failures, fitting, drawing = rows.columns(
        "replication", "status", "error", "learner_failures", "seconds", "draw_seconds"
    )
    _add_up(errors, entry, zip(index, status, error, strict=True))
    _add_up(learner_failures, entry, zip(index, ["ok"] * len(index), failures, strict=True))
    # Each row repeats its replication's time.
    seconds = {i: fit + draw for i, fit, draw in zip(index, fitting, drawing, strict=True)}
    usual = [each for i, each in seconds.items() if statuses[i] != "failed"]
    counts, missing = Counter(statuses.values()), entry.planned - len(statuses)
    each = measured_seconds(entry.cell, held) if missing else None
    overdue = [note for note in store.overdue() if note["replication"] not in statuses]
    return {
        "cell": entry.cell.short_id,
        "scenario": entry.scenario.label,
        "estimator": entry.estimator.label,
        "done": counts["ok"],
        "failed": counts["failed"],
        "infeasible": counts["infeasible"],
        "missing": missing,
        "learner_failures": len({i for i, text in zip(index, failures, strict=True) if text}),
        "overdue": [note for note in overdue if note["replication"] < entry.planned],
        "spent": sum(seconds.values()) / 3600,
        "left": missing * (each or entry.cost.seconds) / 3600,
        # The median leaves out the loading and compiling that a job's first replication pays for.
        "measured_seconds": statistics.median(usual) if len(usual) >= 3 else None,
        "modelled_seconds": entry.cost.seconds,
    }


def _add_up(tally: Tally, entry: StudyCell, found: Iterable[tuple[int, str, str | None]]) -> None:
    """Count the replications that have each text."""
    for index, status, text in dict.fromkeys(each for each in found if each[2] is not None):
        example = {"cell": entry.cell.short_id, "replication": index}
        first = {"status": status, "error": text, "count": 0, **example}
        tally.setdefault((status, str(text)), first)["count"] += 1


def as_text(state: dict[str, Any], study_arguments: list[str]) -> str:
    """`study_arguments` name the study in the commands that the text suggests."""
    names = ("cell", "scenario", "estimator")
    total = {**state["total"], "cell": "", "scenario": "total", "estimator": ""}
    table = [[*names, *_COUNTS, "core-h spent", "core-h left"]]
    for cell in (*state["cells"], total):
        counts = (str(cell[key]) for key in _COUNTS)
        hours = (f"{cell[key]:.3f}" for key in ("spent", "left"))
        table.append([*(cell[key] for key in names), *counts, *hours])
    lines = [aligned(table, left=len(names))]
    if state["errors"]:
        lines += ["", "Commonest errors:"]
    for error in state["errors"][:_SHOWN]:
        lines.append(f"  {error['count']} {error['status']}: {one_line(error['error'])[:200]}")
        if error["status"] == "failed":
            replay = ["replay", error["cell"], str(error["replication"]), *study_arguments]
            lines.append(f"    to see one: dmlsweep {shlex.join(replay)}")
    if count := total["learner_failures"]:
        lines += ["", f"Learner failures, in {count} replications whose stacks did without them:"]
    for each in state["learner_failures"][:_SHOWN]:
        lines.append(f"  {each['count']}, as in {each['cell']}: {one_line(each['error'])[:200]}")
    if overdue := [(cell, note) for cell in state["cells"] for note in cell["overdue"]]:
        lines += ["", "Taking far longer than usual (timeout_seconds sets a limit):"]
    for cell, note in overdue:
        seen = time.strftime("%Y-%m-%d %H:%M", time.localtime(note["at"]))
        lines.append(
            f"  {cell['cell']}: replication {note['replication']} is overdue; it had run for "
            f"{note['seconds']:.0f} s at {seen} on {one_line(note['host'])}"
        )
    if count := len(state["unchecked"]):
        lines += ["", f"{count} cells of an earlier release will be checked when the sweep starts."]
    return "\n".join(lines)
