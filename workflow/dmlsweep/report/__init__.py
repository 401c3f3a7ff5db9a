"""Measures, figures and the page, from a study's result tables.

`collected` reads those tables, and `measures` summarises each cell. `analysis` gathers the summary
with the verdicts and the comparison with the `papers`. From it `tables` and `figures` make the
report's contents, and `page` writes them, with `files` keeping track of what is ours. The public
`figure` and `table` run the same code as the report, on the cells that `selection` picks.

The Snakefile imports this module, so its functions import pandas and Matplotlib only when called.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from dmlsweep.report.files import discard, is_current, stamp, summary_is_damaged

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = [
    "discard",
    "figure",
    "is_current",
    "summary_is_damaged",
    "table",
    "write_report",
    "write_summary",
]


class HasFolder(Protocol):
    """What `dmlsweep.load` returns. The report needs only its folder."""

    @property
    def folder(self) -> Path: ...


def write_summary(folder: str | Path) -> None:
    """Write a study's measures to summary.parquet and summary.csv.

    Each scenario, estimator, score, estimand, arm and group has two rows: one on all replications,
    and one after trimming. A report that was made from other tables is removed.

    Parameters
    ----------
    folder : str or Path
        The study's folder, `<results>/<name>`, which holds its collected tables. The files are
        written there.

    Examples
    --------
    >>> import pandas as pd
    >>> from dmlsweep.report import write_summary
    >>> write_summary("results/demo")
    >>> summary = pd.read_csv("results/demo/summary.csv")
    >>> summary.loc[~summary["trimmed"], ["n", "estimator", "replications"]].values.tolist()[:2]
    [[100, 'simple-ols', 20], [100, 'naive-ols', 20]]
    """
    from dmlsweep.report import collected, summary

    results = collected.load(Path(folder))
    if not is_current(folder):
        discard(folder)
    summary.write(results, Path(folder))


def write_report(folder: str | Path) -> None:
    """Write a study's report: report.html, and the folders figures/ and tables/.

    An earlier report is replaced. Files that you put in those folders, or edited there, are kept.

    Parameters
    ----------
    folder : str or Path
        The study's folder, `<results>/<name>`, which holds its collected tables. The report is
        written there.

    Examples
    --------
    >>> from pathlib import Path
    >>> from dmlsweep.report import write_report
    >>> write_report("results/demo")
    >>> Path("results/demo/report.html").is_file()
    True
    >>> sorted(path.name for path in Path("results/demo/figures").glob("coverage.*"))
    ['coverage.pdf', 'coverage.png']
    """
    import numpy as np

    from dmlsweep.report import analysis, collected, page

    # Taken first: if the tables change meanwhile, the report must count as out of date.
    made_from = stamp(Path(folder))
    if not is_current(folder):
        discard(folder)
    with np.errstate(all="ignore"):
        page.write(analysis.Analysis(collected.load(Path(folder))), Path(folder), made_from)


def figure(
    results: str | os.PathLike[str] | HasFolder,
    measure: str | Sequence[str],
    against: str,
    *,
    estimators: str | Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    trimmed: bool = False,
) -> "Figure":
    """Draw a measure, or several, against a design's parameter or a varied option.

    Each estimator is a curve with a 95% Monte Carlo band. Whatever else varies gets a panel for
    each of its values.

    Parameters
    ----------
    results : str, path or the result of `dmlsweep.load`
        The study, or its folder `<results>/<name>`.
    measure : str or sequence of str
        A measure of the summary, such as "bias", "rmse" or "coverage", or an estimator's extra.
    against : str
        What lies along the x axis: a design's parameter, a varied option, "design", "estimand",
        "arm" or "group". An estimator without that option is a horizontal line.
    estimators : str or sequence of str, optional
        The estimators to show, in this order. An entry's name stands for all that it varies. By
        default all are shown.
    where : mapping, optional
        The value, or list of values, to keep of a parameter, a varied option, "design",
        "scenario", "score", "estimand", "arm" or "group", as in `{"p": 20, "n": [100, 500]}`.
        `{"group": None}` keeps the overall estimate.
    trimmed : bool, default False
        Whether to show the measures after trimming.

    Returns
    -------
    matplotlib.figure.Figure
        It has constrained layout, so its panels make room if you change its size or its labels.

    Raises
    ------
    InputError
        If a name or a value is not in the study, or there are over 60 curves or 144 panels.

    Examples
    --------
    >>> from dmlsweep.report import figure
    >>> drawn = figure("results/demo", ["bias", "rmse"], "n")
    >>> [(axes.get_xlabel(), axes.get_ylabel()) for axes in drawn.axes]
    [('n', 'Bias'), ('n', 'RMSE')]
    >>> drawn.savefig("accuracy.pdf")
    """
    from dmlsweep.report import selection
    from dmlsweep.report.figures import style, trends
    from dmlsweep.report.figures.looks import Looks

    chosen = selection.load_selection(_folder(results), trimmed).choose(estimators, where)
    with style.applied():
        grid = trends.draw(chosen, measure, against, Looks(chosen.results))
        return grid.finish(notice=chosen.partial_notice)


def table(
    results: str | os.PathLike[str] | HasFolder,
    measures: str | Sequence[str] = ("bias", "rmse", "coverage", "length"),
    against: str | None = None,
    *,
    estimators: str | Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    trimmed: bool = False,
    mcse: bool = True,
    caption: str | None = None,
    label: str | None = None,
) -> str:
    r"""Make a compact LaTeX table of measures, with a row for each estimator.

    Whatever else varies gets a heading for each of its values.

    Parameters
    ----------
    results : str, path or the result of `dmlsweep.load`
        The study, or its folder `<results>/<name>`.
    measures : str or sequence of str, default ("bias", "rmse", "coverage", "length")
        Measures of the summary, or the estimators' extras.
    against : str, optional
        What is spread over the columns: a design's parameter, a varied option, "design",
        "estimand", "arm" or "group". By default the columns are the measures.
    estimators : str or sequence of str, optional
        The estimators to show, in this order. An entry's name stands for all that it varies. By
        default all are shown.
    where : mapping, optional
        The value, or list of values, to keep of a parameter, a varied option, "design",
        "scenario", "score", "estimand", "arm" or "group", as in `{"p": 20, "n": [100, 500]}`.
        `{"group": None}` keeps the overall estimate.
    trimmed : bool, default False
        Whether to show the measures after trimming.
    mcse : bool, default True
        Whether each number is followed by its Monte Carlo SE, in parentheses.
    caption, label : str, optional
        LaTeX, which is used as it is. With either, the table is a float.

    Returns
    -------
    str
        LaTeX that needs the package booktabs, and past 45 lines also longtable.

    Raises
    ------
    InputError
        If a name or a value is not in the study.

    Examples
    --------
    >>> from dmlsweep.report import table
    >>> latex = table("results/demo", "rmse", "n", mcse=False)
    >>> print(latex[latex.index(r"\toprule") : latex.index(r"\end{tabular}")])
    \toprule
    Estimator & n=100 & n=200 \\
    ...
    simple-ols & ... & ... \\
    naive-ols & ... & ... \\
    \bottomrule
    <BLANKLINE>
    """
    from dmlsweep.report import selection
    from dmlsweep.report.tables import compact, latex

    chosen = selection.load_selection(_folder(results), trimmed).choose(estimators, where)
    made = compact.compact_table(chosen, measures, against, mcse)
    return latex.as_latex(made, caption, label, chosen.partial_notice)


def _folder(results: str | os.PathLike[str] | HasFolder) -> Path:
    return Path(results if isinstance(results, str | os.PathLike) else results.folder)
