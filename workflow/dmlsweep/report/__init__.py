"""Measures, figures and the page, from a study's result tables. Importing this loads little."""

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


class Loaded(Protocol):
    """What `dmlsweep.load` returns."""

    @property
    def folder(self) -> Path: ...


def write_summary(folder: str | Path) -> None:
    """Write summary.parquet and summary.csv into `<results>/<name>`."""
    from dmlsweep.report import collected, summary

    results = collected.load(Path(folder))
    if not is_current(folder):
        discard(folder)
    summary.write(results, Path(folder))


def write_report(folder: str | Path) -> None:
    """Write figures/, tables/ and report.html into `<results>/<name>`."""
    import numpy as np

    from dmlsweep.report import analysis, collected, page

    # Taken first: if the tables change meanwhile, the report must count as out of date.
    made_from = stamp(Path(folder))
    if not is_current(folder):
        discard(folder)
    with np.errstate(all="ignore"):
        page.write(analysis.Analysis(collected.load(Path(folder))), Path(folder), made_from)


def figure(
    results: str | os.PathLike[str] | Loaded,
    measure: str | Sequence[str],
    against: str,
    *,
    estimators: str | Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    trimmed: bool = False,
) -> "Figure":
    """A measure, or several, against a design's parameter or a varied option.

    `results` is a study's folder, or what `dmlsweep.load` returns. `where` keeps the given values
    of parameters, options, `design`, `estimand`, `arm`, `group` or `score`. Whatever else varies
    gets a panel for each value.
    """
    from dmlsweep.report import selection
    from dmlsweep.report.figures import style, trends

    chosen = selection.of_folder(_folder(results), trimmed).choose(estimators, where)
    with style.applied():
        return trends.draw(chosen, measure, against).finish(notice=chosen.partial)


def table(
    results: str | os.PathLike[str] | Loaded,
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
    """A compact booktabs table, as LaTeX. The values of `against` are spread over the columns.

    `results`, `estimators` and `where` are as for `figure`. With a `caption`, which is LaTeX, the
    table is a float.
    """
    from dmlsweep.report import selection
    from dmlsweep.report.tables import compact, latex

    chosen = selection.of_folder(_folder(results), trimmed).choose(estimators, where)
    made = compact.table(chosen, measures, against, mcse)
    return latex.for_paper(made, caption, label, chosen.partial)


def _folder(results: str | os.PathLike[str] | Loaded) -> Path:
    return Path(results if isinstance(results, str | os.PathLike) else results.folder)
