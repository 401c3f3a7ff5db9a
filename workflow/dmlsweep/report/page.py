"""report.html: one page that needs no other file."""

import gzip
import re
from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from matplotlib.mathtext import math_to_image

from dmlsweep.core.estimands import ESTIMANDS
from dmlsweep.core.files import replacing
from dmlsweep.report import advice, figures, files, scenarios, verdict
from dmlsweep.report.analysis import Analysis
from dmlsweep.report.figures import style
from dmlsweep.report.tables import contents, latex
from dmlsweep.report.tables.table import Table, TableEntry, as_csv

# A browser is slow to sort more. The CSV and LaTeX files hold every row.
MOST_ROWS = 5000
# The most estimators that the page describes one by one. A table has them all.
MOST_DESCRIBED = 60
# The characters that fit across a printed page, and the length from which an entry wraps anywhere.
_PRINTED, _LONG = 165, 40
SECTIONS = {
    "answer": "The answer",
    "study": "What was studied",
    "tables": "Measures",
    "figures": "Figures",
    "published": "Published and reproduced",
    "weights": "Learner weights",
    "failures": "Failures and trimmed values",
    "time": "Time",
}


class Described(NamedTuple):
    """An entry of `estimators:`, with the options that it sets and those that it varies."""

    cell: Any
    changed: str
    varied: dict[str, list[str]]


def write(analysis: Analysis, folder: Path, stamp: str) -> None:
    results, tables, texts = analysis.results, contents.tables(analysis), {}
    for table in tables:
        texts[f"{table.name}.csv"] = as_csv(table.data)
        texts[f"{table.name}.tex"] = latex.render(table, results.partial).encode()
    drawn, omitted = figures.draw(analysis)
    environment = Environment(
        loader=PackageLoader(__package__, "template"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": _base64, "packed": _packed, "label": _label}
    environment.filters |= {"body": _body, "print_scale": _print_scale}
    page = environment.get_template("page.html").render(
        stamp=stamp,
        study=results.study,
        analysis=analysis,
        headline=advice.headline(analysis.ranked, analysis.titles),
        caution=advice.caution(analysis.ranked),
        verdict=verdict,
        meanings={name: each.meaning for name, each in ESTIMANDS.items()},
        designs=list(scenarios.designs(results)),
        estimators=_described(analysis),
        statuses=results.rows["status"].value_counts(),
        sections=SECTIONS,
        tables=tables,
        texts=texts,
        figures=drawn,
        omitted=omitted,
        most_rows=MOST_ROWS,
        most_described=MOST_DESCRIBED,
    )
    # The page goes first and comes last, so that it never vouches for half a report.
    files.discard(folder)
    files.publish(folder / "tables", texts)
    images = {f"{one.name}.{end}": getattr(one, end) for one in drawn for end in ("png", "pdf")}
    files.publish(folder / "figures", images)
    with replacing(folder / files.PAGE) as path:
        path.write_text(page, encoding="utf-8")


def _described(analysis: Analysis) -> list[Described]:
    found: dict[str, Described] = {}
    renamed = analysis.results.study.get("renamed", {})
    for cell in analysis.results.cells.drop_duplicates("estimator").itertuples():
        varying = {renamed.get(name, name) for name in cell.varied}
        changed = {name: v for name, v in cell.defaults_changed.items() if name not in varying}
        entry = Described(cell, scenarios.describe(changed), {})
        varied = found.setdefault(cell.family, entry).varied
        for name, value in cell.varied.items():
            varied[name] = list(dict.fromkeys([*varied.get(name, []), scenarios.value_text(value)]))
    return list(found.values())


def _base64(content: bytes) -> str:
    return b64encode(content).decode()


def _packed(content: bytes) -> str:
    return _base64(gzip.compress(content, 6, mtime=0))


def _label(label: str) -> Markup:
    """A label with mathematics becomes a picture, as the figures draw it."""
    text = style.display("", label)
    if not isinstance(text, style.Formula):
        return escape(label)
    with style.applied():
        math_to_image(text, png := BytesIO(), dpi=300, format="png")
    image = Markup('<img class="label" alt="{}" srcset="data:image/png;base64,{} 2.4x">')
    return image.format(label, _base64(png.getvalue()))


def _body(table: Table) -> Markup:
    """Written here and not in the template, which is several times slower for a long table."""
    return Markup("\n".join("<tr>" + "".join(map(_cell, row)) for row in table.rows[:MOST_ROWS]))


def _cell(entry: TableEntry) -> str:
    text, mcse, value = entry
    if value is not None:
        error = f" <small>({mcse})</small>" if mcse else ""
        return f'<td data-v="{value:.5g}">{text}{error}'
    if len(text) > _LONG:
        return f'<td class="long">{escape(text if len(text) <= 1000 else text[:1000] + "…")}'
    return f"<td>{escape(text)}"


def _print_scale(table: Table) -> float:
    """How far its type must shrink for the longest word of every column to fit across a page."""
    needed = 0
    for i, heading in enumerate(table.shown.values()):
        texts = {row[i].text for row in table.rows[:MOST_ROWS]}
        errors = {f"({row[i].mcse})" for row in table.rows[:MOST_ROWS]}
        short = [text if len(text) <= _LONG else "x" * 20 for text in texts]
        needed += 2 + max(map(len, re.split(r"\s+", " ".join([heading, *short, *errors]))))
    return round(min(1, _PRINTED / needed), 2)
