"""Writing files so that none is ever half written and users' text stays text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once that has succeeded."""
    with TemporaryDirectory(dir=path.parent, prefix=".writing-") as scratch:
        draft = Path(scratch, path.name)
        yield draft
        draft.replace(path)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    text = frame.select_dtypes(exclude=["number", "bool"])
    safe = frame.assign(**{name: text[name].astype(object).map(_inert) for name in text})
    safe.rename(columns=_inert).to_csv(path, index=False)


def _inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
