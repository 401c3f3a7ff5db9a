"""Our results beside the papers'."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtr, fdtrc, fdtri, ndtr, ndtri

from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.measures import summarise
from dmlsweep.report.papers import settings

AGREES, SD_DIFFERS, CLOSER = "agrees", "SD differs", "closer to the truth"
DIFFERS, LEFT_OUT = "differs", "left out"
# Every difference counts from this many of its Monte Carlo SEs.
BAND = 3
PAPERS_TRIM, PAPERS_LEVEL = 0.01, 0.95
# Under `settings: tuned`, these use learners that are not the papers'.
_TUNED = {"dsl", "selected-dsl", "dml-lasso", "dml-xgboost"}
_COLUMNS = [
    *("paper", "table", "scenario", "method", "expand", "score", "trimmed", "estimator", "series"),
    *("published_replications", "replications"),
    *("published_bias", "bias", "bias_mcse", "z", "bias_detectable", "tells_from_zero"),
    *("published_sd", "sd", "sd_mcse", "sd_z", "sd_detectable"),
    *("published_rejection", "rejection", "rejection_mcse", "rejection_z"),
    *("tuned", "closer", "verdict", "reason"),
]


def _cells(results: CollectedTables, summary: pd.DataFrame, scenario: str) -> list[Any]:
    return list(summary.iloc[results.cells_of(scenario)].itertuples())


def compare(results: CollectedTables, summary: pd.DataFrame) -> pd.DataFrame:
    """One row per published row and matching cell; `reason` says why any is left out."""
    found = [
        (paper, *match) for paper in settings.PAPERS for match in settings.rows(paper.file, results)
    ]
    versions = {False: summary}
    if any(row.get("trimmed") for _, row, _ in found):
        versions[True] = _trimmed_as_published(results, {scenario for *_, scenario in found})
    cells = {
        (scenario, trimmed): _cells(results, versions[trimmed], scenario)
        for scenario, trimmed in {(at, row.get("trimmed", False)) for _, row, at in found}
    }
    records = []
    for paper, row, scenario in found:
        trimmed = row.get("trimmed", False)
        theirs = {"paper": paper.name, "table": row["table"], "scenario": scenario}
        theirs |= {"method": row["method"], "expand": row.get("expand", "none")}
        theirs |= {"score": row.get("score"), "trimmed": trimmed, "series": row["method"]}
        theirs |= {
            f"published_{name}": row.get(name, np.nan)
            for name in ("replications", "bias", "sd", "rejection")
        }
        matching, reason = settings.matches(paper, row, cells[scenario, trimmed])
        if reason := settings.FAULTS.get(row.get("fault", ""), reason):
            records.append(theirs | {"verdict": LEFT_OUT, "reason": reason})
        else:
            records.extend(theirs | _beside(row, cell, results.level) for cell in matching)
    return pd.DataFrame(records, columns=_COLUMNS)


def _trimmed_as_published(results: CollectedTables, scenarios: set[str]) -> pd.DataFrame:
    cells = np.concatenate([results.cells_of(scenario) for scenario in scenarios])
    rows = results.rows[results.rows["cell"].isin(cells)]
    return summarise(replace(results, study=results.study | {"trim": PAPERS_TRIM}, rows=rows), True)


def differences(row: Mapping[str, Any], ours: Any) -> dict[str, Any]:
    """How far our bias and SD lie from a published row's, and how far they would have to."""
    count, sd = row["replications"], row.get("sd", np.nan)
    bias_error = np.hypot(row.get("sd", ours.sd) / np.sqrt(count), ours.bias_mcse)
    # An F test, as a z. A short run whose SD is low by chance also understates that SD's error.
    freedom, ratio = (ours.replications - 1, count - 1), (ours.sd / sd) ** 2
    below, above = fdtr(*freedom, ratio), fdtrc(*freedom, ratio)
    limits = np.sqrt(fdtri(*freedom, ndtr([-BAND, BAND])))
    return {
        "z": _z(ours.bias - row["bias"], bias_error),
        "bias_detectable": BAND * bias_error,
        # If not, any unbiased estimator would have agreed as well.
        "tells_from_zero": bool(abs(row["bias"]) > BAND * bias_error),
        "sd_z": np.sign(above - below) * ndtri(np.maximum(np.minimum(below, above), 1e-300)),
        "sd_detectable": sd * np.abs(limits - 1).max(),
    }


