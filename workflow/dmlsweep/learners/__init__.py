"""Learners predict one column from X. Importing this loads no numerical library.

`task.py` describes what a learner is given and returns.
"""

from collections.abc import Callable, Iterable
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

from dmlsweep import plugins
from dmlsweep.errors import unknown


class Learner(NamedTuple):
    # "module:name" in this package.
    function: str
    # Part of every cell's hash: raise it whenever the predictions change.
    revision: int = 1
    # Whether its predictions are held near the range of the training rows' targets.
    bounded: bool = True


LEARNERS: dict[str, Learner] = {
    "lasso": Learner("lasso:lasso"),
    "relaxed-lasso": Learner("lasso:relaxed_lasso"),
    "dictionary-lasso": Learner("dictionary:dictionary_lasso"),
    "relaxed-dictionary-lasso": Learner("dictionary:relaxed_dictionary_lasso"),
    "post-lasso": Learner("rigorous:post_lasso"),
    "ridge": Learner("ridge:ridge"),
    "glm": Learner("glm:glm"),
    "ols": Learner("least_squares:ols", bounded=False),
    "knn": Learner("knn:knn"),
    "forest": Learner("forest:forest"),
    "random-forest": Learner("forest:random_forest"),
    "tuned-forest": Learner("tuned_forest:tuned_forest"),
    "boosting": Learner("boosting:boosting"),
    "xgboost": Learner("xgb:xgboost"),
    "zero": Learner("zero:zero", bounded=False),
}


def _is_built_in(learner: Any) -> bool:
    return isinstance(learner, str) and learner in LEARNERS


def checked(learner: Any) -> Any:
    """A built-in name, a plug-in reference or a scikit-learn estimator."""
    if _is_built_in(learner) or plugins.is_reference(learner) or hasattr(learner, "fit"):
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


def is_bounded(learner: Any) -> bool:
    return _is_built_in(learner) and LEARNERS[learner].bounded


def load(learner: Any) -> Callable[..., Any]:
    if _is_built_in(learner):
        return resolve_name(f"{__name__}.{LEARNERS[learner].function}")
    return partial(resolve_name(f"{__name__}.external:external"), learner)
