"""The options of the built-in methods, which docs/methods.md and docs/selection.md describe.

Planning reads them in every job, so nothing here loads a numerical library.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from dmlsweep.core.estimands import ESTIMANDS, THETA, Estimand
from dmlsweep.core.key import Key
from dmlsweep.core.options import Number, Options, Whole
from dmlsweep.learners import registry as learners


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def _without_repeats(values: list[Any]) -> list[Any]:
    if any(value in values[:i] for i, value in enumerate(values)):
        raise ValueError("lists the same value twice")
    return values


def _in_standard_order(library: list[Any]) -> list[Any]:
    """Built-in learners in the registry's order, and then the user's own, as they were given.

    A stack is a set of learners, so each order of them gives the same numbers and stored cell.
    """
    built_in = [name for name in learners.LEARNERS if name in library]
    return built_in + [learner for learner in library if learner not in built_in]


_ONE_OR_MORE = (Field(min_length=1), BeforeValidator(_as_list), AfterValidator(_without_repeats))
Score = Literal["partialling-out", "instrumented"]
Scores = Annotated[list[Score], *_ONE_OR_MORE]
EstimandNames = Annotated[list[Literal[*ESTIMANDS]], *_ONE_OR_MORE]  # type: ignore[valid-type]
Library = Annotated[
    list[Annotated[Any, AfterValidator(learners.check_learner)]],
    *_ONE_OR_MORE,
    AfterValidator(_in_standard_order),
]


# The score of every cross-fitted estimand but θ.
AIPW_SCORE = "aipw"


def fewest_rows(folds: int) -> int:
    """Cross-fitting needs rows to test on in each fold, and rows to tune on outside it."""
    return max(20, 2 * folds)


class CommonOptions(Options):
    expand: Literal["none", "squares", "interactions", "both"] = "none"
    # None stands for θ, so that asking for it by name gives the same stored cell.
    estimand: EstimandNames | None = None

    @field_validator("estimand")
    @classmethod
    def _theta_is_the_default(cls, names: list[str] | None) -> list[str] | None:
        return None if names == [THETA.name] else names

    @property
    def estimands(self) -> list[Estimand]:
        return [THETA] if self.estimand is None else [ESTIMANDS[name] for name in self.estimand]

    @property
    def all_learners(self) -> list[Any]:
        return []

    def planned(self) -> list[Key]:
        """The estimates that these options ask for, before the data's arms and groups."""
        return [Key(estimand=estimand.name) for estimand in self.estimands]

    def unused(self) -> dict[str, str]:
        """The options that the others leave without effect, each with the reason."""
        return {}

    def implied(self) -> dict[str, Any]:
        """The options whose values the others decide."""
        return {}

    def published_variant(self) -> str | None:
        """The setting, if any, that Alanazi (2022) defines only for θ on plain data."""
        return None

    def shared_code(self) -> list[str]:
        """The names in `built_in.SHARED_REVISIONS` of the code that these options run."""
        names = ["least-squares"]
        if self.estimand is not None:
            names.append("average-effects")
        if self.expand != "none":
            names.append("expand")
        return names


class PenaltyOptions(CommonOptions):
    penalty: Literal["plug-in", "x-dependent", "cv"] = "plug-in"
    # A penalty from theory exceeds c times the noise's largest score with probability 1 − gamma.
    c: Number = Field(1.1, gt=0)
    # None stands for 0.1 / ln n.
    gamma: Number | None = Field(None, gt=0, lt=1)

    def unused(self) -> dict[str, str]:
        reasons = super().unused()
        if self.penalty == "cv":
            reasons["c"] = reasons["gamma"] = "the penalty is cross-validated"
        return reasons

    def shared_code(self) -> list[str]:
        names = [*super().shared_code(), "selection"]
        if self.penalty == "cv":
            names.append("cv-penalty")
        return names


class CrossFitOptions(CommonOptions):
    learners: Library
    # These replace `learners` for one nuisance.
    outcome_learners: Library | None = None
    treatment_learners: Library | None = None
    folds: Whole = Field(5, ge=2, le=100)
    # Solve the moment equation in each fold and average (DML1), or once over all rows (DML2).
    pooling: Literal["average", "pooled"] = "pooled"
    score: Scores = Field(default_factory=lambda: list[Score](["partialling-out"]))
    variance: Literal["sandwich", "jackknife", "published"] = "sandwich"
    repeats: Whole = Field(1, ge=1, le=1000)
    # Fit stacking weights within each training set, or once on the out-of-fold predictions.
    stacking: Literal["nested", "short"] = "nested"
    # Whether to search for confounding terms, and remove them from both residuals.
    search: bool = False
    settings: Literal["tuned", "published"] = "tuned"
    # None leaves the number of trees and of columns per split to the forest learner.
    trees: Whole | None = Field(None, ge=1, le=10_000)
    columns: Literal["third", "sqrt", "all"] | None = None
    # The largest share of its arm's weight that one row may carry. None sets it by the rows.
    weight_cap: Number | None = Field(None, gt=0, le=1)

    def library(self, role: str) -> list[Any]:
        """The learners for the "outcome". Any other role gets the treatment's."""
        specific = self.outcome_learners if role == "outcome" else self.treatment_learners
        return specific or self.learners

    @property
    def libraries(self) -> list[list[Any]]:
        return [self.library("outcome"), self.library("treatment")]

    @property
    def all_learners(self) -> list[Any]:
        return self.library("outcome") + self.library("treatment")

    @property
    def has_several_learners(self) -> bool:
        """Whether either nuisance has a stack."""
        return max(map(len, self.libraries)) > 1

    def planned(self) -> list[Key]:
        keys = []
        for estimand in self.estimands:
            if estimand.is_coefficient:
                keys += [Key(score, estimand.name) for score in self.score]
            else:
                keys.append(Key(AIPW_SCORE, estimand.name))
        return keys

    def unused(self) -> dict[str, str]:
        reasons = super().unused()
        unread = learners.OPTIONS - learners.options_read(self.all_learners)
        for key in sorted(unread & type(self).model_fields.keys()):
            reasons[key] = "none of its learners reads it"
        if not self.has_several_learners:
            reasons["stacking"] = "each nuisance has one learner"
        elif self.stacking == "nested":
            # `settings` also decides how a nested stack's inner folds are drawn.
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
        names = [*super().shared_code(), "cross-fitting"]
        if self.search:
            names += ["search", "selection"]
            if self.estimand is not None:
                names.append("plus-average-effects")
        return names


class RigorousCrossFitOptions(CrossFitOptions, PenaltyOptions):
    """For cross-fitted post-lassos, which have the options of both."""
