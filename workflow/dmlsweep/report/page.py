"""report.html: one page that needs no other file."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from dmlsweep.core.output import replacing
from dmlsweep.report import contents, figures, latex, verdict
from dmlsweep.report.analysis import Analysis
from dmlsweep.report.files import prepare, write_csv

# A browser is slow to sort more. The CSV and LaTeX files hold every row.
MOST_ROWS = 2000
SECTIONS = {
    "answer": "The answer",
    "tables": "Measures",
    "figures": "Figures",
    "published": "Published and reproduced",
    "weights": "Learner weights",
    "failures": "Failures and trimmed values",
    "time": "Time",
    "study": "The study",
}


def write(analysis: Analysis, folder: Path) -> None:
    made = [(table, table.rows(analysis.titles)) for table in contents.tables(analysis)]
    prepare(folder / "tables", [table.name + end for table, _ in made for end in (".csv", ".tex")])
    for table, rows in made:
        path = folder / "tables" / f"{table.name}.csv"
        write_csv(table.data, path)
        path.with_suffix(".tex").write_text(latex.render(table, rows, analysis.partial), "utf-8")
    drawn, omitted = figures.write(analysis, folder / "figures")
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda path: b64encode(path.read_bytes()).decode()
    page = environment.get_template("page.html").stream(
        study=analysis.results.study,
        analysis=analysis,
        headline=verdict.headline(analysis.ranked),
        caution=verdict.caution(analysis.ranked),
        statuses=analysis.results.rows["status"].value_counts(),
        sections=SECTIONS,
        tables=made,
        figures=drawn,
        omitted=omitted,
        most_rows=MOST_ROWS,
    )
    with replacing(folder / "report.html") as path:
        page.dump(str(path), encoding="utf-8")
