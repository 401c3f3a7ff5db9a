"""What one replication of a cell costs. No number in the store depends on this model."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from dmlsweep import estimators, plugins
from dmlsweep.designs.base import Shape
from dmlsweep.estimators.expand import expanded_width
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.rates import RATES


class Cost(NamedTuple):
    seconds: float
    mem_mb: float

    def of_job(self, replications: int) -> "Cost":
        return Cost(START_UP_SECONDS + replications * self.seconds, self.mem_mb)

    def minutes_to_request(self, attempt: int) -> int:
        return math.ceil((SPARE_MINUTES + SLOWDOWN * self.seconds / 60) * 2 ** (attempt - 1))

    def mem_mb_to_request(self, attempt: int) -> int:
        return math.ceil(self.mem_mb * 1.5 ** (attempt - 1))


def features(n: float, p: float) -> tuple[float, ...]:
    """The ways in which time grows with size. `rates.py` prices each for each piece of work."""
    rows, columns = n / 1000, p / 1000
    # A tree's depth grows with the logarithm of its rows.
    tree_rows = rows * math.log2(max(n, 2)) / 10
    linear = (1, min(p, n, 200) / 100, rows, rows * min(p, 100) / 100, rows * columns)
    # A Gram matrix of the columns or of the rows, and distances between rows.
    quadratic = (rows * columns**2 * (p < n), rows**2 * columns * (p >= n), rows**2)
    return (*linear, tree_rows, tree_rows * columns, *quadratic)


def _seconds(work: str, n: float, p: float) -> float:
    return sum(rate * size for rate, size in zip(RATES[work], features(n, p), strict=True))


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
# In a nested stack these are fitted again on each inner split, as are all published learners.
_REFITTED = {"glm", "ridge", "ols", "post-lasso", "random-forest", "tuned-forest", "xgboost"}
_COST_OF_REFITS = 5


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
        _seconds("draw", drawn.n, drawn.p) + _fit_seconds(cell, seen) + extra.seconds,
        BASE_MB + BYTES_PER_VALUE * seen.n * seen.p / 1e6 + extra.mem_mb,
    )


def _guess(cell: Cell, key: str) -> int:
    value = cell.parameters.get(key)
    return value if isinstance(value, int) and value > 0 else _USUAL_SIZE[key]


def _fit_seconds(cell: Cell, shape: Shape) -> float:
    if plugins.is_reference(cell.method):
        return 0
    options = cell.options
    p = shape.p if cell.estimator.reads_controls else _TRUE_TERMS
    if "learners" not in options:
        if "penalty" in options:
            return _seconds(f"selection, {options['penalty']}", shape.n, p)
        return _seconds("least squares", shape.n, p)
    training_rows = shape.n * (1 - 1 / options["folds"])
    seconds = 0.0
    for nuisance, binary in (("outcome", False), ("treatment", shape.binary)):
        library = options[f"{nuisance}_learners"] or options["learners"]
        # A pilot keeps one learner. It is nearly always the first.
        library = library[:1] if cell.needs_pilot else library
        nested = len(library) > 1 and options["stacking"] == "nested"
        for name in library:
            refitted = nested and (name in _REFITTED or options["settings"] == "published")
            each = _learner_seconds(name, training_rows, p, binary, options)
            # With more columns than rows, the refits share the Gram matrix that costs the most.
            shares_work = name == "lasso" or (name in ("glm", "ridge") and p >= training_rows)
            seconds += each * (_COST_OF_REFITS if refitted and not shares_work else 1)
    once = _seconds("preparation", shape.n, p) + options["search"] * _seconds("search", shape.n, p)
    return once + seconds * options["folds"] * options["repeats"]


def _learner_seconds(
    name: str, n: float, p: int, binary: bool, options: Mapping[str, Any]
) -> float:
    published = options["settings"] == "published"
    if name == "random-forest" or (name == "forest" and published):
        rule = options["columns"] or ("sqrt" if binary or name == "forest" else "third")
        drawn = {"third": p / 3, "sqrt": math.sqrt(p), "all": p}[rule]
        return _seconds("binning", n, p) + (options["trees"] or 500) * _seconds("tree", n, drawn)
    if name == "post-lasso":
        # One selection of the two that were timed.
        return _seconds(f"selection, {options.get('penalty', 'plug-in')}", n, p) / 2
    if published and name in ("boosting", "xgboost"):
        return _seconds("xgboost, published", n, p)
    variants = [f"{name}, published"] * published + [f"{name}, binary"] * binary + [name]
    # What has no rate costs next to nothing, or is a plug-in.
    return next((_seconds(work, n, p) for work in variants if work in RATES), 0.0)


def of_reduction(cells: int, replications: int) -> Cost:
    """Collecting a study's tables, or drawing its figures."""
    return Cost(60 + cells / 4 + replications / 20_000, 2000 + replications / 400)
