"""Which files are the report's own, and which tables they were made from.

The Snakefile imports this, so it loads nothing heavy.
"""

import hashlib
import itertools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from dmlsweep.core.files import replacing
from dmlsweep.errors import InputError

# Raise it whenever the same tables give another report.
REVISION = 2
SOURCES = ("study.json", "replications.parquet", "weights.parquet")
PAGE = "report.html"
SUMMARY = "summary.parquet"
FOLDERS = ("figures", "tables")
# In those folders and beside the summary: a line for each file of ours, with its checksum.
_RECORD = ".generated"
# The page's stamp lies within this many bytes of its start.
_HEAD = 1000


def require_sources(folder: Path) -> None:
    for name in SOURCES:
        if not (folder / name).is_file():
            raise InputError(f"{folder / name} does not exist; run the sweep first")


def stamp(folder: Path) -> str:
    """What a report that is made from the present tables carries."""
    require_sources(folder)
    return "-".join([str(REVISION), *(_checksum(folder / name) for name in SOURCES)])


def is_current(folder: str | Path) -> bool:
    """Whether the report is whole, and was made from exactly the tables that lie beside it."""
    folder = Path(folder)
    records = [folder / name / _RECORD for name in FOLDERS]
    listed = [record.with_name(name) for record in records for name in _recorded(record.parent)]
    if not all(path.is_file() for path in [*records, *listed, folder / PAGE]):
        return False
    with (folder / PAGE).open("rb") as page:
        head = page.read(_HEAD)
    return all((folder / name).is_file() for name in SOURCES) and stamp(folder).encode() in head


def write_summary(folder: Path, content: bytes) -> None:
    _write(folder, {SUMMARY: content})


def summary_is_damaged(folder: Path) -> bool:
    """Release 0.1.0 recorded no checksum of it."""
    recorded = _recorded(folder).get(SUMMARY)
    return (
        bool(recorded) and (folder / SUMMARY).is_file() and recorded != _checksum(folder / SUMMARY)
    )


def discard(folder: str | Path) -> None:
    """Remove the page, and those files in figures/ and tables/ that are as we wrote them."""
    (Path(folder) / PAGE).unlink(missing_ok=True)
    for name in FOLDERS:
        _clear(Path(folder) / name)


def publish(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Replace our files in `folder`. Someone else's file that is in the way is renamed."""
    _clear(folder)
    for path in (folder / name for name in contents):
        if path.exists() or path.is_symlink():
            names = (path.with_stem(f"{path.stem}.kept-{i}") for i in itertools.count(1))
            path.rename(next(name for name in names if not name.exists()))
    _write(folder, contents)


def _write(folder: Path, contents: Mapping[str, bytes]) -> None:
    # The record comes first, so that an interruption leaves no file of ours unlisted.
    lines = [f"{name} {_digest(content)}\n" for name, content in contents.items()]
    for name, content in {_RECORD: "".join(lines).encode(), **contents}.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)


def _clear(folder: Path) -> None:
    for name, checksum in _recorded(folder).items():
        path = folder / name
        # Release 0.1.0 recorded names alone.
        if path.is_file() and not path.is_symlink() and checksum in ("", _checksum(path)):
            path.unlink()
    (folder / _RECORD).unlink(missing_ok=True)


def _recorded(folder: Path) -> dict[str, str]:
    record = folder / _RECORD
    text = record.read_text("ascii", "replace") if record.is_file() else ""
    return dict(re.findall(r"^([\w-]+\.\w+) ?(\w*)$", text, re.MULTILINE))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def safe_names(titles: Iterable[str]) -> list[str]:
    """File names, without an ending, that are plain and distinct on any file system."""
    names: list[str] = []
    for title in titles:
        stem = re.sub(r"[^a-z0-9]+", "-", title.lower())[:120].strip("-")
        repeats = sum(name.partition("_")[0] == stem for name in names)
        names.append(f"{stem}_{repeats + 1}" if repeats else stem)
    return names
