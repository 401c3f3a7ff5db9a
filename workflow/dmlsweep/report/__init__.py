"""Measures, figures and the page, from a study's result tables. Importing this loads nothing."""

from pathlib import Path


def write_summary(folder: str | Path) -> None:
    """Write summary.parquet and summary.csv into `<results>/<name>`."""
    from dmlsweep.report import collected, summary

    summary.write(collected.load(Path(folder)), Path(folder))


def write_report(folder: str | Path) -> None:
    """Write figures/, tables/ and report.html into `<results>/<name>`."""
    import numpy as np

    from dmlsweep.report import analysis, collected, page

    # An estimate may be so large that its square overflows. Such measures are left blank.
    with np.errstate(all="ignore"):
        page.write(analysis.Analysis(collected.load(Path(folder))), Path(folder))
