"""Measures, figures and the page, from a study's result tables. Importing this loads nothing."""

from pathlib import Path


def write_summary(folder: str | Path) -> None:
    """Write summary.parquet and summary.csv into `<results>/<name>`."""
    from dmlsweep.report import results, summary

    summary.write(results.load(Path(folder)), Path(folder))


def write_report(folder: str | Path) -> None:
    """Write figures/, tables/ and report.html into `<results>/<name>`."""
    from dmlsweep.report import files, measures, results

    folder = Path(folder)
    table = measures.summarise(results.load(folder), trimmed=False)
    table = table[["scenario", "label", "replications", "bias", "sd", "rmse", "coverage"]]
    for name in ("figures", "tables"):
        (folder / name).mkdir(exist_ok=True)
    files.write_csv(table, folder / "tables" / "measures.csv")
    (folder / "report.html").write_text(table.to_html(index=False), encoding="utf-8")
