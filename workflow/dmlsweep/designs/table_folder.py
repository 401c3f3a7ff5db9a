"""Which files of a folder are data sets. Both a cell's hash and the design `files` go by this."""

from pathlib import Path

SUFFIXES = (".csv", ".tsv", ".parquet")


def tables_in(folder: Path) -> list[Path]:
    """List the folder's tables by name, without hidden files."""
    tables = (path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES)
    return sorted(path for path in tables if path.is_file() and not path.name.startswith("."))
