"""The built-in learners by name, and what is known of a learner without running it.

In a library, a learner is a built-in name, a `SuppliedLearner` name or a scikit-learn estimator.
Options are checked against this table while a study is read, so it names each function by a
string, and importing it loads no numerical library. `task.py` describes those functions.
"""

from collections.abc import Callable, Iterable
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

from dmlsweep.errors import unknown


class Learner(NamedTuple):
    # "module:name" in this package.
    function: str
    # Part of every cell's hash: raise it whenever the predictions change.
    revision: int = 1
    # Whether stacking clips its predictions to near the range of the training rows' targets.
    bounded: bool = True
    # The estimator's options that it reads.
    reads: tuple[str, ...] = ()


class SuppliedLearner(str):
    """The name of a learner in a plug-in. A subclass in `plugins` knows how to load it."""

    def prototype(self) -> Any:
        """A scikit-learn estimator, or a class or function that returns one."""
        raise NotImplementedError


_SETTINGS = ("settings",)
_FOREST = ("trees", "columns")
# Libraries are sorted into this order, so changing it changes stacks and their stored cells.
LEARNERS: dict[str, Learner] = {
    "lasso": Learner("linear.lasso:lasso", revision=4, reads=_SETTINGS),
    "relaxed-lasso": Learner("linear.lasso:relaxed_lasso", revision=4, reads=_SETTINGS),
    "dictionary-lasso": Learner("linear.dictionary:dictionary_lasso", revision=4, reads=_SETTINGS),
    "relaxed-dictionary-lasso": Learner(
        "linear.dictionary:relaxed_dictionary_lasso", revision=4, reads=_SETTINGS
    ),
    "post-lasso": Learner(
        "linear.rigorous:post_lasso", revision=2, reads=("penalty", "c", "gamma")
    ),
    "ridge": Learner("linear.ridge:ridge", revision=3),
    "glm": Learner("linear.glm:glm", revision=3),
    "ols": Learner("linear.least_squares:ols", bounded=False),
    "knn": Learner("knn:knn", revision=3, reads=_SETTINGS),
    "forest": Learner("trees.forest:forest", revision=3, reads=(*_SETTINGS, *_FOREST)),
    "random-forest": Learner("trees.forest:random_forest", revision=2, reads=_FOREST),
    "tuned-forest": Learner("trees.tuned_forest:tuned_forest", revision=2, reads=("trees",)),
    "boosting": Learner("trees.boosting:boosting", revision=2, reads=_SETTINGS),
    "xgboost": Learner("trees.xgb:xgboost", reads=_SETTINGS),
    "zero": Learner("zero:zero", bounded=False),
}


def _is_built_in(learner: Any) -> bool:
    return isinstance(learner, str) and learner in LEARNERS


def check_learner(learner: Any) -> Any:
    """Return `learner` if a library may hold it, and otherwise raise an InputError."""
    if _is_built_in(learner) or isinstance(learner, SuppliedLearner) or hasattr(learner, "fit"):
        return learner
    raise unknown("learner", learner, LEARNERS)


def names(library: Iterable[Any]) -> list[str]:
    """A name for each learner, for tables of weights. A repeated name gets its position added."""
    distinct: list[str] = []
    for position, learner in enumerate(library, start=1):
        name = learner.rpartition(":")[2] if isinstance(learner, str) else type(learner).__name__
        distinct.append(f"{name}-{position}" if name in distinct else name)
    return distinct


def revisions(library: Iterable[Any]) -> dict[str, int]:
    """The revision of each built-in learner in the library."""
    return {name: LEARNERS[name].revision for name in library if _is_built_in(name)}


def options_read(library: Iterable[Any]) -> set[str]:
    """The estimator's options that at least one learner in the library reads."""
    options: set[str] = set()
    for learner in library:
        if _is_built_in(learner):
            options.update(LEARNERS[learner].reads)
    return options


# Every option that exists for the sake of some learner.
OPTIONS = options_read(LEARNERS)


def is_bounded(learner: Any) -> bool:
    return _is_built_in(learner) and LEARNERS[learner].bounded


def load(learner: Any) -> Callable[..., Any]:
    """Import the learner's function, which takes a Batch and returns a Prediction for each task."""
    if _is_built_in(learner):
        return resolve_name(f"{__package__}.{LEARNERS[learner].function}")
    from dmlsweep.learners.external import scikit_learn

    source = learner.prototype() if isinstance(learner, SuppliedLearner) else learner
    return partial(scikit_learn, source, learner)
