"""Lists the data sets of the design `files`, and reads one of them without the others."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, reduce
from inspect import signature
from operator import and_
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import csv

from dmlsweep.core.data import Data, level_name
from dmlsweep.core.estimands import ESTIMANDS
from dmlsweep.designs.files import SUFFIXES, Files, tables_in
from dmlsweep.errors import InputError, unknown

# A data set's values in the id columns, as text.
Name = tuple[str, ...]
_LEVELS = ("arm", "group")


@contextmanager
def _about(subject: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(f"files: {subject}: {error}") from None


def _read(path: Path, text: Sequence[str] = ()) -> pd.DataFrame:
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise InputError(f"a table's name must end in {', '.join(SUFFIXES)}")
    if suffix == ".parquet":
        return pd.read_parquet(path)
    # Unlike pandas' reader, this one gives back the very doubles that were written.
    table = csv.read_csv(
        path,
        csv.ReadOptions(use_threads=False),
        csv.ParseOptions(delimiter="\t" if suffix == ".tsv" else ","),
        csv.ConvertOptions(column_types=dict.fromkeys(text, pa.string()), strings_can_be_null=True),
    )
    # R and pandas write row numbers under no name.
    return table.select([j for j, name in enumerate(table.column_names) if name]).to_pandas()


def _require(names: Sequence[str], columns: Sequence[str]) -> None:
    for name in names:
        if name not in columns:
            raise unknown("column", name, columns)


def _estimand(column: str) -> str | None:
    """The built-in estimand that a column is named after, also as R or Stata would spell it."""
    name = re.sub("[_.]", "-", column.strip().casefold())
    return name if name in ESTIMANDS else None


class _Folder:
    def __init__(self, path: Path) -> None:
        self.id = ["file"]
        # With numbers in their order: 2 before 10.
        tables = sorted(
            tables_in(path), key=lambda each: re.sub(r"\d+", lambda n: n[0].zfill(20), each.name)
        )
        self.paths: dict[Name, Path] = {(each.stem,): each for each in tables}
        if len(self.paths) < len(tables):
            raise InputError("two files differ only in their suffix; remove one")
        self.sizes = {name: each.stat().st_size for name, each in self.paths.items()}

    def named(self, values: Sequence[Any]) -> Name:
        path = Path(level_name(values[0]))
        return (path.stem if path.suffix.lower() in SUFFIXES else path.name,)

    def frame(self, name: Name) -> pd.DataFrame:
        return _read(self.paths[name])


class _Stacked:
    """One Parquet file, which is read in batches, and only in the row groups that may match."""

    def __init__(self, path: Path, id: str | None, listed: Sequence[str]) -> None:
        if path.suffix.lower() != ".parquet":
            raise InputError("it must be a folder or a .parquet file")
        self.file = ds.dataset(path, format="parquet")
        names = self.file.schema.names
        shared = [n for n in listed if n in names and n not in _LEVELS and not _estimand(n)]
        self.id = [name.strip() for name in id.split(",")] if id else shared
        if not self.id:
            raise InputError("say which columns tell its data sets apart, as in `id: run`")
        _require(self.id, names)
        counts: dict[tuple[Any, ...], int] = {}
        for batch in self.file.to_batches(self.id, use_threads=False):
            grouped = pa.table(batch).group_by(self.id, use_threads=False)
            for row in grouped.aggregate([([], "count_all")]).to_pylist():
                values = tuple(row[column] for column in self.id)
                counts[values] = counts.get(values, 0) + row["count_all"]
        if any(value is None or value != value for values in counts for value in values):
            raise InputError(f"some rows have no {' or no '.join(self.id)}")
        self.values = {self.named(values): values for values in sorted(counts)}
        self.sizes = {name: counts[values] for name, values in self.values.items()}

    def named(self, values: Sequence[Any]) -> Name:
        return tuple(map(level_name, values))

    def frame(self, name: Name) -> pd.DataFrame:
        pairs = zip(self.id, self.values[name], strict=True)
        table = self.file.to_table(
            [column for column in self.file.schema.names if not column.startswith("__index_")],
            filter=reduce(and_, (ds.field(column) == value for column, value in pairs)),
            use_threads=False,
        )
        return table.drop_columns(self.id).to_pandas(ignore_metadata=True)


class DataSets:
    def __init__(self, design: Files) -> None:
        self._roles = design.columns or {}
        with _about("columns"):
            known = list(signature(Data.from_frame).parameters)[1:]
            for key in self._roles.keys() - known:
                raise unknown("key", key, known)
        with _about("controls"):
            self._shared = _read(Path(design.controls)) if design.controls else None
        with _about("truth"):
            listing = _read(Path(design.truth), ["file", *_LEVELS]) if design.truth else None
        with _about("data"):
            path, listed = Path(design.data), [] if listing is None else list(listing.columns)
            if path.is_dir() and design.id:
                raise InputError("a folder's data sets go by their files' names; leave out `id`")
            self._source = _Folder(path) if path.is_dir() else _Stacked(path, design.id, listed)
            if not self._source.sizes:
                raise InputError(f"there is no data set in it ({', '.join(SUFFIXES)})")
        if listing is None:
            listing = pd.DataFrame(list(self._source.sizes), columns=self._source.id)
        with _about("where"):
            listing = self._chosen(listing, design.where or {})
        with _about("truth"):
            self._truths = self._truths_by_name(listing)
        self._names = list(self._truths)

    def __len__(self) -> int:
        return len(self._names)

    @cached_property
    def largest(self) -> Data:
        sizes = [self._source.sizes[name] for name in self._names]
        return self.read(sizes.index(max(sizes)))

    def read(self, index: int) -> Data:
        name = self._names[index]
        with _about(f"data set {index} ({self._shown(name)})"):
            frame = self._source.frame(name)
            own = self._take_truths(frame)
            if not (truth := own | self._truths[name]):
                raise InputError(
                    f"it has no true effect; give a `truth` table, or a column named one of "
                    f"{', '.join(ESTIMANDS)}"
                )
            return replace(self._coded(frame), truth=truth)

    def _shown(self, name: Name) -> str:
        return " ".join(map("=".join, zip(self._source.id, name, strict=True)))

    def _chosen(self, listing: pd.DataFrame, where: dict[str, Any]) -> pd.DataFrame:
        _require(list(where), list(listing.columns))
        kept = pd.Series(True, listing.index)
        for column, wanted in where.items():
            held = listing[column].map(level_name)
            values = list(map(level_name, wanted if isinstance(wanted, list) else [wanted]))
            for value in set(values).difference(held):
                raise InputError(f"no data set has {column}={value}")
            kept &= held.isin(values)
        if not kept.any():
            raise InputError("no data set is left")
        return listing[kept]

    def _truths_by_name(self, listing: pd.DataFrame) -> dict[Name, dict[Any, float]]:
        """Every column of numbers is an estimand, as a plug-in may name its own."""
        id = self._source.id
        _require(id, list(listing.columns))
        estimands = {}
        for column in listing.columns.difference([*id, *_LEVELS], sort=False):
            if listing[column].dtype.kind in "iuf":
                estimands[column] = _estimand(column) or column
            elif _estimand(column):
                raise InputError(f"column {column!r} must hold numbers")
        truths: dict[Name, dict[Any, float]] = {}
        seen = set()
        for row in listing.to_dict("records"):
            name = self._source.named([row[column] for column in id])
            levels = tuple(None if pd.isna(row.get(key)) else row[key] for key in _LEVELS)
            if name not in self._source.sizes:
                raise InputError(f"it lists {self._shown(name)}, which is not in `data`")
            if (name, levels) in seen:
                raise InputError(f"it lists {self._shown(name)} twice")
            seen.add((name, levels))
            truths.setdefault(name, {}).update(
                {(e, *levels): row[c] for c, e in estimands.items() if not pd.isna(row[c])}
            )
        return truths

    def _without_role(self, frame: pd.DataFrame) -> list[str]:
        roles = {"outcome": "y", "treatment": "d", **self._roles}.values()
        named = [each for role in roles for each in (role if isinstance(role, list) else [role])]
        folded = {str(name).casefold() for name in named}
        return [column for column in frame.columns if column.strip().casefold() not in folded]

    def _take_truths(self, frame: pd.DataFrame) -> dict[Any, float]:
        """Remove the columns that are named after estimands and were given no other role."""
        truths: dict[Any, float] = {}
        for column in filter(_estimand, self._without_role(frame)):
            first, *others = frame.pop(column).unique()
            if others or isinstance(first, str):
                raise InputError(
                    f"column {column!r} must hold one number, the true effect; or else exclude it"
                )
            if not pd.isna(first):
                truths[_estimand(column), None, None] = first
        return truths

    def _coded(self, frame: pd.DataFrame) -> Data:
        if self._shared is not None:
            if len(frame) != len(self._shared):
                raise InputError(
                    f"it has {len(frame):,} rows, but `controls` has {len(self._shared):,}"
                )
            for column in frame.columns.intersection(self._shared.columns):
                raise InputError(f"column {column!r} is in `controls` too; rename one")
            # A data set's further columns, such as potential outcomes, must not become controls.
            parts = self._shared, frame.drop(columns=self._without_role(frame))
            frame = pd.concat([each.reset_index(drop=True) for each in parts], axis=1)
        data = Data.from_frame(frame, **self._roles)
        if data.n < len(frame) and "missing" not in self._roles:
            raise InputError(
                f"{len(frame) - data.n:,} rows have a missing value, and the truth may not hold "
                "without them; say what to do, as in `columns: {missing: drop}`"
            )
        return data
