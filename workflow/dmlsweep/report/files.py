"""Which files the report wrote, and whether they still match the collected tables.

Both are decided by content, since the clocks of a cluster's nodes may disagree. The page carries a
*stamp*: the hashes of the tables that it was made from. Each folder that the report writes to has a
*manifest*, with a name and a hash for each file written. Only a file that still matches its
manifest is ever removed, so a user's files and edits survive.

The Snakefile imports this module, so it loads nothing heavy.
"""

import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from dmlsweep.core.files import file_hash, replacing
from dmlsweep.errors import InputError

# Raise it whenever the same tables give another report.
REVISION = 3
SOURCES = ("study.json", "replications.parquet", "weights.parquet")
PAGE = "report.html"
SUMMARY = "summary.parquet"
FOLDERS = ("figures", "tables")
_MANIFEST = ".generated"
# A plain file name, so that no entry can point outside its folder. Release 0.1.0 gave no hash.
_MANIFEST_ENTRY = re.compile(r"^([\w-]+\.\w+) ?(\w*)$", re.MULTILINE)
# The page's stamp lies within this many bytes of its start.
_STAMP_WITHIN = 1000
# In characters, well below the 255 that file systems allow.
_LONGEST_STEM = 120


def require_sources(folder: Path) -> None:
    for name in SOURCES:
        if not (folder / name).is_file():
            raise InputError(f"{folder / name} does not exist; run the sweep first")


def stamp(folder: Path) -> str:
    """Return the stamp of a report that is made from the tables now in `folder`."""
    require_sources(folder)
    return "-".join([str(REVISION), *(file_hash(folder / name) for name in SOURCES)])


def is_current(folder: str | Path) -> bool:
    """Whether the report is complete, and was made from exactly the tables in its folder."""
    folder = Path(folder)
    required = [folder / name for name in (PAGE, *SOURCES)]
    for subfolder in (folder / name for name in FOLDERS):
        required += [subfolder / name for name in (_MANIFEST, *_read_manifest(subfolder))]
    if not all(path.is_file() for path in required):
        return False
    with (folder / PAGE).open("rb") as page:
        return stamp(folder).encode() in page.read(_STAMP_WITHIN)


def write_summary(folder: Path, content: bytes) -> None:
    _write_with_manifest(folder, {SUMMARY: content})


def summary_is_damaged(folder: Path) -> bool:
    """Whether summary.parquet differs from its recorded hash, if there is one."""
    recorded_hash = _read_manifest(folder).get(SUMMARY)
    if not recorded_hash or not (folder / SUMMARY).is_file():
        return False
    return recorded_hash != file_hash(folder / SUMMARY)


def discard(folder: str | Path) -> None:
    """Remove the page, and those files in figures/ and tables/ that are as we wrote them."""
    (Path(folder) / PAGE).unlink(missing_ok=True)
    for name in FOLDERS:
        _remove_generated(Path(folder) / name)


def publish(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Replace our files in `folder`. A user's file that is in the way is renamed."""
    _remove_generated(folder)
    for name in contents:
        path = folder / name
        if path.exists() or path.is_symlink():
            new_paths = (path.with_stem(f"{path.stem}.kept-{i}") for i in itertools.count(1))
            path.rename(next(new for new in new_paths if not new.exists()))
    _write_with_manifest(folder, contents)


def _write_with_manifest(folder: Path, contents: Mapping[str, bytes]) -> None:
    manifest = ""
    for name, content in contents.items():
        # This is the `file_hash` that the file will have.
        manifest += f"{name} {hashlib.sha256(content).hexdigest()}\n"
    # The manifest comes first, so that an interruption leaves no file of ours unlisted.
    for name, content in {_MANIFEST: manifest.encode(), **contents}.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)


def _remove_generated(folder: Path) -> None:
    for name, recorded_hash in _read_manifest(folder).items():
        path = folder / name
        if not path.is_file() or path.is_symlink():
            continue
        if not recorded_hash or recorded_hash == file_hash(path):
            path.unlink()
    (folder / _MANIFEST).unlink(missing_ok=True)


def _read_manifest(folder: Path) -> dict[str, str]:
    """Return each listed file's hash, by its name."""
    path = folder / _MANIFEST
    if not path.is_file():
        return {}
    return dict(_MANIFEST_ENTRY.findall(path.read_text("ascii", "replace")))


def safe_names(titles: Iterable[str]) -> list[str]:
    """Make file names, without an ending, that are plain and distinct on any file system."""
    names = []
    uses: Counter[str] = Counter()
    for title in titles:
        stem = re.sub(r"[^a-z0-9]+", "-", title.lower())[:_LONGEST_STEM].strip("-")
        uses[stem] += 1
        names.append(stem if uses[stem] == 1 else f"{stem}_{uses[stem]}")
    return names
