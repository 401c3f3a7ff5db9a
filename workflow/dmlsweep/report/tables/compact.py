"""A table for a paper: a row for each estimator, under a heading for each scenario.

It is what `dmlsweep.report.table` returns, and the report's `overview`.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dmlsweep.report.measures import mcse_of
from dmlsweep.report.scenarios import describe
from dmlsweep.report.selection import CellSelection
from dmlsweep.report.tables.table import MCSE_NOTE, Table


def compact_table(
    selection: CellSelection, measures: str | Sequence[str], against: str | None, mcse: bool = True
) -> Table:
    """Without `against`, the columns are the measures.

    With it they are its values, and each scenario has a block of rows for each measure.
    """
    measure_headings = selection.measures(measures)
    values, panels = selection.lay_out(against)
    # What a figure would draw as one curve in one panel is a row here.
    row_names = []
    curves = []
    labels = {}
    for title, panel in panels.items():
        for name, curve in panel.items():
            row_names.append((title, name))
            curves.append(curve)
            if curve.label:
                labels[name] = curve.label
    names = pd.DataFrame(row_names, columns=["scenario", "series"])

    def column_with_mcse(name: str, measure: str, value: object) -> dict[str, np.ndarray]:
        cells = [curve.rows([value])[0] for curve in curves]
        numbers = selection.summary.reindex(index=cells, columns=[measure, mcse_of(measure)])
        return {
            name: numbers[measure].to_numpy(),
            mcse_of(name): numbers[mcse_of(measure)].to_numpy(),
        }

    if against is None:
        frame = names
        for measure in measure_headings:
            frame = frame.assign(**column_with_mcse(measure, measure, None))
        headings = {"scenario": "Scenario", "series": "Estimator", **measure_headings}
    else:
        values_by_column = {describe({against: value}): value for value in values}
        blocks = []
        for measure, heading in measure_headings.items():
            columns: dict[str, np.ndarray] = {}
            for name, value in values_by_column.items():
                columns |= column_with_mcse(name, measure, value)
            blocks.append(names.assign(measure=heading, **columns))
        frame = pd.concat(blocks, ignore_index=True)
        scenario_order, _ = pd.factorize(frame["scenario"])
        frame = frame.iloc[scenario_order.argsort(kind="stable")]
        headings = {"scenario": "Scenario", "measure": "Measure", "series": "Estimator"}
        headings |= {name: name for name in values_by_column}
    return Table(
        name="overview",
        section="tables",
        title="Overview",
        note=MCSE_NOTE if mcse else "",
        frame=frame,
        headings=headings,
        labels=labels,
        measure_column=None if against is None else "measure",
        show_mcse=mcse,
        compact=True,
    )
