"""Time each piece of work over a grid of sizes, and write the cost model's rates.

The rates r ≥ 0 of a piece minimise Σᵢ (r · cost.size_terms(nᵢ, pᵢ) / secondsᵢ − 1)², so that each
size counts by its relative error.
"""

import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from measure import draw
from scipy.optimize import nnls

import dmlsweep
from dmlsweep.core.clustering import Clustering
from dmlsweep.estimators.dml.folds import draw_folds
from dmlsweep.learners import registry
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.target import Target
from dmlsweep.learners.task import Batch, Task
from dmlsweep.learners.trees.binning import bin_columns
from dmlsweep.learners.trees.forest import Forest
from dmlsweep.sweep.study import cost, rates

# Each size is (n, p).
SMALL = [(50, 20), (200, 20), (100, 300), (1000, 10), (600, 60), (4000, 20)]
LARGE = [(150, 5000), (700, 700), (1200, 6000), (3000, 200), (3000, 1500), (20000, 30)]
SIZES = [*SMALL, *LARGE, (3000, 5000)]
# Only this work may use the last three size terms, which would mislead far beyond the grid.
QUADRATIC = ("glm", "ridge", "knn", "least squares", "search")
# One tree is timed as the mean of this many.
TREES = 20


def _timed(call, *arguments, **options):
    """The CPU seconds of the call, and its result."""
    start = time.process_time()
    result = call(*arguments, **options)
    return time.process_time() - start, result


def _one_fit(controls, column, work, folds=5, wants_inner=False, fits=5):
    """The rows, columns and seconds of one of a learner's fits, which share work."""
    target = Target.standardised(column)
    name = work.partition(",")[0]
    drawn = draw_folds(
        np.random.default_rng(0),
        folds,
        target.values * target.binary,
        Clustering(len(target.values)),
        True,
    )
    tasks = []
    for fold, inner in enumerate(drawn.inner[:fits]):
        train = np.flatnonzero(drawn.labels != fold)
        test = np.flatnonzero(drawn.labels == fold)
        tasks.append(Task(target, train, test, inner, fold, wants_inner))
    options = {"settings": "published"} if "published" in work else {}
    batch = Batch(Controls(controls.columns), tasks, options, [name])
    return len(tasks[0].train), controls.p, _timed(registry.load(name), batch)[0] / len(tasks)


def _times(n, p, wanted):
    """Yield each wanted piece of work with its rows, its columns and its seconds."""
    seconds, data = _timed(draw, n, p, "binary")
    yield "draw", n, p, seconds
    whole_fits = {
        "preparation": ("dml-lasso", {"learners": "zero"}),
        "search": ("dsl-plus", {"learners": "zero"}),
        "searched averages": ("dsl-plus", {"estimand": "ate"}),
        **{
            f"selection, {penalty}": ("double-selection", {"penalty": penalty})
            for penalty in ("plug-in", "x-dependent", "cv")
        },
    }
    if p < n / 2:
        whole_fits["least squares"] = ("naive-ols", {})
    for work in filter(wanted, whole_fits):
        method, options = whole_fits[work]
        yield work, n, p, _timed(dmlsweep.estimate, data, method, **options)[0]

    controls = Controls.standardised(data.x)
    half = np.arange(n // 2)
    seconds, codes = _timed(bin_columns, controls, half, half + len(half))
    yield "binning", len(half), p, seconds
    for columns_per_split in (max(1, p // 3), int(p**0.5)):
        forest = Forest(p, columns_per_split, TREES, 3)
        seconds, _ = _timed(forest.predict, codes, data.y[half], np.ones(len(half)), 0)
        yield "tree", len(half), columns_per_split, seconds / TREES

    # Learners that stop early run longer on a stronger signal. This one is middling.
    y = data.y + 2 * np.abs(data.x[:, 0]) + data.x[:, 1] * data.x[:, 2]
    nested = {"folds": 2, "wants_inner": True}
    fits = {
        **{work: {} for work in ("lasso", "lasso, binary", "ridge", "boosting")},
        **{work: {"fits": 2} for work in ("relaxed-lasso", "dictionary-lasso", "xgboost")},
        **dict.fromkeys(("glm", "glm, binary", "knn", "forest"), nested),
        **{work: {"folds": 2} for work in ("lasso, published", "knn, published")},
    }
    if (n, p) in SMALL:
        fits["xgboost, published"] = {"folds": 2, "fits": 1}
        if n * p < 40_000:
            fits["tuned-forest"] = {"fits": 1}
    for work in filter(wanted, fits):
        yield work, *_one_fit(controls, data.d if "binary" in work else y, work, **fits[work])


def run(only):
    """With names in `only`, the rates of other work stay as they are."""

    def wanted(work):
        return not only or work.partition(",")[0] in only

    # These runs are not recorded: they load and compile the kernels.
    for size in (SMALL[0], SMALL[2]):
        list(_times(*size, wanted))
    measured = defaultdict(list)
    fitted = dict(rates.RATES if only else {})
    for size in SIZES:
        for work, *observation in _times(*size, wanted):
            measured[work].append(observation)
    for work in filter(wanted, measured):
        relative = np.array([np.divide(cost.size_terms(n, p), s) for n, p, s in measured[work]])
        if not work.startswith(QUADRATIC):
            relative[:, -3:] = 0
        fitted[work] = nnls(relative, np.ones(len(relative)))[0]
        shares = relative @ fitted[work]
        print(f"{work}: the model is {shares.min():.2f} to {shares.max():.2f} of the time")
    lines = [
        f'    "{work}": ({", ".join(f"{rate:.2g}" for rate in fitted[work])}),\n'
        for work in sorted(fitted)
    ]
    head = f'"""{rates.__doc__}"""\n\nRATES: dict[str, tuple[float, ...]] = {{\n'
    Path(rates.__file__).write_text("".join([head, *lines, "}\n"]))
