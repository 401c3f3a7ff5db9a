"""The built-in methods by name. Importing this loads nothing heavier than numpy."""

from collections.abc import Mapping
from typing import Any

from dmlsweep.core.estimands import ESTIMANDS, THETA, Feature
from dmlsweep.errors import unknown
from dmlsweep.estimators.built_in import BuiltInMethod, Declaration
from dmlsweep.estimators.dsl_plus import settings
from dmlsweep.estimators.options import (
    CrossFitOptions,
    PenaltyOptions,
    RigorousCrossFitOptions,
)

_ALL_FEATURES = frozenset(Feature)
_NOT_OF_COMPLIERS = tuple(each for each in ESTIMANDS.values() if not each.of_compliers)
_WITH_INSTRUMENTS = tuple(each for each in ESTIMANDS.values() if Feature.INSTRUMENTS in each.allows)


def _least_squares(function: str, description: str, **declared: Any) -> Declaration:
    defaults: dict[str, Any] = {
        "estimands": _NOT_OF_COMPLIERS,
        "supports": _ALL_FEATURES - {Feature.INSTRUMENTS},
    }
    return Declaration(f"linear.ols:{function}", description, **defaults | declared)


def _selection(function: str, description: str, *further: Feature) -> Declaration:
    supports = frozenset({Feature.ABSORB, Feature.WEIGHTS, *further})
    return Declaration(
        f"linear.selection:{function}", description, PenaltyOptions, supports=supports
    )


def _cross_fitted(description: str, preset: Mapping[str, Any], **declared: Any) -> Declaration:
    defaults: dict[str, Any] = {
        "function": "cross_fitted:on_controls",
        "options": CrossFitOptions,
        "estimands": tuple(ESTIMANDS.values()),
        "supports": _ALL_FEATURES,
    }
    return Declaration(description=description, preset=preset, **defaults | declared)


_ORACLE: dict[str, Any] = {"oracle": True, "reads_controls": False}
_CROSS_FITTED_ORACLE = {"function": "cross_fitted:on_true_terms", **_ORACLE}
# As in Alanazi (2022).
_DSL = {"learners": ["lasso", "glm", "knn", "forest", "boosting"], "folds": 2, "pooling": "average"}

DEFAULT_METHOD = "dsl-plus"
METHODS: dict[str, Declaration] = {
    "simple-ols": _least_squares(
        "simple_ols", "Least squares without controls", reads_controls=False
    ),
    "naive-ols": _least_squares("naive_ols", "Least squares on all controls"),
    "oracle-ols": _least_squares(
        "oracle_ols", "Least squares on the outcome's true terms", **_ORACLE
    ),
    "double-selection-oracle": _least_squares(
        "double_selection_oracle", "Least squares on the true terms of both equations", **_ORACLE
    ),
    "2sls": _least_squares(
        "naive_ols",
        "Two-stage least squares on all controls",
        estimands=_WITH_INSTRUMENTS,
        supports=_ALL_FEATURES - {Feature.ARMS},
        needs=frozenset({Feature.INSTRUMENTS}),
    ),
    "lasso": _selection("lasso", "The lasso's own coefficient of the treatment"),
    "post-lasso": _selection("post_lasso", "Least squares on the lasso's choice for the outcome"),
    "indirect-post-lasso": _selection(
        "indirect_post_lasso", "Least squares on the treatment's post-lasso residual"
    ),
    "double-selection": _selection(
        "double_selection",
        "Least squares on the lasso's choices for the outcome and for the treatment",
        Feature.ARMS,
        Feature.GROUPS,
    ),
    "dsl": _cross_fitted("The Double Super Learner: cross-fitted stacks of five learners", _DSL),
    "selected-dsl": _cross_fitted(
        "The Double Super Learner with the heaviest learners of a pilot",
        _DSL,
        function="selected_dsl:selected_dsl",
        pilots=True,
    ),
    "dsl-plus": _cross_fitted(
        "A search for confounding terms, with cross-fitted learners for the rest",
        {"learners": settings.LIBRARY, "stacking": "short", "search": True},
        revision=2,
    ),
    "dml-rf": _cross_fitted("Cross-fitted random forests", {"learners": ["random-forest"]}),
    "dml-rf-tuned": _cross_fitted("Cross-fitted tuned forests", {"learners": ["tuned-forest"]}),
    "dml-lasso": _cross_fitted("Cross-fitted lassos", {"learners": ["lasso"]}),
    "dml-rlasso": _cross_fitted(
        "Cross-fitted post-lassos with a penalty from theory",
        {"learners": "post-lasso"},
        options=RigorousCrossFitOptions,
    ),
    "dml-xgboost": _cross_fitted("Cross-fitted xgboost", {"learners": ["xgboost"]}),
    "dml-oracle-ols": _cross_fitted(
        "Cross-fitted least squares on the true terms",
        {"learners": ["ols"]},
        **_CROSS_FITTED_ORACLE,
    ),
    "dml-oracle-lasso": _cross_fitted(
        "Cross-fitted lassos on the true terms", {"learners": ["lasso"]}, **_CROSS_FITTED_ORACLE
    ),
    "naive-ml": _cross_fitted(
        "A forest for the outcome alone, which leaves the treatment confounded",
        {
            "learners": ["random-forest"],
            "treatment_learners": ["zero"],
            "folds": 2,
            "pooling": "average",
        },
        estimands=(THETA,),
        supports=frozenset({Feature.ABSORB, Feature.WEIGHTS}),
    ),
}


def _declaration(name: str) -> Declaration:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]


def built_in_method(name: str, options: Mapping[str, Any]) -> BuiltInMethod:
    """The method with its options checked and its defaults filled in."""
    method = BuiltInMethod(name, _declaration(name), options)
    method.check_options()
    return method


def used_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `options` that the method would use, given the others."""
    declared = _declaration(name)
    known = {key: value for key, value in options.items() if key in declared.options.model_fields}
    unused = declared.unused(declared.validated(name, known))
    return {key: value for key, value in known.items() if key not in unused}
