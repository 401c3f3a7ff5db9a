"""Writing the report's files so that users' text stays text."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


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
