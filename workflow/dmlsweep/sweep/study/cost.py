"""A model of the time and memory that one replication of a cell needs.

It sizes jobs and their requests to the scheduler, and no stored number depends on it. A fit is
broken into pieces of work, such as one lasso or one tree. On n rows and p columns, a piece takes

    seconds = Σⱼ RATES[work][j] × size_terms(n, p)[j],

where tests/benchmarks/rates.py fits the rates to timings by non-negative least squares.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from dmlsweep.core.estimands import ATE, Estimand
from dmlsweep.designs.base import DataShape
from dmlsweep.estimators.built_in import BuiltInMethod
from dmlsweep.estimators.dsl_plus import settings
from dmlsweep.estimators.expand import expanded_width
from dmlsweep.estimators.method import Method
from dmlsweep.estimators.options import CrossFitOptions, PenaltyOptions
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.study.rates import RATES

# Python with every numerical library loaded and a kernel being compiled, plus Snakemake.
BASE_MB = 900
# Room for three copies of the controls, in doubles.
BYTES_PER_VALUE = 24
# For what does not grow with the columns: folds, predictions, and the terms of a search.
BYTES_PER_ROW = 2000

# What a job takes before its first replication.
START_UP_SECONDS = 1.0
# Room for compiling the kernels on a cold cache.
SPARE_MINUTES = 10
# Room for nodes that are slower than the one on which the rates were measured.
SLOWDOWN = 3

# Stands in for the size of a plug-in design that has no parameter `n` or `p`.
_USUAL_SIZE = {"n": 500, "p": 100}
# About how many columns an oracle is given.
_ORACLE_COLUMNS = 10
# The size of a published forest, where the options set none.
_DEFAULT_TREES = 500
# In a nested stack these learners are fitted again on each inner split. The rates of the others
# include their inner predictions.
_REFITTED = {"ridge", "ols", "post-lasso", "random-forest", "tuned-forest", "xgboost"}
# With the published settings, all learners but these are fitted again.
_NEVER_REFITTED = {"lasso", "glm"}
# The work of a learner that is fitted again, in single fits.
_FITS_WHEN_REFITTED = 5


class Cost(NamedTuple):
    seconds: float
    mem_mb: float

    def for_job(self, replications: int) -> "Cost":
        """The cost of a job with so many replications, each of which has this cost."""
        return Cost(START_UP_SECONDS + replications * self.seconds, self.mem_mb)

    def minutes_to_request(self, attempt: int) -> int:
        """The time limit to ask for, which doubles with each attempt after the first."""
        return math.ceil((SPARE_MINUTES + SLOWDOWN * self.seconds / 60) * 2 ** (attempt - 1))

    def mem_mb_to_request(self, attempt: int) -> int:
        """The memory to ask for, which rises by half with each attempt after the first."""
        return math.ceil(self.mem_mb * 1.5 ** (attempt - 1))


class _NuisanceWork(NamedTuple):
    """Nuisance functions of one kind that a model must learn."""

    functions: int
    # Whether they use the outcome's learners, or else the treatment's.
    of_outcome: bool
    binary: bool
    # The share of the rows that each is learnt from.
    row_share: float = 1


def size_terms(n: float, p: float) -> tuple[float, ...]:
    """The ways in which time grows with n rows and p columns, each scaled to be of order 1."""
    rows = n / 1000
    columns = p / 1000
    # A tree's depth grows with the logarithm of its rows.
    tree_rows = rows * math.log2(max(n, 2)) / 10
    return (
        1,
        min(p, n, 200) / 100,
        rows,
        rows * min(p, 100) / 100,
        rows * columns,
        tree_rows,
        tree_rows * columns,
        # The Gram matrix of the columns or of the rows, whichever is smaller.
        rows * columns**2 if p < n else 0,
        rows**2 * columns if p >= n else 0,
        # The distances between rows.
        rows**2,
    )


def replication_cost(cell: Cell, shape: DataShape | None, plugin_cost: Cost) -> Cost:
    """The cost of one draw and fit. `plugin_cost` is added if the cell has any plug-in.

    `shape` is None for a design whose size is not known before it draws.
    """
    if shape is None:
        shape = DataShape(_guess_size(cell, "n"), _guess_size(cell, "p"), binary=False)
    expanded = shape._replace(p=expanded_columns(shape.p, cell.estimator))
    seconds = _seconds("draw", shape.n, shape.p) + fit_seconds(cell.estimator, expanded)
    mem_mb = BASE_MB + (BYTES_PER_VALUE * expanded.p + BYTES_PER_ROW) * expanded.n / 1e6
    if cell.snapshots:
        return Cost(seconds + plugin_cost.seconds, mem_mb + plugin_cost.mem_mb)
    return Cost(seconds, mem_mb)


def reduction_cost(cells: int, replications: int) -> Cost:
    """The cost of collecting a study's tables, or of drawing its figures."""
    return Cost(60 + cells / 4 + replications / 20_000, 2000 + replications / 400)


def expanded_columns(p: int, method: Method) -> int:
    """The number of columns that the method's `expand` option makes of p controls."""
    if isinstance(method, BuiltInMethod) and method.reads_controls:
        return expanded_width(p, method.options["expand"])
    return p


