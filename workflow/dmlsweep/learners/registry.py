"""Learners predict one column from X. Importing this loads no numerical library.

`task.py` describes what a learner is given and returns.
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
    # Whether its predictions are held near the range of the training rows' targets.
    bounded: bool = True
    # The estimator's options that it reads.
    reads: tuple[str, ...] = ()


class Supplied(str):
    """The name of a learner from outside the package, which can give the learner itself."""

    def prototype(self) -> Any:
        raise NotImplementedError


_SETTINGS, _FOREST = ("settings",), ("trees", "columns")
LEARNERS: dict[str, Learner] = {
    "lasso": Learner("linear.lasso:lasso", 3, reads=_SETTINGS),
    "relaxed-lasso": Learner("linear.lasso:relaxed_lasso", 3, reads=_SETTINGS),
    "dictionary-lasso": Learner("linear.dictionary:dictionary_lasso", 3, reads=_SETTINGS),
    "relaxed-dictionary-lasso": Learner(
        "linear.dictionary:relaxed_dictionary_lasso", 3, reads=_SETTINGS
    ),
    "post-lasso": Learner("linear.rigorous:post_lasso", reads=("penalty", "c", "gamma")),
    "ridge": Learner("linear.ridge:ridge", 3),
    "glm": Learner("linear.glm:glm", 3),
    "ols": Learner("linear.least_squares:ols", bounded=False),
    "knn": Learner("knn:knn", 3, reads=_SETTINGS),
    "forest": Learner("trees.forest:forest", 3, reads=(*_SETTINGS, *_FOREST)),
    "random-forest": Learner("trees.forest:random_forest", 2, reads=_FOREST),
    "tuned-forest": Learner("trees.tuned_forest:tuned_forest", 2, reads=("trees",)),
    "boosting": Learner("trees.boosting:boosting", 2, reads=_SETTINGS),
    "xgboost": Learner("trees.xgb:xgboost", reads=_SETTINGS),
    "zero": Learner("zero:zero", bounded=False),
}
OPTIONS = {key for learner in LEARNERS.values() for key in learner.reads}


def _is_built_in(learner: Any) -> bool:
    return isinstance(learner, str) and learner in LEARNERS


def checked(learner: Any) -> Any:
    """A built-in name, a supplied one or a scikit-learn estimator."""
    if _is_built_in(learner) or isinstance(learner, Supplied) or hasattr(learner, "fit"):
        return learner
    raise unknown("learner", learner, LEARNERS)


def names(library: Iterable[Any]) -> list[str]:
    """A distinct name for each learner, for tables of weights."""
    found: list[str] = []
    for learner in library:
        name = learner.rpartition(":")[2] if isinstance(learner, str) else type(learner).__name__
        found.append(f"{name}-{len(found) + 1}" if name in found else name)
    return found


def revisions(library: Iterable[Any]) -> dict[str, int]:
    return {name: LEARNERS[name].revision for name in library if _is_built_in(name)}


def options_read(library: Iterable[Any]) -> set[str]:
    return {key for name in library if _is_built_in(name) for key in LEARNERS[name].reads}


def is_bounded(learner: Any) -> bool:
    return _is_built_in(learner) and LEARNERS[learner].bounded


def load(learner: Any) -> Callable[..., Any]:
    if _is_built_in(learner):
        return resolve_name(f"{__package__}.{LEARNERS[learner].function}")
    return partial(resolve_name(f"{__package__}.external:external"), learner)
