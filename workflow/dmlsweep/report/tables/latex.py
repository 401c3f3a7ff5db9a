"""Writing a table as LaTeX, for the report's .tex files and for `dmlsweep.report.table` alike.

LaTeX does not fit a table to the page, so its width is estimated here, in characters, and it gets
the first of `_LAYOUTS` that is wide enough. A scenario, target or measure that several rows share
becomes a subheading in place of a column.

A `compact` table is meant for the body of a paper, and must need nothing but booktabs while it fits
on one page. So it is never wrapped or turned sideways, and is a longtable only if it must be.
"""

import re
import textwrap
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from dmlsweep.report.mathematics import split_label
from dmlsweep.report.tables.table import Table, TableEntry


class LatexLayout(NamedTuple):
    # The characters that fit across a page of the class `article`.
    capacity: int
    # Whether each Monte Carlo SE stands below its value, and not after it.
    mcse_below: bool = False
    # Whether headings and long text are broken into lines, in smaller type.
    wrapped: bool = False
    landscape: bool = False


_LAYOUTS = (
    LatexLayout(72),
    LatexLayout(72, mcse_below=True),
    LatexLayout(85, mcse_below=True, wrapped=True),
    LatexLayout(135, wrapped=True, landscape=True),
    LatexLayout(135, mcse_below=True, wrapped=True, landscape=True),
)
# The lines of a table that fit on one page.
_PAGE_HEIGHT = 45
# When wrapped, a heading's lines have up to this many characters,
_HEADING_WIDTH = 11
# and a column of longer text than this becomes a paragraph of about that width.
_PARAGRAPH_WIDTH = 22
_PARAGRAPH = r">{\raggedright\arraybackslash}p{3.5cm}"

_SYMBOL_COMMANDS = {"±": "pm", "∞": "infty", "≤": "leq", "≥": "geq", "×": "times", "√": "surd"}
# Unicode names a letter as LaTeX does, but for its spelling of lambda.
_SYMBOL_COMMANDS |= {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # At the start of a row, these would be read as arguments of the \\ before it.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {character: f"$\\{command}$" for character, command in _SYMBOL_COMMANDS.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
    }
)


class LatexColumn(NamedTuple):
    # Its position in each of `Table.rows`.
    position: int
    name: str
    heading: str
    is_numeric: bool
    # Its widest entry in characters, with the Monte Carlo SE after the value and below it.
    inline_width: int
    stacked_width: int

    def heading_lines(self, layout: LatexLayout) -> list[str]:
        if layout.wrapped:
            return textwrap.wrap(self.heading, _HEADING_WIDTH, break_long_words=False) or [""]
        return [self.heading]

    def is_paragraph(self, layout: LatexLayout) -> bool:
        return layout.wrapped and not self.is_numeric and self.stacked_width > _PARAGRAPH_WIDTH

    def width(self, layout: LatexLayout) -> int:
        """Count its characters, and two for the space between columns."""
        if self.is_paragraph(layout):
            entries = _PARAGRAPH_WIDTH
        elif layout.mcse_below:
            entries = self.stacked_width
        else:
            entries = self.inline_width
        return 2 + max(entries, *map(len, self.heading_lines(layout)))

    def alignment(self, layout: LatexLayout) -> str:
        if self.is_paragraph(layout):
            return _PARAGRAPH
        return "r" if self.is_numeric else "l"


@lru_cache(4096)
def escape(text: str) -> str:
    """Return LaTeX that prints `text` as it is, on one line."""
    plain = re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)
    # Two hyphens in a row would become a dash.
    return re.sub(r"-(?=-)", "-{}", plain.translate(_ESCAPES))


def as_latex(table: Table, caption: str | None, label: str | None, partial: str = "") -> str:
    """Return the table's LaTeX, whose first line names the packages that it needs.

    `caption` and `label` are LaTeX. With either, a table that is no longtable is a float.
    `partial` is a notice in plain text, for a last row.
    """
    columns = _columns(table)
    layout = _choose_layout(columns, table.compact)
    alignments = "".join(column.alignment(layout) for column in columns)
    head = [r"\toprule", _row(_heading(column, layout) for column in columns), r"\midrule"]
    body = _body(table, columns, layout)
    if partial:
        body.append(_subheading(partial, len(columns)))
    title = _caption_and_label(caption, label)

    packages = ["booktabs"]
    if _PARAGRAPH in alignments:
        packages.append("array")
    is_long = not table.compact or len(body) > _PAGE_HEIGHT
    if is_long:
        packages.append("longtable")
        lines = _longtable(alignments, title, head, body)
    else:
        lines = [rf"\begin{{tabular}}{{{alignments}}}", *head, *body]
        lines += [r"\bottomrule", r"\end{tabular}"]
    if layout.wrapped:
        lines = [r"{\footnotesize\setlength{\tabcolsep}{3pt}", *lines, "}"]
    else:
        lines = [r"{\small\setlength{\tabcolsep}{4pt}", *lines, "}"]
    if title and not is_long:
        lines = [r"\begin{table}[htbp]\centering", title, *lines, r"\end{table}"]
    if layout.landscape:
        packages.append("lscape")
        lines = [r"\begin{landscape}", *lines, r"\end{landscape}"]
    comment = rf"% Needs \usepackage{{{','.join(packages)}}}. {table.note}".strip()
    return "\n".join([comment, *lines]) + "\n"