def _z(gap: float, error: float) -> float:
    return float(np.divide(gap, error)) if gap else 0.0


def _beside(row: Mapping[str, Any], cell: Any, level: float) -> dict[str, Any]:
    ours = {name: getattr(cell, name) for name in ("estimator", "score", "series", "replications")}
    if cell.replications < 2:
        return ours | {"verdict": LEFT_OUT, "reason": "the study has fewer than two estimates"}
    if not np.isfinite(cell.bias + cell.bias_mcse + cell.sd):
        return ours | {"verdict": LEFT_OUT, "reason": "an estimate of ours is too large to square"}
    # At another level, our intervals are not meant to miss as often as theirs.
    measures = ["bias", "sd", *["rejection"] * (level == PAPERS_LEVEL)]
    ours |= {name + end: getattr(cell, name + end) for name in measures for end in ("", "_mcse")}
    ours |= differences(row, cell)
    if "rejection" in row and "rejection" in ours and cell.intervals:
        theirs, count = row["rejection"], row["replications"]
        # Pooled, so that a rate of exactly 0 or 1 on one side does not make the error vanish.
        rate = (theirs * count + cell.rejection * cell.intervals) / (count + cell.intervals)
        error = np.sqrt(rate * (1 - rate) * (1 / count + 1 / cell.intervals))
        ours["rejection_z"] = _z(cell.rejection - theirs, error)
    tuned = cell.method in _TUNED and cell.options.get("settings") == "tuned"
    closer = abs(cell.bias) < abs(row["bias"])
    if abs(ours["z"]) > BAND:
        verdict = CLOSER if tuned and closer else DIFFERS
    else:
        verdict = SD_DIFFERS if abs(ours["sd_z"]) > BAND else AGREES
    return ours | {"tuned": tuned, "closer": closer, "verdict": verdict}


def improvement(results: CollectedTables, summary: pd.DataFrame) -> pd.DataFrame:
    """The bias of `dsl-plus`, never trimmed, beside the published bias of `dsl`."""
    records = []
    for row, scenario in settings.rows(settings.ALANAZI.file, results):
        if row["method"] != "dsl" or "fault" in row:
            continue
        for cell in _cells(results, summary, scenario):
            same_target = (cell.estimand, cell.arm, cell.group) == ("theta", "", "")
            if cell.method != "dsl-plus" or not same_target or np.isnan(cell.bias_mcse):
                continue
            detectable = differences(row, cell)["bias_detectable"]
            gap = abs(cell.bias) - abs(row["bias"])
            direction = "less biased" if gap < 0 else "more biased"
            kept = ("scenario", "estimator", "series", "replications", "bias", "bias_mcse", "sd")
            records.append(
                {name: getattr(cell, name) for name in kept}
                | {f"published_{n}": row[n] for n in ("table", "score", "trimmed", "bias", "sd")}
                | {"z": BAND * gap / detectable, "bias_detectable": detectable}
                | {"verdict": direction if abs(gap) > detectable else "within error"}
            )
    return pd.DataFrame(records)


def weights(results: CollectedTables, summary: pd.DataFrame) -> pd.DataFrame:
    """The mean stacking weights of `dsl` beside the dissertation's."""
    if results.weights.empty:
        return pd.DataFrame()
    names = ["scenario", "estimator", "nuisance", "learner"]
    ours = results.weights.set_index(names)["weight"].to_dict()
    records = []
    for row, scenario in settings.rows("alanazi2022_weights", results):
        cells = _cells(results, summary, scenario)
        for cell in settings.matches(settings.ALANAZI, row | {"method": "dsl"}, cells)[0]:
            for learner in settings.SUPER_LEARNER:
                key = (scenario, cell.estimator, row["nuisance"], learner)
                if key in ours:
                    reason = settings.FAULTS.get(row.get("fault", ""), "")
                    records.append((*key, row["table"], row[learner], ours[key], reason))
    return pd.DataFrame(records, columns=[*names, "table", "published_weight", "weight", "reason"])