def fit_seconds(method: Method, shape: DataShape) -> float:
    """The time of one fit by a built-in method. A plug-in's time is not modelled here."""
    if not isinstance(method, BuiltInMethod):
        return 0
    options = method.checked
    n = shape.n
    p = shape.p if method.reads_controls else _ORACLE_COLUMNS
    if not isinstance(options, CrossFitOptions):
        if isinstance(options, PenaltyOptions):
            return _seconds(f"selection, {options.penalty}", n, p)
        return _seconds("least squares", n, p)

    once = _seconds("preparation", n, p)
    per_split = 0.0
    for estimand in _separately_fitted(options.estimands):
        nuisances = _nuisance_work(estimand, shape)
        # The searches were timed on two nuisance functions, each learnt from all rows.
        searches = sum(each.functions * each.row_share for each in nuisances) / 2
        if options.search and estimand.is_coefficient:
            once += searches * _seconds("search", n, p)
        elif options.search and options.libraries == [settings.LIBRARY] * 2:
            # With the default learners, this search takes the place of the stacks.
            per_split += searches * _seconds("searched averages", n, p)
            continue
        for nuisance in nuisances:
            library = options.library("outcome" if nuisance.of_outcome else "treatment")
            if method.needs_pilot:
                # A pilot keeps one learner. It is nearly always the first.
                library = library[:1]
            training_rows = nuisance.row_share * n * (1 - 1 / options.folds)
            stack = _stack_seconds(library, training_rows, p, nuisance.binary, options)
            per_split += nuisance.functions * options.folds * stack
    return once + per_split * method.splits


def _seconds(work: str, n: float, p: float) -> float:
    return sum(rate * term for rate, term in zip(RATES[work], size_terms(n, p), strict=True))


def _guess_size(cell: Cell, parameter: str) -> int:
    value = cell.parameters.get(parameter)
    return value if isinstance(value, int) and value > 0 else _USUAL_SIZE[parameter]


def _separately_fitted(requested: Sequence[Estimand]) -> list[Estimand]:
    """One estimand for each model that is fitted. All averages come from the ATE's model."""
    estimands: list[Estimand] = []
    for estimand in requested:
        representative = ATE if estimand.is_average else estimand
        if representative not in estimands:
            estimands.append(representative)
    return estimands


def _nuisance_work(estimand: Estimand, shape: DataShape) -> list[_NuisanceWork]:
    if estimand.is_coefficient:
        # E[Y | X], and the same for each column of the treatment and each instrument.
        regressors = shape.arms - 1 + shape.instruments
        return [
            _NuisanceWork(1, of_outcome=True, binary=False),
            _NuisanceWork(regressors, of_outcome=False, binary=shape.binary or shape.arms > 2),
        ]
    # The propensities, and the outcome within each arm. For compliers, the two values of the
    # instrument are the arms, and the treatment is also learnt within each.
    arms = 2 if estimand.of_compliers else shape.arms
    work = [
        _NuisanceWork(arms if arms > 2 else 1, of_outcome=False, binary=True),
        _NuisanceWork(arms, of_outcome=True, binary=False, row_share=1 / arms),
    ]
    if estimand.of_compliers:
        work.append(_NuisanceWork(2, of_outcome=False, binary=True, row_share=0.5))
    return work


def _stack_seconds(
    library: Sequence[Any], n: float, p: int, binary: bool, options: CrossFitOptions
) -> float:
    """The time of fitting every learner in `library` to one nuisance function, in one fold."""
    nested = len(library) > 1 and options.stacking == "nested"
    published = options.settings == "published"
    seconds = 0.0
    for name in library:
        refitted = name in _REFITTED or (published and name not in _NEVER_REFITTED)
        fits = _FITS_WHEN_REFITTED if nested and refitted else 1
        seconds += fits * _learner_seconds(name, n, p, binary, options)
    return seconds


def _learner_seconds(name: str, n: float, p: int, binary: bool, options: CrossFitOptions) -> float:
    published = options.settings == "published"
    if name == "random-forest" or (name == "forest" and published):
        rule = options.columns or ("sqrt" if binary or name == "forest" else "third")
        columns_per_split = {"third": p / 3, "sqrt": math.sqrt(p), "all": p}[rule]
        trees = options.trees or _DEFAULT_TREES
        return _seconds("binning", n, p) + trees * _seconds("tree", n, columns_per_split)
    if name == "post-lasso":
        # Double selection was timed, and this is one of its two selections.
        penalty = options.penalty if isinstance(options, PenaltyOptions) else "plug-in"
        return _seconds(f"selection, {penalty}", n, p) / 2
    if published and name in ("boosting", "xgboost"):
        return _seconds("xgboost, published", n, p)
    if published and f"{name}, published" in RATES:
        return _seconds(f"{name}, published", n, p)
    if binary and f"{name}, binary" in RATES:
        return _seconds(f"{name}, binary", n, p)
    # A learner without a rate costs next to nothing, or is a plug-in.
    return _seconds(name, n, p) if name in RATES else 0.0
