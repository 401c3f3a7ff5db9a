"""What one replication of a cell costs. No number in the store depends on this model."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dmlsweep import plugins
from dmlsweep.designs.base import DataShape
from dmlsweep.estimators.built_in import BuiltInMethod
from dmlsweep.estimators.dsl_plus import settings
from dmlsweep.estimators.expand import expanded_width
from dmlsweep.estimators.method import Method
from dmlsweep.estimators.options import AVERAGES, CrossFitOptions, PenaltyOptions
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.study.rates import RATES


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
# For what does not grow with the columns: folds, predictions, and the terms of a search.
BYTES_PER_ROW = 2000

START_UP_SECONDS = 1.0
# Room for compiling the kernels on a cold cache, and for slower nodes than the model's.
SPARE_MINUTES = 10
SLOWDOWN = 3

# Stands in for the size of a plug-in design that has no parameter `n` or `p`.
_USUAL_SIZE = {"n": 500, "p": 100}
# About how many columns an oracle is given.
_TRUE_TERMS = 10
# In a nested stack these are fitted again on each inner split, as are all published learners.
# The rates of the others include their inner predictions.
_REFITTED = {"ridge", "ols", "post-lasso", "random-forest", "tuned-forest", "xgboost"}
_NEVER_REFITTED = {"lasso", "glm"}
_COST_OF_REFITS = 5


class _Nuisance(NamedTuple):
    """So many columns to predict, each from a share of the rows."""

    columns: int
    of_outcome: bool
    binary: bool
    share: float = 1


def expanded_columns(p: int, method: str, options: Mapping[str, Any]) -> int:
    return _columns_seen(p, plugins.method(method, options))


def _columns_seen(p: int, method: Method) -> int:
    expands = isinstance(method, BuiltInMethod) and method.reads_controls
    return expanded_width(p, method.options["expand"]) if expands else p


def of_replication(cell: Cell, shape: DataShape | None, plugin: Cost) -> Cost:
    """`plugin` is the cost assumed for a plug-in design, estimator or learner."""
    drawn = shape or DataShape(_guess(cell, "n"), _guess(cell, "p"), binary=False)
    seen = drawn._replace(p=_columns_seen(drawn.p, cell.estimator))
    extra = plugin if cell.snapshots else Cost(0, 0)
    return Cost(
        _seconds("draw", drawn.n, drawn.p) + fit_seconds(cell.estimator, seen) + extra.seconds,
        BASE_MB + (BYTES_PER_VALUE * seen.p + BYTES_PER_ROW) * seen.n / 1e6 + extra.mem_mb,
    )


def _guess(cell: Cell, key: str) -> int:
    value = cell.parameters.get(key)
    return value if isinstance(value, int) and value > 0 else _USUAL_SIZE[key]


def fit_seconds(method: Method, shape: DataShape) -> float:
    if not isinstance(method, BuiltInMethod):
        return 0
    options, n = method.checked, shape.n
    p = shape.p if method.reads_controls else _TRUE_TERMS
    if not isinstance(options, CrossFitOptions):
        if isinstance(options, PenaltyOptions):
            return _seconds(f"selection, {options.penalty}", n, p)
        return _seconds("least squares", n, p)
    once, each_split = _seconds("preparation", n, p), 0.0
    # The averages come from one model.
    for model in {"ate" if name in AVERAGES else name for name in options.estimands}:
        nuisances = _nuisances(model, shape)
        columns = sum(each.columns * each.share for each in nuisances)
        if options.search and model != "theta" and options.libraries == [settings.LIBRARY] * 2:
            each_split += _seconds("searched averages", n, p) * columns / 2
            continue
        if options.search and model == "theta":
            once += _seconds("search", n, p) * columns / 2
        for count, of_outcome, binary, share in nuisances:
            library = options.libraries[0 if of_outcome else 1]
            # A pilot keeps one learner. It is nearly always the first.
            library = library[:1] if method.needs_pilot else library
            rows = share * n * (1 - 1 / options.folds)
            each_split += count * options.folds * _stack_seconds(library, rows, p, binary, options)
    return once + each_split * method.splits


def _nuisances(model: str, shape: DataShape) -> list[_Nuisance]:
    if model == "theta":
        assigned = shape.arms - 1 + shape.instruments
        return [
            _Nuisance(1, True, False),
            _Nuisance(assigned, False, shape.binary or shape.arms > 2),
        ]
    arms = 2 if model == "late" else shape.arms
    chances, outcomes = (
        _Nuisance(arms if arms > 2 else 1, False, True),
        _Nuisance(arms, True, False, 1 / arms),
    )
    return [chances, outcomes, *[_Nuisance(2, False, True, 0.5)] * (model == "late")]


def _stack_seconds(
    library: Sequence[Any], n: float, p: int, binary: bool, options: CrossFitOptions
) -> float:
    nested, seconds = len(library) > 1 and options.stacking == "nested", 0.0
    for name in library:
        refitted = name in _REFITTED or (
            options.settings == "published" and name not in _NEVER_REFITTED
        )
        fits = _COST_OF_REFITS if nested and refitted else 1
        seconds += fits * _learner_seconds(name, n, p, binary, options)
    return seconds


def _learner_seconds(name: str, n: float, p: int, binary: bool, options: CrossFitOptions) -> float:
    published = options.settings == "published"
    if name == "random-forest" or (name == "forest" and published):
        rule = options.columns or ("sqrt" if binary or name == "forest" else "third")
        drawn = {"third": p / 3, "sqrt": math.sqrt(p), "all": p}[rule]
        return _seconds("binning", n, p) + (options.trees or 500) * _seconds("tree", n, drawn)
    if name == "post-lasso":
        # One selection of the two that were timed.
        penalty = options.penalty if isinstance(options, PenaltyOptions) else "plug-in"
        return _seconds(f"selection, {penalty}", n, p) / 2
    if published and name in ("boosting", "xgboost"):
        return _seconds("xgboost, published", n, p)
    variants = [f"{name}, published"] * published + [f"{name}, binary"] * binary + [name]
    # What has no rate costs next to nothing, or is a plug-in.
    return next((_seconds(work, n, p) for work in variants if work in RATES), 0.0)


def of_reduction(cells: int, replications: int) -> Cost:
    """Collecting a study's tables, or drawing its figures."""
    return Cost(60 + cells / 4 + replications / 20_000, 2000 + replications / 400)
