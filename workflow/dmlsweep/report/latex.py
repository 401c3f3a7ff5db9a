"""A table of the report, for a paper."""

import re
import textwrap
from collections.abc import Iterable
from itertools import groupby

from dmlsweep.report.tables import Entry, Table

# In characters: the widest column that is not wrapped, and the widest table on an upright page.
_WIDEST, _UPRIGHT = 22, 110
_PARAGRAPH = r">{\raggedright\arraybackslash}p{3.5cm}"
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def escape(text: str) -> str:
    plain = re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)
    return re.sub(r"-(?=-)", "-{}", plain.translate(_LATEX))


def render(table: Table, rows: list[tuple[Entry, ...]], partial: str) -> str:
    """A scenario with several rows becomes a heading above them, which saves a wide column."""
    names = list(table.shown)
    grouped = "scenario" in names and table.frame["scenario"].duplicated().any()
    group = names.index("scenario") if grouped else None
    kept = [i for i in range(len(names)) if i != group]
    headings = [textwrap.wrap(table.shown[names[i]], 11, break_long_words=False) for i in kept]
    widths = [max(len(row[i].text) + len(row[i].mcse) for row in rows) for i in kept]
    columns = "".join(
        "r" if table.numeric(names[i]) else _PARAGRAPH if width > _WIDEST else "l"
        for i, width in zip(kept, widths, strict=True)
    )
    body = []
    for heading, members in groupby(rows, lambda row: None if group is None else row[group].text):
        if heading is not None:
            span = rf"\multicolumn{{{len(kept)}}}{{l}}{{\itshape {escape(heading)}}}"
            body.append(rf"\addlinespace{span} \\*")
        body.extend(_line(_entry(row[i]) for i in kept) for row in members)
    stacked = (r"\shortstack{" + r"\\".join(map(escape, lines)) + "}" for lines in headings)
    head = [r"\toprule", _line(stacked), r"\midrule"]
    caption = escape(" ".join(filter(None, [f"{table.title}.", table.note, partial])))
    characters = sum(
        2 + max(min(width, _WIDEST), *map(len, lines), 0)
        for width, lines in zip(widths, headings, strict=True)
    )
    wrapper = (r"\begin{landscape}", r"\end{landscape}") if characters > _UPRIGHT else ("{", "}")
    lines = [
        r"% Needs \usepackage{array,booktabs,longtable,lscape}.",
        wrapper[0] + r"\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\begin{{longtable}}{{{columns}}}",
        rf"\caption{{{caption}}}\label{{tab:{table.name}}} \\",
        *[*head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot"],
        *body,
        r"\end{longtable}" + wrapper[1],
    ]
    return "\n".join(lines) + "\n"


def _line(entries: Iterable[str]) -> str:
    return " & ".join(entries) + r" \\"


def _entry(cell: Entry) -> str:
    if cell.value is None:
        return escape(cell.text)
    number = re.sub("^-", "$-$", cell.text)
    return f"{number} ({cell.mcse})" if cell.mcse else number
