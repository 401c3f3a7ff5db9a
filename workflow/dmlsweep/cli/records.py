"""Everything known about the results on a table, as plain values fit for JSON."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from dmlsweep.cli.fitting import MethodResult
from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate, Interval
from dmlsweep.core.source import Source

Record = dict[str, Any]
_FIGURES = ("estimate", "se", "ci_lower", "ci_upper", "p_value")


def source(data: Data) -> Source:
    assert data.source is not None, "these data did not come from a table"
    return data.source


def of_results(
    results: Sequence[MethodResult], data: Data, seed: int, level: float
) -> list[Record]:
    """One for each method, score, estimand, arm and group, whether estimated or refused."""
    shared = {"n": data.n, "level": level, "seed": seed, "version": version("dmlsweep")}
    shared |= _of_table(data)
    records = []
    for result in results:
        entries = [_of_estimate(fit) for fit in result.estimates] + [
            {**key._asdict(), **dict.fromkeys(_FIGURES), "error": reason}
            for key, reason in result.refusals.items()
        ]
        options = _plain(result.options)
        records += [
            {"method": result.method, **each, "options": options, **shared} for each in entries
        ]
    return records


def confidence_set(fit: Estimate) -> list[Interval]:
    """The set as a list of intervals: usually one, two for two rays, and none without a `ci`."""
    if fit.ci is None:
        return []
    return [fit.ci] if fit.gap is None else [(fit.ci[0], fit.gap[0]), (fit.gap[1], fit.ci[1])]


def _of_estimate(fit: Estimate) -> Record:
    figures = (fit.estimate, fit.se, *(fit.ci or (None, None)), fit.p_value)
    return _plain(
        {
            **fit.key._asdict(),
            **dict(zip(_FIGURES, figures, strict=True)),
            "confidence_set": confidence_set(fit) or None,
            "degrees_of_freedom": fit.degrees_of_freedom,
            "extras": {name: float(value) for name, value in fit.extras.items()},
            "warnings": fit.warnings,
            "robustness_value": fit.robustness_value,
            "split_estimates": fit.split_estimates,
            "out_of_fold_r2": fit.r_squared,
            "weights": fit.weights,
            "selected": fit.selected,
            "learner_failures": fit.learner_failures,
        }
    )


def _of_table(data: Data) -> Record:
    table = source(data)
    high = {role: levels[1] for role, levels in table.levels.items()}
    return {
        "outcome": table.outcome,
        "treatment": table.treatment,
        "treated": high.get("treatment"),
        "event": high.get("outcome"),
        "baseline": None if data.arms is None else data.arms[0],
        "controls": table.controls,
        "left_out": table.left_out,
        "absorbed": table.absorbed,
        "instruments": table.instruments,
        "sample_weights": table.weights,
        "by": table.by,
        "cluster": table.cluster,
        "clusters": None if data.clusters is None else data.clustering.count,
        "rows_without_outcome_or_treatment": table.without_outcome_or_treatment,
        "rows_with_zero_weight": table.zero_weight_rows,
        "incomplete_rows": table.incomplete_rows,
        "missing": table.missing,
        "coded_missing": table.coded_missing,
        "imputations": data.imputations,
        "notes": table.notes,
    }


def _plain(value: Any) -> Any:
    """JSON has neither infinities nor NaN, so they become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not np.isfinite(value) else value
