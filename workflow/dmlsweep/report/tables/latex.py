"""A table of the report, for a paper."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby

from dmlsweep.report.mathematics import pieces
from dmlsweep.report.tables.table import Table, TableEntry

# In characters: the widest column that is not wrapped, and the widest table on an upright page.
_WIDEST, _UPRIGHT = 22, 110
# What a compact table may hold across an article's text, and the lines that fit on its page.
_ACROSS, _DOWN = 72, 45
_PARAGRAPH = r">{\raggedright\arraybackslash}p{3.5cm}"
_SYMBOLS = {"±": "pm", "∞": "infty", "≤": "leq", "≥": "geq", "×": "times", "√": "surd"} | {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {character: f"$\\{name}$" for character, name in _SYMBOLS.items()}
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


@lru_cache(4096)
def escape(text: str) -> str:
    plain = re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)
    return re.sub(r"-(?=-)", "-{}", plain.translate(_LATEX))


def render(table: Table, partial: str) -> str:
    """As the report writes it: with its caption, and over as many pages as it takes."""
    caption = escape(" ".join(filter(None, [f"{table.title}.", table.note, partial])))
    if table.compact:
        return for_paper(table, caption, f"tab:{table.name}", "")
    kept, widths = _columns(table)
    names = list(table.shown)
    headings = [textwrap.wrap(table.shown[names[i]], 11, break_long_words=False) for i in kept]
    columns = "".join(
        "r" if table.numeric(names[i]) else _PARAGRAPH if width > _WIDEST else "l"
        for i, width in zip(kept, widths, strict=True)
    )
    stacked = (r"\shortstack{" + r"\\".join(map(escape, lines)) + "}" for lines in headings)
    characters = sum(
        2 + max(min(width, _WIDEST), *map(len, lines), 0)
        for width, lines in zip(widths, headings, strict=True)
    )
    wrapper = (r"\begin{landscape}", r"\end{landscape}") if characters > _UPRIGHT else ("{", "}")
    title = _title(caption, f"tab:{table.name}")
    lines = [
        r"% Needs \usepackage{array,booktabs,longtable,lscape}.",
        wrapper[0] + r"\footnotesize\setlength{\tabcolsep}{3pt}",
        *_longtable(columns, title, _line(stacked), _body(table, kept)),
        wrapper[1],
    ]
    return "\n".join(lines) + "\n"


def for_paper(table: Table, caption: str | None, label: str | None, partial: str) -> str:
    """A bare tabular; with a caption, a float; and a longtable where one page is too short."""
    (kept, widths), names = _columns(table), list(table.shown)
    headings = [table.shown[names[i]] for i in kept]
    across = sum(2 + max(width, len(text)) for width, text in zip(widths, headings, strict=True))
    columns = "".join("r" if table.numeric(names[i]) else "l" for i in kept)
    head, title = _line(map(escape, headings)), _title(caption, label)
    body = list(_body(table, kept, errors_below=across > _ACROSS))
    if partial:
        body.append(_heading(partial, len(kept)))
    if len(body) > _DOWN:
        needs, lines = "booktabs,longtable", _longtable(columns, title, head, body)
        lines = [r"{\small\setlength{\tabcolsep}{4pt}", *lines, "}"]
    else:
        needs, lines = "booktabs", [r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
        lines = [rf"\begin{{tabular}}{{{columns}}}", *lines, r"\end{tabular}"]
        lines = [r"{\small\setlength{\tabcolsep}{4pt}", *lines, "}"]
        if title:
            lines = [r"\begin{table}[htbp]\centering", title, *lines, r"\end{table}"]
    return "\n".join([rf"% Needs \usepackage{{{needs}}}. {table.note}".strip(), *lines]) + "\n"


def _title(caption: str | None, label: str | None) -> str:
    if caption is None and label is None:
        return ""
    return rf"\caption{{{caption or ''}}}" + (rf"\label{{{label}}}" if label else "")


def _longtable(columns: str, title: str, head: str, body: Iterable[str]) -> list[str]:
    rules = [r"\toprule", head, r"\midrule"]
    return [
        rf"\begin{{longtable}}{{{columns}}}",
        *([rf"{title} \\"] if title else []),
        *[*rules, r"\endfirsthead", *rules, r"\endhead", r"\bottomrule", r"\endfoot"],
        *body,
        r"\end{longtable}",
    ]


def _columns(table: Table) -> tuple[list[int], list[int]]:
    """The columns that stay, and their widths. What several rows share becomes their heading."""
    names = list(table.shown)
    shared = [name for name in ("scenario", "target", "measure") if name in names]
    if shared and not table.frame.duplicated(shared).any():
        shared = []
    kept = [i for i, name in enumerate(names) if name not in shared]
    return kept, [max(len(row[i].text) + len(row[i].mcse) + 2 for row in table.rows) for i in kept]


def _body(table: Table, kept: list[int], errors_below: bool = False) -> Iterator[str]:
    names = list(table.shown)
    shared = [i for i in range(len(names)) if i not in kept]

    def entry(row: tuple[TableEntry, ...], i: int) -> str:
        text, mcse, value = row[i]
        if names[i] == "series" and text in table.labels:
            return _label(table.labels[text])
        if value is None:
            return escape(text)
        number = ("$-$" + text[1:] if text[0] == "-" else text).replace("∞", r"{$\infty$}")
        return f"{number} ({mcse})" if mcse and not errors_below else number

    for heading, rows in groupby(table.rows, lambda row: [row[i].text for i in shared]):
        if heading:
            yield _heading("; ".join(filter(None, heading)), len(kept))
        for row in rows:
            yield _line(entry(row, i) for i in kept)
            if errors_below and any(row[i].mcse for i in kept):
                yield _line(f"({row[i].mcse})" if row[i].mcse else "" for i in kept)


def _heading(text: str, columns: int) -> str:
    return rf"\addlinespace\multicolumn{{{columns}}}{{l}}{{\itshape {escape(text)}}} \\*"


def _label(label: str) -> str:
    return "".join(piece if i % 2 else escape(piece) for i, piece in enumerate(pieces(label)))


def _line(entries: Iterable[str]) -> str:
    return " & ".join(entries) + r" \\"
