"""How the LaTeX writer fits a table to the page. test_writing_up.py compiles its output."""

import pandas as pd
import pytest

from dmlsweep.report.tables import latex
from dmlsweep.report.tables.table import Table


def written(columns, compact):
    """Return the lines of a table whose one row has a long name and `columns` measures."""
    row = {"series": "an estimator with a rather long name"}
    headings = {"series": "Estimator"}
    for i in range(columns):
        row |= {f"m{i}": 0.5, f"m{i}_mcse": 0.01}
        headings[f"m{i}"] = "M"
    frame = pd.DataFrame([row])
    table = Table(
        name="t", section="", title="", note="", frame=frame, headings=headings, compact=compact
    )
    return latex.as_latex(table, "Caption", "tab:t").splitlines()


@pytest.mark.parametrize(
    "columns, packages, mcse_below",
    [
        (2, "booktabs,longtable", False),
        (3, "booktabs,longtable", True),
        (6, "booktabs,array,longtable", True),
        (12, "booktabs,array,longtable,lscape", True),
    ],
)
def test_a_wider_table_gives_way_step_by_step(columns, packages, mcse_below):
    lines = written(columns, compact=False)
    assert lines[0] == rf"% Needs \usepackage{{{packages}}}."
    assert (r"\begin{landscape}" in lines) == ("lscape" in packages)
    assert any(line.startswith(" & (0.010)") for line in lines) == mcse_below


def test_a_compact_table_needs_only_booktabs_however_wide():
    lines = written(12, compact=True)
    assert lines[:2] == [r"% Needs \usepackage{booktabs}.", r"\begin{table}[htbp]\centering"]
    assert r"\begin{tabular}{l" + "r" * 12 + "}" in lines
