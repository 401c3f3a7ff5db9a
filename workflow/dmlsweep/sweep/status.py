"""How far a study is, from its result files alone."""

import shlex
import statistics
from collections import Counter
from typing import Any

from dmlsweep.sweep.store import CellStore
from dmlsweep.sweep.study import Entry, Study

_COUNTS = ("done", "failed", "infeasible", "missing")
_ERRORS_SHOWN = 5


def survey(study: Study) -> dict[str, Any]:
    """The counts and core-hours of each cell, their totals, and the errors, commonest first."""
    errors: dict[tuple[str, str], dict[str, Any]] = {}
    cells = [_survey_cell(study, entry, errors) for entry in study.entries]
    totals = {key: sum(cell[key] for cell in cells) for key in (*_COUNTS, "spent", "left")}
    ranked = sorted(errors.values(), key=lambda e: (e["status"] != "failed", -e["count"]))
    return {"name": study.settings.name, "cells": cells, "total": totals, "errors": ranked}


def _survey_cell(
    study: Study, entry: Entry, errors: dict[tuple[str, str], dict[str, Any]]
) -> dict[str, Any]:
    table = CellStore.of(study.results, entry.cell.folder).rows(range(entry.planned)).table
    # Each score repeats its replication's status and time.
    index, status, error, fitting, drawing = (
        table[name].to_pylist()[:: len(entry.cell.scores)]
        for name in ("replication", "status", "error", "seconds", "draw_seconds")
    )
    counts = Counter(status)
    for row in range(len(index)) if counts["ok"] < len(index) else ():
        if status[row] != "ok":
            example = {"cell": entry.cell.short_id, "replication": index[row]}
            first = {"status": status[row], "error": error[row], "count": 0, **example}
            errors.setdefault((status[row], error[row]), first)["count"] += 1
    seconds = [fit + draw for fit, draw in zip(fitting, drawing, strict=True)]
    usual = [each for each, state in zip(seconds, status, strict=True) if state != "failed"]
    # The median leaves out the loading and compiling that a job's first replication pays for.
    measured = statistics.median(usual) if len(usual) >= 3 else None
    missing = entry.planned - len(index)
    return {
        "cell": entry.cell.short_id,
        "scenario": entry.scenario.label,
        "estimator": entry.estimator.label,
        "done": counts["ok"],
        "failed": counts["failed"],
        "infeasible": counts["infeasible"],
        "missing": missing,
        "spent": sum(seconds) / 3600,
        "left": missing * (measured or entry.cost.seconds) / 3600,
        "measured_seconds": measured,
        "modelled_seconds": entry.cost.seconds,
    }


def as_text(state: dict[str, Any], study_arguments: list[str]) -> str:
    """`study_arguments` name the study in the commands that the text suggests."""
    names = ("cell", "scenario", "estimator")
    total = {**state["total"], "cell": "", "scenario": "total", "estimator": ""}
    table = [[*names, *_COUNTS, "core-h spent", "core-h left"]]
    for cell in (*state["cells"], total):
        counts = (str(cell[key]) for key in _COUNTS)
        hours = (f"{cell[key]:.3f}" for key in ("spent", "left"))
        table.append([*(_one_line(cell[key]) for key in names), *counts, *hours])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [
        "  ".join(
            text.ljust(width) if column < len(names) else text.rjust(width)
            for column, (text, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in table
    ]
    if state["errors"]:
        lines += ["", "Commonest errors:"]
    for error in state["errors"][:_ERRORS_SHOWN]:
        lines.append(f"  {error['count']} {error['status']}: {_one_line(error['error'])[:200]}")
        if error["status"] == "failed":
            replay = ["replay", error["cell"], str(error["replication"]), *study_arguments]
            lines.append(f"    to see one: dmlsweep {shlex.join(replay)}")
    return "\n".join(lines)


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
