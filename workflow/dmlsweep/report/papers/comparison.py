"""Whether our results agree with the published ones, to within Monte Carlo error.

The two simulations are independent, and each has an error, so every difference is expressed as a
two-sample z statistic and counts from |z| > BAND. In the formulas, b is a bias, s an SD and R a
number of replications. A prime marks the paper's: b′, s′ and R′.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtr, fdtrc, fdtri, ndtr, ndtri

from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.keys import has_default_target
from dmlsweep.report.measures import summarise, with_mcses
from dmlsweep.report.papers import settings

AGREES = "agrees"
SD_DIFFERS = "SD differs"
CLOSER = "closer to the truth"
DIFFERS = "differs"
LEFT_OUT = "left out"
# Among the many rows of a reproduction, some would pass a limit of two by chance.
BAND = 3
# The share that Alanazi (2022) drops at each end, in the rows that are trimmed.
_PUBLISHED_TRIM = 0.01
# The level of the intervals behind the published rates of rejection.
_PUBLISHED_LEVEL = 0.95
# Under `settings: tuned`, these use learners that are not the papers'.
_TUNABLE_METHODS = {"dsl", "selected-dsl", "dml-lasso", "dml-xgboost"}
_COLUMNS = [
    *("paper", "table", "scenario", "method", "expand", "score", "trimmed", "estimator", "series"),
    *("published_replications", "replications"),
    *("published_bias", "bias", "bias_mcse", "z", "bias_detectable", "tells_from_zero"),
    *("published_sd", "sd", "sd_mcse", "sd_z", "sd_detectable"),
    *("published_rejection", "rejection", "rejection_mcse", "rejection_z"),
    *("tuned", "closer", "verdict", "reason"),
]


def compare(results: CollectedTables, summary: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each published row and matching cell. `reason` says why any is left out."""
    published = []
    for paper in settings.PAPERS:
        for row, scenario in settings.published_rows(paper.file, results):
            published.append((paper, row, scenario))
    trimmed_scenarios = {scenario for _, row, scenario in published if row.get("trimmed")}
    trimmed_cells = _cells_trimmed_as_published(results, trimmed_scenarios)
    scenarios = {scenario for _, _, scenario in published}
    untrimmed_cells = {name: _scenario_cells(results, summary, name) for name in scenarios}

    records = []
    for paper, row, scenario in published:
        cells = trimmed_cells[scenario] if row.get("trimmed") else untrimmed_cells[scenario]
        matching, reason = settings.matching_cells(paper, row, cells)
        reason = settings.FAULTS.get(row.get("fault", ""), reason)
        record = _published_record(paper, row, scenario)
        if reason:
            records.append(record | {"verdict": LEFT_OUT, "reason": reason})
        else:
            records += [record | _compare_cell(row, cell, results.level) for cell in matching]
    return pd.DataFrame(records, columns=_COLUMNS)


def _scenario_cells(results: CollectedTables, summary: pd.DataFrame, scenario: str) -> list[Any]:
    return list(summary.iloc[results.cells_of(scenario)].itertuples())


def _cells_trimmed_as_published(
    results: CollectedTables, scenarios: set[str]
) -> dict[str, list[Any]]:
    """Summarise these scenarios' cells with the paper's trimming, whatever the study's is."""
    if not scenarios:
        return {}
    cells = np.concatenate([results.cells_of(scenario) for scenario in scenarios])
    subset = replace(
        results,
        study=results.study | {"trim": _PUBLISHED_TRIM},
        rows=results.rows[results.rows["cell"].isin(cells)],
    )
    summary = summarise(subset, trimmed=True)
    return {scenario: _scenario_cells(results, summary, scenario) for scenario in scenarios}


def _published_record(
    paper: settings.Paper, row: Mapping[str, Any], scenario: str
) -> dict[str, Any]:
    record = {
        "paper": paper.name,
        "table": row["table"],
        "scenario": scenario,
        "method": row["method"],
        "expand": row.get("expand", "none"),
        "score": row.get("score"),
        "trimmed": row.get("trimmed", False),
        "series": row["method"],
    }
    for name in ("replications", "bias", "sd", "rejection"):
        record[f"published_{name}"] = row.get(name, np.nan)
    return record


def _compare_cell(row: Mapping[str, Any], cell: Any, level: float) -> dict[str, Any]:
    """Return our side of a comparison with a published row, with its statistics and verdict."""
    ours = {name: getattr(cell, name) for name in ("estimator", "score", "series", "replications")}
    if cell.replications < 2:
        return ours | {"verdict": LEFT_OUT, "reason": "the study has fewer than two estimates"}
    if not np.isfinite(cell.bias + cell.bias_mcse + cell.sd):
        return ours | {"verdict": LEFT_OUT, "reason": "an estimate of ours is too large to square"}
    ours |= {name: getattr(cell, name) for name in with_mcses("bias", "sd")}
    ours |= differences(row, cell)
    # At another level, our intervals are not meant to miss as often as theirs.
    if level == _PUBLISHED_LEVEL:
        ours |= {name: getattr(cell, name) for name in with_mcses("rejection")}
        if "rejection" in row and cell.intervals:
            ours["rejection_z"] = _rejection_z(row, cell)

    tuned = cell.method in _TUNABLE_METHODS and cell.options.get("settings") == "tuned"
    closer = abs(cell.bias) < abs(row["bias"])
    if abs(ours["z"]) > BAND:
        verdict = CLOSER if tuned and closer else DIFFERS
    elif abs(ours["sd_z"]) > BAND:
        verdict = SD_DIFFERS
    else:
        verdict = AGREES
    return ours | {"tuned": tuned, "closer": closer, "verdict": verdict}


