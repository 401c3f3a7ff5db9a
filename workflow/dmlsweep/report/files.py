"""Writing files so that none is ever half written and users' text stays text."""

import re
from collections.abc import Iterable, Iterator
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


def safe_names(titles: Iterable[str]) -> list[str]:
    """File names, without an ending, that are plain and distinct on any file system."""
    names: list[str] = []
    for title in titles:
        stem = re.sub(r"[^a-z0-9]+", "-", title.lower())[:120].strip("-")
        repeats = sum(name.partition("_")[0] == stem for name in names)
        names.append(f"{stem}_{repeats + 1}" if repeats else stem)
    return names


def prepare(folder: Path, names: list[str]) -> None:
    """Remove the files of an earlier report that are not among `names`, and nothing else."""
    folder.mkdir(exist_ok=True)
    record = folder / ".generated"
    stale = set(record.read_text().split()) - set(names) if record.exists() else set()
    for path in list(folder.iterdir()):
        if path.name in stale:
            path.unlink()
    record.write_text("\n".join(names))
