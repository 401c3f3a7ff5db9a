"""Each method's estimate and interval, one above the other."""

from collections.abc import Sequence
from pathlib import Path

from dmlsweep.cli.records import Record, label

SUFFIXES = (".png", ".pdf", ".svg")
_BLUE = "#0072b2"


def draw(results: Sequence[Record], path: Path) -> None:
    from matplotlib.figure import Figure

    shown = [record for record in results if record["ci_lower"] is not None]
    figure = Figure(figsize=(7, 1.3 + 0.45 * len(shown)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="0.6", linewidth=0.8)
    for row, record in enumerate(shown):
        bounds = (record["ci_lower"], record["ci_upper"])
        axes.plot(bounds, (row, row), color=_BLUE, linewidth=1.8)
        axes.plot(record["estimate"], row, "o", color=_BLUE, label="Estimate and 95% interval")
        if len(splits := record["split_estimates"]) > 1:
            axes.plot(splits, [row + 0.24] * len(splits), "|", color="0.35", label="Single splits")
    axes.set_yticks(range(len(shown)), map(label, shown), parse_math=False)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)

    about = results[0]
    level = "" if about["treated"] is None else f" = {about['treated']}"
    axes.set_xlabel(
        f"Effect of {about['treatment']}{level} on {about['outcome']}", parse_math=False
    )
    marks = {mark.get_label(): mark for mark in axes.get_legend_handles_labels()[0]}
    figure.legend(handles=marks.values(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=200)