def differences(row: Mapping[str, Any], ours: Any) -> dict[str, Any]:
    """Test our bias and SD against a published row's.

        z                (b − b′) / SE, where SE = √(MCSE(b)² + s′² / R′)
        bias_detectable  BAND · SE, the difference at which |z| reaches BAND
        tells_from_zero  whether |b′| exceeds that; if not, any unbiased estimator would agree
        sd_z             Φ⁻¹(F(s² / s′²)), where F is the distribution function of F(R − 1, R′ − 1)
        sd_detectable    the larger of the two differences |s − s′| at which |sd_z| reaches BAND

    Where the paper gives no s′, s stands in for it in SE. The SDs are compared by an F test, which
    assumes normal estimates, because a short run whose SD is low by chance also understates the
    MCSE of that SD.
    """
    their_count = row["replications"]
    their_sd = row.get("sd", np.nan)
    bias_se = np.hypot(row.get("sd", ours.sd) / np.sqrt(their_count), ours.bias_mcse)

    degrees_of_freedom = (ours.replications - 1, their_count - 1)
    variance_ratio = (ours.sd / their_sd) ** 2
    lower_tail = fdtr(*degrees_of_freedom, variance_ratio)
    upper_tail = fdtrc(*degrees_of_freedom, variance_ratio)
    # The smaller tail keeps its digits, and the floor keeps z finite.
    smaller_tail = np.maximum(np.minimum(lower_tail, upper_tail), 1e-300)
    critical_sd_ratios = np.sqrt(fdtri(*degrees_of_freedom, ndtr([-BAND, BAND])))
    return {
        "z": _z_statistic(ours.bias - row["bias"], bias_se),
        "bias_detectable": BAND * bias_se,
        "tells_from_zero": bool(abs(row["bias"]) > BAND * bias_se),
        "sd_z": np.sign(upper_tail - lower_tail) * ndtri(smaller_tail),
        "sd_detectable": their_sd * np.abs(critical_sd_ratios - 1).max(),
    }


def _rejection_z(row: Mapping[str, Any], cell: Any) -> float:
    """Return (p − p′) / √(p̄ (1 − p̄) (1 / R + 1 / R′)), for the two rates of non-coverage.

    p̄ pools them, so that a rate of exactly 0 or 1 on one side does not make the error vanish.
    """
    their_count = row["replications"]
    misses = row["rejection"] * their_count + cell.rejection * cell.intervals
    pooled = misses / (their_count + cell.intervals)
    se = np.sqrt(pooled * (1 - pooled) * (1 / their_count + 1 / cell.intervals))
    return _z_statistic(cell.rejection - row["rejection"], se)


def _z_statistic(difference: float, se: float) -> float:
    """No difference gives 0, even if the SE is zero too."""
    return float(np.divide(difference, se)) if difference else 0.0


def compare_dsl_plus(results: CollectedTables, summary: pd.DataFrame) -> pd.DataFrame:
    """Compare the bias of `dsl-plus`, never trimmed, with the published bias of `dsl`.

    Here z = (|b| − |b′|) / SE, with the SE of `differences`.
    """
    ours = ("scenario", "estimator", "series", "replications", "bias", "bias_mcse", "sd")
    theirs = ("table", "score", "trimmed", "bias", "sd")
    records = []
    for row, scenario in settings.published_rows(settings.ALANAZI.file, results):
        if row["method"] != "dsl" or "fault" in row:
            continue
        for cell in _scenario_cells(results, summary, scenario):
            if cell.method != "dsl-plus" or not has_default_target(cell):
                continue
            if np.isnan(cell.bias_mcse):
                continue
            detectable = differences(row, cell)["bias_detectable"]
            difference = abs(cell.bias) - abs(row["bias"])
            if difference < -detectable:
                verdict = "less biased"
            elif difference > detectable:
                verdict = "more biased"
            else:
                verdict = "within error"
            record = {name: getattr(cell, name) for name in ours}
            record |= {f"published_{name}": row[name] for name in theirs}
            record["z"] = BAND * difference / detectable
            record["bias_detectable"] = detectable
            record["verdict"] = verdict
            records.append(record)
    return pd.DataFrame(records)


def compare_weights(results: CollectedTables, summary: pd.DataFrame) -> pd.DataFrame:
    """List the mean stacking weights of `dsl` with those of Alanazi (2022)."""
    if results.weights.empty:
        return pd.DataFrame()
    names = ["scenario", "estimator", "nuisance", "learner"]
    ours = results.weights.set_index(names)["weight"].to_dict()
    records = []
    for row, scenario in settings.published_rows("alanazi2022_weights", results):
        reason = settings.FAULTS.get(row.get("fault", ""), "")
        cells = _scenario_cells(results, summary, scenario)
        matching, _ = settings.matching_cells(settings.ALANAZI, row | {"method": "dsl"}, cells)
        for cell in matching:
            for learner in settings.SUPER_LEARNER:
                key = (scenario, cell.estimator, row["nuisance"], learner)
                if key in ours:
                    records.append((*key, row["table"], row[learner], ours[key], reason))
    return pd.DataFrame(records, columns=[*names, "table", "published_weight", "weight", "reason"])
