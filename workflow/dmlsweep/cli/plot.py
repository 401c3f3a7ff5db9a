"""The figure of `dmlsweep estimate --plot`: a forest plot, above histograms of any propensities.

The command imports this module to parse its arguments, so Matplotlib is loaded only to draw.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dmlsweep.cli import meanings
from dmlsweep.cli.fitting import MethodResult
from dmlsweep.cli.records import confidence_set, source
from dmlsweep.core.data import Data
from dmlsweep.core.estimands import estimand_named
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.files import overwriting
from dmlsweep.estimators import contrasts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SUFFIXES = (".png", ".pdf", ".svg")
# From the colour-blind-safe scheme of Okabe and Ito.
_BLUE = "#0072b2"
_ORANGE = "#d55e00"
# Each arm has a histogram, and more than these would dwarf the estimates.
_MOST_HISTOGRAMS = 6
# Heights in inches.
_ROW_HEIGHT = 0.45
_HISTOGRAM_HEIGHT = 2.2
# This keeps the image of a great many estimates to a size that viewers open.
_TALLEST_FOREST = 40


def draw(data: Data, results: Sequence[MethodResult], path: Path) -> None:
    """Write the figure to `path`, in the format of its suffix."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = [(result.method, fit) for result in results for fit in result.estimates]
    # Each arm's propensities are those of the first method that has any.
    by_arm: dict[str | None, tuple[str, Estimate]] = {}
    for method, fit in rows:
        if fit.propensities is not None:
            by_arm.setdefault(fit.arm, (method, fit))
    histograms = list(by_arm.values())[:_MOST_HISTOGRAMS]
    heights = [min(1.3 + _ROW_HEIGHT * len(rows), _TALLEST_FOREST)]
    heights += [_HISTOGRAM_HEIGHT for _ in histograms]

    # A dollar sign in a column's name is not mathematics.
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(7.5, sum(heights)), layout="constrained")
        top, *below = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        _draw_forest(top, data, rows)
        for axes, (method, fit) in zip(below, histograms, strict=True):
            _draw_propensities(axes, data, method, fit)
        # Every row repeats the labels, and the legend needs each once.
        handles, labels = top.get_legend_handles_labels()
        entries = dict(zip(labels, handles, strict=True))
        figure.legend(entries.values(), entries, loc="outside upper center", ncols=3, frameon=False)
        with overwriting(path) as draft:
            figure.savefig(draft, dpi=200, format=path.suffix[1:].lower())


def _draw_forest(axes: "Axes", data: Data, rows: Sequence[tuple[str, Estimate]]) -> None:
    """Draw a row for each (method, estimate), with its confidence set and its single splits."""
    fits = [fit for _, fit in rows]
    low, high = _forest_limits(fits)
    axes.axvline(0, color="0.6", linewidth=0.8)
    label = f"Estimate and {100 * fits[0].level:g}% interval"
    for row, fit in enumerate(fits):
        for bounds in confidence_set(fit):
            axes.plot(np.clip(bounds, low, high), (row, row), color=_BLUE, linewidth=1.8)
            for end, edge, arrow in zip(bounds, (low, high), "<>", strict=True):
                if np.isinf(end):
                    axes.plot(edge, row, arrow, color=_BLUE, clip_on=False, label="Unbounded")
        axes.plot(fit.estimate, row, "o", color=_BLUE, label=label)
        splits = fit.split_estimates
        if len(splits) > 1:
            under_row = np.full(len(splits), row + 0.24)
            axes.plot(splits, under_row, "|", color="0.35", label="Single splits")
    axes.set_yticks(range(len(rows)), [_row_name(method, fit) for method, fit in rows])
    axes.set(xlim=(low, high), ylim=(len(rows) - 0.4, -0.6), xlabel=_effect_label(data))
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)


def _forest_limits(fits: Sequence[Estimate]) -> tuple[float, float]:
    """Return limits that hold zero, every estimate, and every finite end of a confidence set."""
    values = [0.0]
    for fit in fits:
        values += [fit.estimate, *fit.split_estimates]
        for bounds in confidence_set(fit):
            values.extend(bounds)
    finite = np.array(values)[np.isfinite(values)]
    margin = 0.08 * (np.ptp(finite) or 1)
    return finite.min() - margin, finite.max() + margin


def _row_name(method: str, fit: Estimate) -> str:
    title = estimand_named(fit.estimand).title
    parts = (meanings.method_label(method, fit), title, fit.arm, fit.group)
    return ", ".join(part for part in parts if part)


def _effect_label(data: Data) -> str:
    table = source(data)
    treatment = table.treatment
    if "treatment" in table.levels:
        treatment += f" = {table.levels['treatment'][1]}"
    if data.arms:
        treatment += f", against {data.arms[0]},"
    return f"Effect of {treatment} on {table.outcome}"


def _draw_propensities(axes: "Axes", data: Data, method: str, fit: Estimate) -> None:
    """Draw the propensities of the baseline's rows and of the arm's, each as shares of its rows.

    For an effect among compliers, the propensity and the two arms are those of the instrument.
    """
    assert fit.propensities is not None
    if estimand_named(fit.estimand).of_compliers:
        codes = contrasts.arm_codes(contrasts.as_assigned(data))
        names = ("Instrument low", "Instrument high")
        event = "the high instrument"
    else:
        codes = contrasts.arm_codes(data)
        names = ("Untreated", "Treated")
        event = fit.arm or "treatment"
    arm_code = contrasts.arm_names(data).index(fit.arm) + 1
    for code, colour in ((0, _BLUE), (arm_code, _ORANGE)):
        rows = codes == code
        weights = None if data.sample_weight is None else data.sample_weight[rows]
        counts, edges = np.histogram(fit.propensities[rows], 25, (0, 1), weights=weights)
        label = (data.arms or names)[code]
        axes.stairs(counts / counts.sum(), edges, fill=True, alpha=0.5, color=colour, label=label)
    axes.set(xlim=(0, 1), ylabel="Share of rows")
    axes.set_xlabel(f"Propensity: the probability of {event} given the controls, by {method}")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