def _columns(table: Table) -> list[LatexColumn]:
    """List the table's columns, but for those that become subheadings."""
    shared = [name for name in ("scenario", "target", "measure") if name in table.shown_headings]
    if shared and not table.frame.duplicated(shared).any():
        shared = []
    columns = []
    for i, (name, heading) in enumerate(table.shown_headings.items()):
        if name in shared:
            continue
        sizes = {(len(row[i].text), len(row[i].mcse)) for row in table.rows}
        # The parentheses take two characters.
        inline = max(text + mcse + 2 for text, mcse in sizes)
        stacked = max(max(text, mcse + 2) for text, mcse in sizes)
        columns.append(LatexColumn(i, name, heading, table.is_numeric(name), inline, stacked))
    return columns


def _choose_layout(columns: list[LatexColumn], compact: bool) -> LatexLayout:
    """Return the first layout in which the columns fit, or else the last that is allowed."""
    allowed = [layout for layout in _LAYOUTS if not (compact and layout.wrapped)]
    for layout in allowed:
        if sum(column.width(layout) for column in columns) <= layout.capacity:
            return layout
    return allowed[-1]


def _heading(column: LatexColumn, layout: LatexLayout) -> str:
    lines = [escape(line) for line in column.heading_lines(layout)]
    if len(lines) == 1:
        return lines[0]
    return r"\shortstack{" + r"\\".join(lines) + "}"


def _body(table: Table, columns: list[LatexColumn], layout: LatexLayout) -> list[str]:
    in_columns = {column.position for column in columns}
    in_subheading = [i for i in range(len(table.shown_headings)) if i not in in_columns]
    lines = []
    for texts, rows in groupby(table.rows, lambda row: [row[i].text for i in in_subheading]):
        if texts:
            lines.append(_subheading("; ".join(text for text in texts if text), len(columns)))
        for row in rows:
            values = []
            mcses = []
            for column in columns:
                entry = row[column.position]
                if column.name == "series" and entry.text in table.labels:
                    value = _escape_label(table.labels[entry.text])
                else:
                    value = _escape_entry(entry)
                mcse = f"({entry.mcse})" if entry.mcse else ""
                values.append(f"{value} {mcse}" if mcse and not layout.mcse_below else value)
                mcses.append(mcse)
            lines.append(_row(values))
            if layout.mcse_below and any(mcses):
                lines.append(_row(mcses))
    return lines


def _escape_entry(entry: TableEntry) -> str:
    if entry.value is None:
        return escape(entry.text)
    number = entry.text.replace("∞", r"{$\infty$}")
    return "$-$" + number[1:] if number.startswith("-") else number


def _escape_label(label: str) -> str:
    """Escape a label's text, and leave its formulas as they are."""
    parts = list(split_label(label))
    parts[::2] = [escape(text) for text in parts[::2]]
    return "".join(parts)


def _caption_and_label(caption: str | None, label: str | None) -> str:
    if caption is None and label is None:
        return ""
    # A label needs a caption, if only an empty one, to have a number to refer to.
    title = rf"\caption{{{caption or ''}}}"
    if label:
        title += rf"\label{{{label}}}"
    return title


def _longtable(alignments: str, title: str, head: list[str], body: list[str]) -> list[str]:
    """Return a table that may run over pages, and repeats `head` on each."""
    lines = [rf"\begin{{longtable}}{{{alignments}}}"]
    if title:
        lines.append(rf"{title} \\")
    lines += [*head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot"]
    return [*lines, *body, r"\end{longtable}"]


def _subheading(text: str, column_count: int) -> str:
    # The star forbids a page break after it.
    return rf"\addlinespace\multicolumn{{{column_count}}}{{l}}{{\itshape {escape(text)}}} \\*"


def _row(entries: Iterable[str]) -> str:
    return " & ".join(entries) + r" \\"
