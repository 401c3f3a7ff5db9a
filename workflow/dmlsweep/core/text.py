"""Plain text for a terminal."""

from collections.abc import Sequence
from unicodedata import combining, east_asian_width


def one_line(text: str) -> str:
    """A user's text, without anything that would break a line or steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """A table whose first `left` columns are flush left, and the others flush right."""
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = list(map(one_line, column))
        widest = max(map(_width, cells))
        pad = str.ljust if index < left else str.rjust
        columns.append([pad(cell, widest + len(cell) - _width(cell)) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _width(text: str) -> int:
    """In a terminal's cells: two for a wide character, and none for a combining accent."""
    return sum(2 if east_asian_width(each) in "WF" else 1 for each in text if not combining(each))
