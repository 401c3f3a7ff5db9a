"""What one replication of a cell costs. No number in the store depends on this model."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from dmlsweep import estimators, plugins
from dmlsweep.designs.base import Shape
from dmlsweep.estimators.expand import expanded_width
from dmlsweep.sweep.cell import Cell


class Cost(NamedTuple):
    seconds: float
    mem_mb: float

    def of_job(self, replications: int) -> "Cost":
        return Cost(START_UP_SECONDS + replications * self.seconds, self.mem_mb)

    def minutes_to_request(self, attempt: int) -> int:
        return math.ceil((SPARE_MINUTES + SLOWDOWN * self.seconds / 60) * 2 ** (attempt - 1))

    def mem_mb_to_request(self, attempt: int) -> int:
        return math.ceil(self.mem_mb * 1.5 ** (attempt - 1))


class Rate(NamedTuple):
    """CPU seconds for one fit: `fixed + scale · (n / 1000)^n_power · (p / 1000)^p_power`."""

    fixed: float
    scale: float
    n_power: float = 1
    p_power: float = 1

    def seconds(self, n: float, p: float) -> float:
        return self.fixed + self.scale * (n / 1000) ** self.n_power * (p / 1000) ** self.p_power


DRAW = Rate(0.0003, 0.012)

# One fit of a learner to n training rows.
LEARNERS = {
    "lasso": Rate(0.001, 0.02),
    "relaxed-lasso": Rate(0.001, 0.005),
    "dictionary-lasso": Rate(0.003, 0.03),
    "relaxed-dictionary-lasso": Rate(0.001, 0.005),
    "post-lasso": Rate(0.001, 0.01),
    "ridge": Rate(0.001, 0.02, 1.5),
    "glm": Rate(0.001, 0.02, 1.5),
    "ols": Rate(0.0003, 0.02, 1.5),
    "knn": Rate(0.0005, 0.005, 2),
    "forest": Rate(0.002, 0.1, 0.8, 0.3),
    "random-forest": Rate(0.01, 0.8, 1.1, 0.8),
    "tuned-forest": Rate(0.5, 20, 1.1, 0.8),
    "boosting": Rate(0.002, 0.1, 1, 0.3),
    "xgboost": Rate(0.03, 2),
    "zero": Rate(0, 0),
}
PUBLISHED_LEARNERS = {
    "lasso": Rate(0.03, 0.6),
    "forest": Rate(0.06, 1.5, 1.1, 0.4),
    "boosting": Rate(1.5, 120),
}
# A forest that tries √p columns at each split, as it does for a binary target.
NARROW_FOREST = Rate(0.01, 0.3, 1.1, 0.3)
# The rate of a forest is for this many trees.
TREES = 500
OTHER_LEARNER = Rate(0.01, 0.1)

# A whole fit, for the methods that don't cross-fit.
METHODS = {
    "simple-ols": Rate(0.0002, 0.0002, 1, 0),
    "oracle-ols": Rate(0.0002, 0.0003, 1, 0),
    "double-selection-oracle": Rate(0.0002, 0.0003, 1, 0),
    "naive-ols": Rate(0.0005, 0.3, 1, 1.5),
}
OTHER_METHOD = Rate(0.001, 0.02)

# Python with every numerical library loaded and a kernel being compiled, and Snakemake beside it.
BASE_MB = 900
BYTES_PER_VALUE = 24

START_UP_SECONDS = 1.0
# Room for compiling the kernels on a cold cache, and for slower nodes than the model's.
SPARE_MINUTES = 10
SLOWDOWN = 3

# Stands in for the size of a plug-in design that has no parameter `n` or `p`.
_USUAL_SIZE = {"n": 500, "p": 100}
# About how many columns an oracle is given.
_TRUE_TERMS = 10


def expanded_columns(p: int, method: str, options: Mapping[str, Any]) -> int:
    if plugins.is_reference(method) or not estimators.METHODS[method].reads_controls:
        return p
    return expanded_width(p, options["expand"])


def of_replication(cell: Cell, shape: Shape | None, plugin: Cost) -> Cost:
    """`plugin` is the cost assumed for a plug-in design, estimator or learner."""
    drawn = shape or Shape(_guess(cell, "n"), _guess(cell, "p"), binary=False)
    seen = drawn._replace(p=expanded_columns(drawn.p, cell.method, cell.options))
    extra = plugin if cell.snapshots else Cost(0, 0)
    return Cost(
        DRAW.seconds(drawn.n, drawn.p) + _fit_seconds(cell, seen) + extra.seconds,
        BASE_MB + BYTES_PER_VALUE * seen.n * seen.p / 1e6 + extra.mem_mb,
    )


def _guess(cell: Cell, key: str) -> int:
    value = cell.parameters.get(key)
    return value if isinstance(value, int) and value > 0 else _USUAL_SIZE[key]


def _fit_seconds(cell: Cell, shape: Shape) -> float:
    if plugins.is_reference(cell.method):
        return 0
    options = cell.options
    p = shape.p if estimators.METHODS[cell.method].reads_controls else _TRUE_TERMS
    if "learners" not in options:
        return METHODS.get(cell.method, OTHER_METHOD).seconds(shape.n, p)
    training_rows = shape.n * (1 - 1 / options["folds"])
    seconds = 0.0
    for nuisance, binary in (("outcome", False), ("treatment", shape.binary)):
        library = estimators.library(options, nuisance)
        each = [_learner_seconds(name, training_rows, p, binary, options) for name in library]
        # A pilot keeps one learner, and which one is not yet known.
        seconds += sum(each) / (len(each) if cell.needs_pilot else 1)
    return seconds * options["folds"] * options["repeats"]


def _learner_seconds(
    name: str, n: float, p: int, binary: bool, options: Mapping[str, Any]
) -> float:
    if name == "random-forest":
        narrow = options["columns"] == "sqrt" or (binary and not options["columns"])
        share = (options["trees"] or TREES) / TREES
        return share * (NARROW_FOREST if narrow else LEARNERS[name]).seconds(n, p)
    if options["settings"] == "published" and name in PUBLISHED_LEARNERS:
        return PUBLISHED_LEARNERS[name].seconds(n, p)
    return LEARNERS.get(name, OTHER_LEARNER).seconds(n, p)


def of_reduction(cells: int, replications: int) -> Cost:
    """Collecting a study's tables, or drawing its figures."""
    return Cost(60 + cells / 4 + replications / 20_000, 2000 + replications / 400)
