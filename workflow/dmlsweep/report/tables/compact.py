"""A table for a paper: a row for each estimator, under a heading for each scenario."""

from collections.abc import Sequence

import pandas as pd

from dmlsweep.report.measures import mcse_of
from dmlsweep.report.scenarios import describe
from dmlsweep.report.selection import CellSelection
from dmlsweep.report.tables.table import Table


def table(
    selection: CellSelection, measures: str | Sequence[str], against: str | None, mcse: bool = True
) -> Table:
    """The columns are the measures; or else the values of `against`, with a block per measure."""
    headings, (values, panels) = selection.measures(measures), selection.lay_out(against)
    lines = [(title, *line) for title, part in panels.items() for line in part.items()]
    names = pd.DataFrame([line[:2] for line in lines], columns=["scenario", "series"])

    def column(name: str, measure: str, value: object) -> dict[str, object]:
        rows = [line.rows([value])[0] for *_, line in lines]
        found = selection.summary.reindex(index=rows, columns=[measure, mcse_of(measure)])
        return {name: found.iloc[:, 0].to_numpy(), mcse_of(name): found.iloc[:, 1].to_numpy()}

    shown = {"scenario": "Scenario", "series": "Estimator"}
    if against is None:
        frame = names.assign(**{k: v for m in headings for k, v in column(m, m, None).items()})
        shown |= headings
    else:
        columns = {describe({against: value}): value for value in values}
        blocks = [
            names.assign(
                measure=heading,
                **{k: v for name, at in columns.items() for k, v in column(name, m, at).items()},
            )
            for m, heading in headings.items()
        ]
        frame = pd.concat(blocks, ignore_index=True)
        frame = frame.iloc[pd.factorize(frame["scenario"])[0].argsort(kind="stable")]
        shown = {"scenario": "Scenario", "measure": "Measure"} | shown | {n: n for n in columns}
    return Table(
        "overview",
        "tables",
        "Overview",
        "Monte Carlo SEs are in parentheses." * mcse,
        frame,
        shown,
        labels={name: line.label for _, name, line in lines if line.label},
        units=None if against is None else "measure",
        mcse=mcse,
        compact=True,
    )
