"""Each estimate and its interval, one above the other, and below them any propensities."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dmlsweep.cli import meanings
from dmlsweep.cli.fitting import Result
from dmlsweep.cli.records import confidence_set, source
from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.files import overwriting
from dmlsweep.estimators import contrasts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SUFFIXES = (".png", ".pdf", ".svg")
_BLUE, _ORANGE = "#0072b2", "#d55e00"
_MOST_HISTOGRAMS = 6
# In inches.
_ROW, _TALLEST, _HISTOGRAM = 0.45, 40, 2.2


def draw(data: Data, results: Sequence[Result], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = [(result.method, fit) for result in results for fit in result.estimates]
    # The first method that has propensities gives those of each arm.
    chances = {fit.arm: (name, fit) for name, fit in rows[::-1] if fit.propensities is not None}
    shown = list(chances.values())[::-1][:_MOST_HISTOGRAMS]
    heights = [min(1.3 + _ROW * len(rows), _TALLEST), *[_HISTOGRAM] * len(shown)]
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(7.5, sum(heights)), layout="constrained")
        top, *below = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        _forest(top, data, rows)
        for axes, (method, fit) in zip(below, shown, strict=True):
            _propensities(axes, data, method, fit)
        marks = dict(zip(*top.get_legend_handles_labels()[::-1], strict=True))
        figure.legend(marks.values(), marks, loc="outside upper center", ncols=3, frameon=False)
        with overwriting(path) as draft:
            figure.savefig(draft, dpi=200, format=path.suffix[1:].lower())


def _forest(axes: "Axes", data: Data, rows: Sequence[tuple[str, Estimate]]) -> None:
    fits = [fit for _, fit in rows]
    values = [0, *(v for f in fits for v in (f.estimate, *f.split_estimates))]
    values += [end for fit in fits for bounds in confidence_set(fit) for end in bounds]
    finite = np.array(values)[np.isfinite(values)]
    margin = 0.08 * (np.ptp(finite) or 1)
    low, high = finite.min() - margin, finite.max() + margin
    axes.axvline(0, color="0.6", linewidth=0.8)
    label = f"Estimate and {100 * fits[0].level:g}% interval"
    for row, fit in enumerate(fits):
        for bounds in confidence_set(fit):
            axes.plot(np.clip(bounds, low, high), (row, row), color=_BLUE, linewidth=1.8)
            for end, edge, arrow in zip(bounds, (low, high), "<>", strict=True):
                if np.isinf(end):
                    axes.plot(edge, row, arrow, color=_BLUE, clip_on=False, label="Unbounded")
        axes.plot(fit.estimate, row, "o", color=_BLUE, label=label)
        if len(splits := fit.split_estimates) > 1:
            axes.plot(splits, [row + 0.24] * len(splits), "|", color="0.35", label="Single splits")
    names = (
        (meanings.method_label(method, fit), meanings.title(fit.estimand), fit.arm, fit.group)
        for method, fit in rows
    )
    axes.set_yticks(range(len(rows)), [", ".join(filter(None, parts)) for parts in names])
    axes.set(xlim=(low, high), ylim=(len(rows) - 0.4, -0.6))
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)

    table = source(data)
    level = f" = {table.levels['treatment'][1]}" if "treatment" in table.levels else ""
    against = f", against {data.arms[0]}," if data.arms else ""
    axes.set_xlabel(f"Effect of {table.treatment}{level}{against} on {table.outcome}")


def _propensities(axes: "Axes", data: Data, method: str, fit: Estimate) -> None:
    """A histogram for each arm, of its own rows' shares. For compliers, the instrument's arms."""
    assert fit.propensities is not None
    assigned = fit.estimand == "late"
    codes = contrasts.arm_codes(contrasts.as_assigned(data) if assigned else data)
    names = ("Instrument low", "Instrument high") if assigned else ("Untreated", "Treated")
    place = contrasts.arm_names(data).index(fit.arm) + 1
    for code, colour in ((0, _BLUE), (place, _ORANGE)):
        rows = codes == code
        weights = None if data.sample_weight is None else data.sample_weight[rows]
        counts, edges = np.histogram(fit.propensities[rows], 25, (0, 1), weights=weights)
        label = (data.arms or names)[code]
        axes.stairs(counts / counts.sum(), edges, fill=True, alpha=0.5, color=colour, label=label)
    wanted = "the high instrument" if assigned else fit.arm or "treatment"
    axes.set(xlim=(0, 1), ylabel="Share of rows")
    axes.set_xlabel(f"Propensity: the chance of {wanted} given the controls, by {method}")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
