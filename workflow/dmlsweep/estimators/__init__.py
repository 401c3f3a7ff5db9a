"""Estimators turn Data into an Estimate. Importing this loads nothing heavier than numpy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

import numpy as np

from dmlsweep import learners, plugins
from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.options import validate
from dmlsweep.errors import InfeasibleError, InputError, unknown
from dmlsweep.estimators.expand import expand
from dmlsweep.estimators.options import (
    CommonOptions,
    CrossFitOptions,
    PenaltyOptions,
    RigorousCrossFitOptions,
    fewest_rows,
)


@dataclass(frozen=True)
class Method:
    """`function` is "module:name" in this package, and takes (data, rng, options)."""

    function: str
    options: type[CommonOptions] = CommonOptions
    preset: Mapping[str, Any] = field(default_factory=dict)
    # Part of every cell's hash: raise it whenever the numbers change.
    revision: int = 1
    # False for the oracles and others that never read X, and so ignore `expand`.
    reads_controls: bool = True


def _cross_fitted(**preset: Any) -> Method:
    return Method("crossfit:cross_fit", CrossFitOptions, preset)


def _oracle(**preset: Any) -> Method:
    return Method("crossfit:cross_fit_on_true_terms", CrossFitOptions, preset, reads_controls=False)


_DSL = {"learners": ["lasso", "glm", "knn", "forest", "boosting"], "folds": 2, "pooling": "average"}
_PLUS_LIBRARY = [
    "lasso",
    "relaxed-lasso",
    "dictionary-lasso",
    "relaxed-dictionary-lasso",
    "ridge",
    "forest",
    "boosting",
]

DEFAULT_METHOD = "dsl-plus"
METHODS: dict[str, Method] = {
    "simple-ols": Method("ols:simple_ols", reads_controls=False),
    "naive-ols": Method("ols:naive_ols"),
    "oracle-ols": Method("ols:oracle_ols", reads_controls=False),
    "double-selection-oracle": Method("ols:double_selection_oracle", reads_controls=False),
    "lasso": Method("selection:lasso", PenaltyOptions),
    "post-lasso": Method("selection:post_lasso", PenaltyOptions),
    "indirect-post-lasso": Method("selection:indirect_post_lasso", PenaltyOptions),
    "double-selection": Method("selection:double_selection", PenaltyOptions),
    "dsl": _cross_fitted(**_DSL),
    "selected-dsl": Method("selected_dsl:selected_dsl", CrossFitOptions, _DSL),
    "dsl-plus": _cross_fitted(
        learners=_PLUS_LIBRARY, stacking="short", search=True, variance="jackknife"
    ),
    "dml-rf": _cross_fitted(learners=["random-forest"]),
    "dml-rf-tuned": _cross_fitted(learners=["tuned-forest"]),
    "dml-lasso": _cross_fitted(learners=["lasso"]),
    "dml-rlasso": Method("crossfit:cross_fit", RigorousCrossFitOptions, {"learners": "post-lasso"}),
    "dml-xgboost": _cross_fitted(learners=["xgboost"]),
    "dml-oracle-ols": _oracle(learners=["ols"]),
    "dml-oracle-lasso": _oracle(learners=["lasso"]),
    "naive-ml": _cross_fitted(
        learners=["random-forest"], treatment_learners=["zero"], folds=2, pooling="average"
    ),
}


def _options(method: str, options: Mapping[str, Any]) -> CommonOptions:
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    return validate(METHODS[method].options, {**METHODS[method].preset, **options}, method)


def resolve(method: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Check the options and fill in the defaults. A plug-in's pass through."""
    if plugins.is_reference(method):
        return dict(options)
    return dict(_options(method, options))


def reads_controls(method: str) -> bool:
    return plugins.is_reference(method) or METHODS[method].reads_controls


def library(options: Mapping[str, Any], nuisance: str) -> list[Any]:
    """The learners that resolved options use for the "outcome" or the "treatment"."""
    return options.get(f"{nuisance}_learners") or options.get("learners") or []


def revisions(method: str, options: Mapping[str, Any]) -> dict[str, int]:
    """The revision of each piece of built-in code that a built-in method runs."""
    used = [*library(options, "outcome"), *library(options, "treatment")]
    return {"method": METHODS[method].revision, **learners.revisions(used)}


def minimum_rows(method: str, options: Mapping[str, Any]) -> int:
    if plugins.is_reference(method) or "folds" not in options:
        return 4
    return fewest_rows(options["folds"])


def needs_pilot(method: str, options: Mapping[str, Any]) -> bool:
    """Whether a sweep should call `pilot` once per scenario, before the replications."""
    choices = max(len(library(options, nuisance)) for nuisance in ("outcome", "treatment"))
    return method == "selected-dsl" and choices > 1


def pilot(
    datasets: Iterable[Data], rng: np.random.Generator, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The options that name each nuisance's heaviest learner on `datasets`."""
    from dmlsweep.estimators.selected_dsl import choose_learners

    checked = validate(CrossFitOptions, options, "selected-dsl")
    return choose_learners((expand(data, checked.expand) for data in datasets), rng, checked)


def run(method: str, data: Data, rng: np.random.Generator, options: Mapping[str, Any]) -> Estimate:
    if plugins.is_reference(method):
        fit = plugins.load(method)(data, rng, **options)
        if not isinstance(fit, Estimate):
            raise InputError(f"{method} must return a dmlsweep.Estimate, not {type(fit).__name__}")
        return fit
    if data.imputations:
        raise InfeasibleError("a sweep does not impute missing controls")
    checked = _options(method, options)
    if METHODS[method].reads_controls:
        data = expand(data, checked.expand)
    return resolve_name(f"{__name__}.{METHODS[method].function}")(data, rng, checked)
