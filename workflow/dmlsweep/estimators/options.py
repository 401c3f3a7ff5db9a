"""The options of the built-in estimators. Nothing here loads a numerical library."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from dmlsweep import learners
from dmlsweep.core.options import Number, Options, Whole


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def _without_repeats(values: list[Any]) -> list[Any]:
    if any(value in values[:i] for i, value in enumerate(values)):
        raise ValueError("lists the same value twice")
    return values


_ONE_OR_MORE = (Field(min_length=1), BeforeValidator(_as_list), AfterValidator(_without_repeats))
Score = Literal["partialling-out", "instrumented"]
Scores = Annotated[list[Score], *_ONE_OR_MORE]
Library = Annotated[list[Annotated[Any, AfterValidator(learners.checked)]], *_ONE_OR_MORE]


def fewest_rows(folds: int) -> int:
    """Cross-fitting needs rows to test on in each fold, and rows to tune on outside it."""
    return max(20, 2 * folds)


class CommonOptions(Options):
    expand: Literal["none", "squares", "interactions", "both"] = "none"


class PenaltyOptions(CommonOptions):
    penalty: Literal["plug-in", "x-dependent", "cv"] = "plug-in"
    c: Number = Field(1.1, gt=0)
    # None stands for 0.1 / ln n.
    gamma: Number | None = Field(None, gt=0, lt=1)


class CrossFitOptions(CommonOptions):
    learners: Library
    # These replace `learners` for one nuisance.
    outcome_learners: Library | None = None
    treatment_learners: Library | None = None
    folds: Whole = Field(5, ge=2, le=100)
    pooling: Literal["average", "pooled"] = "pooled"
    score: Scores = Field(default_factory=lambda: list[Score](["partialling-out"]))
    variance: Literal["sandwich", "jackknife", "published"] = "sandwich"
    repeats: Whole = Field(1, ge=1, le=1000)
    stacking: Literal["nested", "short"] = "nested"
    # Whether to search for confounding terms, and remove them from both residuals.
    search: bool = False
    settings: Literal["tuned", "published"] = "tuned"
    # None leaves the number of trees and of columns per split to the forest learner.
    trees: Whole | None = Field(None, ge=1, le=10_000)
    columns: Literal["third", "sqrt", "all"] | None = None


class RigorousCrossFitOptions(CrossFitOptions, PenaltyOptions):
    pass
