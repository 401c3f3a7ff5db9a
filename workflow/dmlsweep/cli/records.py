"""Everything known about one method's result on a table, as plain values fit for JSON."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dmlsweep.core.data import Data, Source
from dmlsweep.core.estimate import Estimate

Record = dict[str, Any]
_FIGURES = ("estimate", "se", "ci_lower", "ci_upper", "p_value")


def source(data: Data) -> Source:
    assert data.source is not None, "these data did not come from a table"
    return data.source


def of_fit(fit: Estimate, data: Data, about: Mapping[str, Any]) -> Record:
    """`about` holds the method's name, and whatever else says how it was run."""
    figures = (fit.estimate, fit.se, *(fit.ci or (None, None)), fit.p_value)
    return {
        "method": about["method"],
        **{key: _finite(value) for key, value in zip(_FIGURES, figures, strict=True)},
        "n": data.n,
        "score": fit.score,
        "degrees_of_freedom": _finite(fit.degrees_of_freedom),
        "robustness_value": _finite(fit.robustness_value),
        "split_estimates": [float(value) for value in fit.split_estimates],
        "out_of_fold_r2": {name: _finite(value) for name, value in fit.r_squared.items()},
        "weights": fit.weights,
        "selected": fit.selected,
        "learner_failures": fit.learner_failures,
        **about,
        **_of_table(data),
    }


def of_refusal(error: Exception, data: Data, about: Mapping[str, Any]) -> Record:
    return {**about, **dict.fromkeys(_FIGURES), "n": data.n, "error": str(error), **_of_table(data)}


def label(record: Record) -> str:
    """The method's name, with its score where that is not the usual one."""
    usual = record.get("score", "none") in ("none", "partialling-out")
    return record["method"] if usual else f"{record['method']} ({record['score']})"


def _of_table(data: Data) -> Record:
    table = source(data)
    high = {role: levels[1] for role, levels in table.levels.items()}
    return {
        "outcome": table.outcome,
        "treatment": table.treatment,
        "treated": high.get("treatment"),
        "event": high.get("outcome"),
        "controls": table.controls,
        "left_out": table.left_out,
        "cluster": table.cluster,
        "clusters": None if data.clusters is None else int(data.clusters.max()) + 1,
        "rows_without_outcome_or_treatment": table.without_outcome_or_treatment,
        "incomplete_rows": table.incomplete_rows,
        "missing": table.missing,
        "imputations": data.imputations,
    }


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and np.isfinite(value) else None
