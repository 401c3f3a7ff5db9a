"""Writing report.html, and the files of its tables and figures.

The page needs no other file: its style, script, images and downloads are all embedded in it, from
the Jinja templates in template/.
"""

import gzip
from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from matplotlib.mathtext import math_to_image

from dmlsweep.core.estimands import ESTIMANDS, THETA
from dmlsweep.core.files import replacing
from dmlsweep.report import figures, files, headline, scenarios, verdict
from dmlsweep.report.analysis import Analysis
from dmlsweep.report.figures import style
from dmlsweep.report.spreadsheet import as_csv
from dmlsweep.report.tables import contents, html_table, latex

# The most estimators that the page describes one by one. A table has them all.
_MOST_DESCRIBED = 60
# The page's sections in order, by the name that tables and figures refer to.
_SECTIONS = {
    "answer": "The answer",
    "study": "What was studied",
    "tables": "Measures",
    "figures": "Figures",
    "published": "Published and reproduced",
    "weights": "Learner weights",
    "failures": "Failures and trimmed values",
    "time": "Time",
}


class EstimatorDescription(NamedTuple):
    """An entry of `estimators:`."""

    # Any one of its cells, for the name, label and description.
    cell: Any
    # The options that it sets to other than their defaults, as text.
    changed: str
    # The values of each option that it varies.
    varied: dict[str, list[str]]


def write(analysis: Analysis, folder: Path, stamp: str) -> None:
    """Write tables/, figures/ and the page, which carries `stamp` (see `files`)."""
    results = analysis.results
    tables = contents.all_tables(analysis)
    table_files = {}
    for table in tables:
        caption = latex.escape(f"{table.title}. {table.note} {results.partial_notice}".strip())
        source = latex.as_latex(table, caption, label=f"tab:{table.name}")
        table_files[f"{table.name}.csv"] = as_csv(table.csv_frame)
        table_files[f"{table.name}.tex"] = source.encode()

    drawn, omitted = figures.draw(analysis)
    figure_files = {}
    for figure in drawn:
        figure_files[f"{figure.name}.png"] = figure.png
        figure_files[f"{figure.name}.pdf"] = figure.pdf

    sentences = headline.sentences_by_estimand(analysis.ranked, analysis.titles)
    template = _environment().get_template("page.html")
    page = template.render(
        stamp=stamp,
        study=results.study,
        analysis=analysis,
        headline=sentences,
        only_theta=list(sentences) == [THETA.name],
        caution=headline.caution(analysis.ranked),
        verdict=verdict,
        meanings={name: estimand.meaning for name, estimand in ESTIMANDS.items()},
        designs=scenarios.describe_designs(results),
        estimators=_describe_estimators(analysis),
        statuses=results.rows["status"].value_counts(),
        sections=_SECTIONS,
        tables=tables,
        table_files=table_files,
        figures=drawn,
        omitted=omitted,
        most_rows=html_table.MOST_ROWS,
        most_described=_MOST_DESCRIBED,
    )
    # The old page is removed first and the new one written last, so that an interrupted report
    # never counts as current.
    files.discard(folder)
    files.publish(folder / "tables", table_files)
    files.publish(folder / "figures", figure_files)
    with replacing(folder / files.PAGE) as path:
        path.write_text(page, encoding="utf-8")


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__, "template"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "base64": _base64,
        "gzip_base64": _gzip_base64,
        "label": _label_html,
        "body": html_table.body,
        "print_scale": html_table.print_scale,
    }
    return environment


def _describe_estimators(analysis: Analysis) -> list[EstimatorDescription]:
    entries: dict[str, EstimatorDescription] = {}
    # A varied option gets another name where a design's parameter has the same one.
    original_names = analysis.results.study.get("renamed", {})
    for cell in analysis.results.cells.drop_duplicates("estimator").itertuples():
        if cell.family not in entries:
            varying = {original_names.get(name, name) for name in cell.varied}
            changed = {name: v for name, v in cell.defaults_changed.items() if name not in varying}
            entries[cell.family] = EstimatorDescription(cell, scenarios.describe(changed), {})
        for name, value in cell.varied.items():
            texts = entries[cell.family].varied.setdefault(name, [])
            text = scenarios.value_text(value)
            if text not in texts:
                texts.append(text)
    return list(entries.values())


def _base64(content: bytes) -> str:
    return b64encode(content).decode()


def _gzip_base64(content: bytes) -> str:
    # Without a time stamp, the same tables give the same page.
    return _base64(gzip.compress(content, compresslevel=6, mtime=0))


def _label_html(label: str) -> Markup:
    """A label with mathematics becomes a picture, as the figures draw it."""
    text = style.display("", label)
    if not isinstance(text, style.Formula):
        return escape(label)
    png = BytesIO()
    with style.applied():
        math_to_image(text, png, dpi=300, format="png")
    image = Markup('<img class="label" alt="{}" srcset="data:image/png;base64,{} 2.4x">')
    return image.format(label, _base64(png.getvalue()))
