"""A table's rows as HTML. The page's template would be several times slower at a long table."""

import re

from markupsafe import Markup, escape

from dmlsweep.report.tables.table import Table, TableEntry

# A browser is slow to sort more. The CSV and LaTeX files hold every row.
MOST_ROWS = 5000
# The rest are in characters. Longer text than this may wrap anywhere,
_LONG_TEXT = 40
# so that it needs only this width in print.
_WRAPPED_WIDTH = 20
# An error message may be of any length, so the page cuts text off here.
_LONGEST_TEXT = 1000
# What fits across a printed page, in landscape.
_PAGE_WIDTH = 165


def body(table: Table) -> Markup:
    rows = ("<tr>" + "".join(map(_entry_html, row)) for row in table.rows[:MOST_ROWS])
    return Markup("\n".join(rows))


def _entry_html(entry: TableEntry) -> str:
    text, mcse, value = entry
    if value is not None:
        error = f" <small>({mcse})</small>" if mcse else ""
        # The page's script sorts by `data-v`.
        return f'<td data-v="{value:.5g}">{text}{error}'
    if len(text) > _LONGEST_TEXT:
        text = text[:_LONGEST_TEXT] + "…"
    if len(text) > _LONG_TEXT:
        return f'<td class="long">{escape(text)}'
    return f"<td>{escape(text)}"


def print_scale(table: Table) -> float:
    """Return the factor that shrinks the type until every column's longest word fits in print."""
    width = 0
    for i, heading in enumerate(table.shown_headings.values()):
        texts = {heading}
        for row in table.rows[:MOST_ROWS]:
            text, mcse, _ = row[i]
            texts.add(text if len(text) <= _LONG_TEXT else "x" * _WRAPPED_WIDTH)
            texts.add(f"({mcse})")
        words = re.split(r"\s+", " ".join(texts))
        # The padding between columns takes about two characters.
        width += 2 + max(map(len, words))
    return round(min(1, _PAGE_WIDTH / width), 2)
