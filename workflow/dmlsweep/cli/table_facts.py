"""Which of a table's rows and columns were used, and how they were coded."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from textwrap import fill

import numpy as np

from dmlsweep.cli.records import source
from dmlsweep.core.data import Data
from dmlsweep.core.text import one_line

WIDTH = 100
_MAX_NAMES = 200
# A label, and its text.
Paragraph = tuple[str, str]


def describe(data: Data) -> str:
    notes = [("Note", note) for note in source(data).notes]
    return labelled([*_columns(data), *_rows(data), *notes])


def _columns(data: Data) -> Iterator[Paragraph]:
    table = source(data)
    outcome, treatment = table.outcome, table.treatment
    if levels := table.levels.get("outcome"):
        outcome += f" (event: {levels[1]}; otherwise: {levels[0]})"
    if levels := table.levels.get("treatment"):
        treatment += f" (treated: {levels[1]}, in {data.d.sum():,.0f} rows; untreated: {levels[0]})"
    if data.arms is not None:
        baseline, *others = _counted(data.arms, data.d.astype(int))
        treatment += f"; baseline: {baseline}; arms: {', '.join(others)}"
    yield "Outcome", outcome
    yield "Treatment", treatment
    if table.instruments:
        yield "Instruments", listed(table.instruments)
    yield f"Controls ({len(table.controls):,})", _with_levels(table.controls, table.widths)
    if data.absorb is not None:
        yield "Absorbed", _with_levels(table.absorbed, data.absorb.max(axis=0) + 1)
    if table.left_out:
        yield "Left out", listed([f"{name} ({why})" for name, why in table.left_out.items()])
    if data.groups is not None:
        yield "Groups", f"by {table.by}: {', '.join(_counted(*data.group_levels))}"
    if (weights := data.sample_weight) is not None:
        effective = weights.sum() ** 2 / (weights @ weights)
        yield "Weights", f"{table.weights} ({effective:,.0f} effective rows)"
    if data.clusters is not None:
        yield "Clusters", f"{data.clustering.count:,}, by {table.cluster}"


def _rows(data: Data) -> Iterator[Paragraph]:
    table = source(data)
    lacking = "control" if table.missing.keys() <= set(table.controls) else "value"
    imputed = table.incomplete_rows - table.dropped_rows if data.imputations else 0
    counts = {
        "used": data.n,
        f"of them imputed {data.imputations} times": imputed,
        "dropped without outcome or treatment": table.without_outcome_or_treatment,
        "dropped for a weight of zero": table.zero_weight_rows,
        f"dropped for a missing {lacking}": table.dropped_rows,
    }
    yield "Rows", "; ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    if table.coded_missing:
        yield "Missing codes", _by_column(table.coded_missing)
    if table.missing:
        yield "Missing", _by_column(table.missing)


def _counted(names: Sequence[str], codes: np.ndarray) -> list[str]:
    return [f"{name} ({n:,} rows)" for name, n in zip(names, np.bincount(codes), strict=True)]


def _with_levels(names: Sequence[str], counts: Iterable[int]) -> str:
    pairs = zip(names, counts, strict=True)
    return listed([name if count == 1 else f"{name} ({count:,} levels)" for name, count in pairs])


def _by_column(counts: Mapping[str, int]) -> str:
    return listed([f"{name}: {count:,}" for name, count in counts.items()])


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_MAX_NAMES]) or "none"
    if len(names) > _MAX_NAMES:
        return f"{shown} and {len(names) - _MAX_NAMES:,} more, which --json lists"
    return shown


def labelled(paragraphs: Iterable[Paragraph]) -> str:
    """Paragraphs, each with its label in the margin."""
    pairs = [(one_line(name), one_line(value)) for name, value in paragraphs]
    indent = 2 + max((len(name) for name, _ in pairs), default=0)
    return "\n".join(
        fill(
            value,
            max(WIDTH, indent + 40),
            initial_indent=name.ljust(indent),
            subsequent_indent=" " * indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for name, value in pairs
    )
