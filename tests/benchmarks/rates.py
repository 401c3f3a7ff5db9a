"""Time each piece of work over a grid of sizes, and write the cost model's rates."""

import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from dmlsweep.estimators.fixed_effects import separate_fixed_effects
from measure import draw
from scipy.optimize import nnls

import dmlsweep
from dmlsweep import estimators, learners
from dmlsweep.estimators.folds import draw_folds
from dmlsweep.estimators.search.terms import confounding_terms
from dmlsweep.learners.binning import encode
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.forest import Forest
from dmlsweep.learners.target import Target
from dmlsweep.learners.task import Batch, Task
from dmlsweep.sweep import cost, rates

SMALL = [(50, 20), (200, 20), (100, 300), (1000, 10), (600, 60), (4000, 20)]
SIZES = [
    *SMALL,
    (150, 5000),
    (700, 700),
    (1200, 6000),
    (3000, 200),
    (3000, 1500),
    (20000, 30),
    (3000, 5000),
]
# Only this work may be priced by the last three features, which would mislead far beyond the grid.
QUADRATIC = ("glm", "ridge", "knn", "least squares", "search")


def _timed(call, *arguments, **options):
    start = time.process_time()
    result = call(*arguments, **options)
    return time.process_time() - start, result


def _learner_times(controls, column, variant, library, folds=5, wants_inner=False, fits=2):
    """Each learner's seconds for one fit. Later learners share earlier ones' work."""
    target = Target.standardised(column)
    drawn = draw_folds(np.random.default_rng(0), folds, target, None, reuse=True)
    tasks = [
        Task(
            target,
            np.flatnonzero(drawn.labels != k),
            np.flatnonzero(drawn.labels == k),
            inner,
            k,
            wants_inner,
        )
        for k, inner in enumerate(drawn.inner[:fits])
    ]
    options = {"settings": "published"} if "published" in variant else {}
    batch = Batch(Controls(controls.columns), tasks, options, library)
    for name in library:
        seconds, _ = _timed(learners.load(name), batch)
        yield name + variant, len(tasks[0].train), controls.p, seconds / len(tasks)


def _times(n, p):
    """The piece of work, its rows and columns, and its seconds."""
    seconds, data = _timed(draw, n, p, "binary")
    yield "draw", n, p, seconds
    seconds, controls = _timed(Controls.standardised, data.x)
    yield "preparation", n, p, seconds + _timed(dmlsweep.estimate, data, "dml-oracle-ols")[0]
    yield "search", n, p, _timed(confounding_terms, data, controls, separate_fixed_effects(data))[0]
    for penalty in ("plug-in", "x-dependent", "cv"):
        options = estimators.resolve("double-selection", {"penalty": penalty})
        seconds, _ = _timed(
            estimators.run, "double-selection", data, np.random.default_rng(0), options
        )
        yield f"selection, {penalty}", n, p, seconds
    if p < n / 2:
        yield "least squares", n, p, _timed(estimators.run, "naive-ols", data, None, {})[0]

    half = np.arange(n // 2)
    seconds, codes = _timed(encode, controls, half, half + len(half))
    yield "binning", len(half), p, seconds
    for drawn in (max(1, p // 3), int(p**0.5)):
        seconds, _ = _timed(Forest(p, drawn, 10, 3).predict, codes, data.y[half], 0)
        yield "tree", len(half), drawn, seconds / 10

    # Learners that stop early run longer on a stronger signal. This one is middling.
    y = data.y + 2 * np.abs(data.x[:, 0]) + data.x[:, 1] * data.x[:, 2]
    plus = estimators.resolve("dsl-plus", {})["learners"]
    time_them = partial(_learner_times, controls)
    yield from time_them(y, "", plus, fits=5)
    yield from time_them(data.d, ", binary", [*plus[:3], "glm"], fits=5)
    yield from time_them(y, "", ["xgboost"])
    yield from time_them(y, "", ["glm", "knn"], folds=2, wants_inner=True)
    yield from time_them(y, ", published", ["lasso", "knn"], folds=2)
    if (n, p) in SMALL:
        yield from time_them(y, ", published", ["xgboost"], folds=2, fits=1)
        yield from time_them(y, "", ["tuned-forest"] * (n * p < 40_000), fits=1)


def run(only):
    for size in (SMALL[0], SMALL[2]):
        list(_times(*size))
    measured = defaultdict(list)
    for size in SIZES:
        for work, *observation in _times(*size):
            measured[work].append(observation)
    lines = [f'"""{rates.__doc__}"""\n\nRATES: dict[str, tuple[float, ...]] = {{']
    for work, observations in sorted(measured.items()):
        if max(seconds for *_, seconds in observations) < 0.003:
            continue
        relative = np.array(
            [np.divide(cost.features(n, p), seconds) for n, p, seconds in observations]
        )
        relative[:, -3:] *= work.startswith(QUADRATIC)
        fitted = nnls(relative, np.ones(len(relative)))[0]
        shares = relative @ fitted
        print(f"{work}: the model is {shares.min():.2f} to {shares.max():.2f} of the time")
        lines.append(f'    "{work}": ({", ".join(f"{rate:.2g}" for rate in fitted)}),')
    Path(rates.__file__).write_text("\n".join([*lines, "}\n"]))
