"""The options of the built-in estimators. Nothing here loads a numerical library."""

from itertools import chain
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from dmlsweep.core.key import Key
from dmlsweep.core.options import Number, Options, Whole
from dmlsweep.learners import registry as learners


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def _without_repeats(values: list[Any]) -> list[Any]:
    if any(value in values[:i] for i, value in enumerate(values)):
        raise ValueError("lists the same value twice")
    return values


_ONE_OR_MORE = (Field(min_length=1), BeforeValidator(_as_list), AfterValidator(_without_repeats))
Score = Literal["partialling-out", "instrumented"]
Scores = Annotated[list[Score], *_ONE_OR_MORE]
Estimand = Literal["theta", "ate", "att", "sample-att", "late"]
Estimands = Annotated[list[Estimand], *_ONE_OR_MORE]
# The averages over a binary treatment's effects, which one model gives together.
AVERAGES = ("ate", "att", "sample-att")
Library = Annotated[list[Annotated[Any, AfterValidator(learners.checked)]], *_ONE_OR_MORE]


def fewest_rows(folds: int) -> int:
    """Cross-fitting needs rows to test on in each fold, and rows to tune on outside it."""
    return max(20, 2 * folds)


class CommonOptions(Options):
    expand: Literal["none", "squares", "interactions", "both"] = "none"
    # None stands for theta.
    estimand: Estimands | None = None

    @field_validator("estimand")
    @classmethod
    def _theta_is_the_default(cls, estimands: list[str] | None) -> list[str] | None:
        return None if estimands == ["theta"] else estimands

    @property
    def estimands(self) -> list[str]:
        return list(self.estimand or ["theta"])

    @property
    def libraries(self) -> list[list[Any]]:
        """The learners for the outcome, and those for the treatment."""
        return []

    def planned(self) -> list[Key]:
        return [Key(estimand=estimand) for estimand in self.estimands]

    def unused(self) -> dict[str, str]:
        """Why each option that the others leave without effect has none."""
        return {}

    def implied(self) -> dict[str, Any]:
        """The options whose values the others decide."""
        return {}

    def published_variant(self) -> str | None:
        """The setting, if any, that the dissertation defines for the plain model alone."""
        return None

    def shared_code(self) -> list[str]:
        """The names in `built_in.SHARED_REVISIONS` of the code that these options run."""
        averages = ["average-effects"] * (self.estimand is not None)
        return ["least-squares", *averages, *["expand"] * (self.expand != "none")]


class PenaltyOptions(CommonOptions):
    penalty: Literal["plug-in", "x-dependent", "cv"] = "plug-in"
    c: Number = Field(1.1, gt=0)
    # None stands for 0.1 / ln n.
    gamma: Number | None = Field(None, gt=0, lt=1)

    def unused(self) -> dict[str, str]:
        from_theory = ("c", "gamma") if self.penalty == "cv" else ()
        return super().unused() | dict.fromkeys(from_theory, "the penalty is cross-validated")

    def shared_code(self) -> list[str]:
        return [*super().shared_code(), "selection", *["cv-penalty"] * (self.penalty == "cv")]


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
    # The largest share of its arm's weight that one row may carry. None sets it by the rows.
    weight_cap: Number | None = Field(None, gt=0, le=1)

    @property
    def libraries(self) -> list[list[Any]]:
        return [own or self.learners for own in (self.outcome_learners, self.treatment_learners)]

    def planned(self) -> list[Key]:
        scores = {"theta": self.score}
        return [Key(s, name) for name in self.estimands for s in scores.get(name, ["aipw"])]

    def unused(self) -> dict[str, str]:
        reasons = super().unused()
        read = learners.options_read(chain(*self.libraries))
        for key in sorted((learners.OPTIONS - read) & type(self).model_fields.keys()):
            reasons[key] = "none of its learners reads it"
        if max(map(len, self.libraries)) == 1:
            reasons["stacking"] = "each nuisance has one learner"
        elif self.stacking == "nested":
            # It also decides how the inner folds are drawn.
            reasons.pop("settings", None)
        if self.estimand is None:
            reasons["weight_cap"] = "theta weighs no rows by their propensity"
        if self.outcome_learners and self.treatment_learners:
            reasons["learners"] = "outcome_learners and treatment_learners replace it"
        return reasons | dict.fromkeys(self.implied(), "a search ends in one least-squares fit")

    def implied(self) -> dict[str, Any]:
        return {"variance": "jackknife", "pooling": "pooled"} if self.search else {}

    def published_variant(self) -> str | None:
        if "instrumented" in self.score:
            return "score: instrumented"
        return "variance: published" if self.variance == "published" else None

    def shared_code(self) -> list[str]:
        searched = ["search", "selection", *["plus-average-effects"] * (self.estimand is not None)]
        return [*super().shared_code(), "cross-fitting", *searched * self.search]


class RigorousCrossFitOptions(CrossFitOptions, PenaltyOptions):
    pass
