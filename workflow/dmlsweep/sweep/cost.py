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

# One fit to n training rows. In a stack, it includes the inner cross-validation.
LEARNERS = {
    "lasso": Rate(0.003, 0.03),
    "glm": Rate(0.002, 0.03, 1.5),
    "knn": Rate(0.001, 0.01, 2),
    "forest": Rate(0.01, 0.25, 1.1, 0.4),
    "boosting": Rate(0.08, 0.2, 1, 0.5),
    "random-forest": Rate(0.03, 1.1, 1.2, 0.9),
}
PUBLISHED_LEARNERS = {
    "lasso": Rate(0.03, 0.6),
    "forest": Rate(0.06, 1.5, 1.1, 0.4),
    "boosting": Rate(1.5, 120),
}
OTHER_LEARNER = Rate(0.01, 0.1)

# A whole fit, for the methods that don't cross-fit.
METHODS = {
    "simple-ols": Rate(0.0003, 0.0002, 1, 0),
    "oracle-ols": Rate(0.0003, 0.0003, 1, 0),
}
OTHER_METHOD = Rate(0.003, 0.04)

# Python with every numerical library loaded and a kernel being compiled, and Snakemake beside it.
BASE_MB = 900
BYTES_PER_VALUE = 24

START_UP_SECONDS = 1.0
# Room for compiling the kernels on a cold cache, and for slower nodes than the model's.
SPARE_MINUTES = 10
SLOWDOWN = 3

# Stands in for the size of a plug-in design that has no parameter `n` or `p`.
_USUAL_SIZE = {"n": 500, "p": 100}


def expanded_columns(p: int, method: str, options: Mapping[str, Any]) -> int:
    if plugins.is_reference(method) or not estimators.METHODS[method].reads_controls:
        return p
    return expanded_width(p, options["expand"])


def of_replication(cell: Cell, shape: Shape | None, plugin: Cost) -> Cost:
    """`plugin` is the cost assumed for a plug-in design, estimator or learner."""
    n, p = (shape.n, shape.p) if shape else (_guess(cell, "n"), _guess(cell, "p"))
    p = expanded_columns(p, cell.method, cell.options)
    if plugins.is_reference(cell.method):
        fit = 0.0
    elif "learners" in cell.options:
        fit = _cross_fit_seconds(cell, n, p)
    else:
        fit = METHODS.get(cell.method, OTHER_METHOD).seconds(n, p)
    extra = plugin if cell.snapshots else Cost(0, 0)
    return Cost(
        DRAW.seconds(n, p) + fit + extra.seconds,
        BASE_MB + BYTES_PER_VALUE * n * p / 1e6 + extra.mem_mb,
    )


def _guess(cell: Cell, key: str) -> int:
    value = cell.parameters.get(key)
    return value if isinstance(value, int) and value > 0 else _USUAL_SIZE[key]


def _cross_fit_seconds(cell: Cell, n: int, p: int) -> float:
    options = cell.options
    rates = {**LEARNERS, **(PUBLISHED_LEARNERS if options["settings"] == "published" else {})}
    training_rows = n * (1 - 1 / options["folds"])
    seconds = 0.0
    for nuisance in ("outcome", "treatment"):
        library = estimators.library(options, nuisance)
        each = [rates.get(name, OTHER_LEARNER).seconds(training_rows, p) for name in library]
        # A pilot keeps one learner, and which one is not yet known.
        seconds += sum(each) / (len(each) if cell.needs_pilot else 1)
    return seconds * options["folds"] * options["repeats"]


def of_reduction(cells: int, replications: int) -> Cost:
    """Collecting a study's tables, or drawing its figures."""
    return Cost(60 + cells / 4 + replications / 20_000, 2000 + replications / 500)
