"""One data set: an outcome, a treatment and controls."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, starmap
from math import isfinite
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from dmlsweep.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 10_000_000
MAX_COLUMNS = 100_000
MAX_VALUES = 500_000_000
MAX_IMPUTATIONS = 1000


@dataclass(frozen=True, eq=False)
class Source:
    """How a table became a Data: which rows and columns were used, and how they were coded."""

    outcome: str
    treatment: str
    controls: tuple[str, ...]
    # How many columns of x each control fills: more than one for the levels of a category.
    widths: tuple[int, ...]
    cluster: str | None
    # The positions in the table of the rows used.
    rows: np.ndarray = field(repr=False)
    without_outcome_or_treatment: int
    # Missing values by control, among the rows that have an outcome and a treatment.
    missing: dict[str, int]
    incomplete_rows: int
    # The levels coded 0 and 1, for the "treatment" and the "outcome" where they were recoded.
    levels: dict[str, tuple[str, str]]
    # Why each of these columns is not a control.
    left_out: dict[str, str]


@dataclass(frozen=True, eq=False)
class Data:
    """Rows of the model Y = θD + g(X) + U, D = m(X) + V."""

    y: np.ndarray
    d: np.ndarray
    x: np.ndarray
    theta: float | None = None
    names: tuple[str, ...] | None = None
    # Any labels, kept as whole numbers from 0. Rows that share one share a fold, and their
    # errors may be correlated.
    clusters: np.ndarray | None = None
    # The true terms of each equation, one column each, which only the oracles may read.
    outcome_terms: np.ndarray | None = None
    treatment_terms: np.ndarray | None = None
    # Above 0, x may hold NaN, and `dmlsweep.estimate` pools this many completed copies.
    imputations: int = 0
    source: Source | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.names is None and hasattr(self.x, "columns"):
            self._set("names", self.x.columns)
        _check_same_index(self.y, self.d, self.x, self.clusters)
        self._set("x", _matrix(self.x, "x"))
        check_size(self.n, self.p)
        self._check_settings()
        for name in ("y", "d"):
            self._set(name, _variable(getattr(self, name), name, self.n))
        for name in ("outcome_terms", "treatment_terms"):
            if (terms := getattr(self, name)) is not None:
                self._set(name, _with_rows(_matrix(terms, name), name, self.n))
        if self.clusters is not None:
            self._set("clusters", _cluster_codes(self.clusters, self.n))
        self._check_controls()

    @classmethod
    def from_frame(
        cls,
        frame: "pd.DataFrame",
        outcome: str = "y",
        treatment: str = "d",
        controls: Sequence[str] | None = None,
        *,
        exclude: Sequence[str] = (),
        categorical: Sequence[str] = (),
        cluster: str | None = None,
        treated: object = None,
        event: object = None,
        missing: Literal["drop", "impute"] | None = None,
        imputations: int = 20,
        decimal: Literal[".", ","] | None = None,
    ) -> "Data":
        """Code a table's columns. `source` on the result says what was done.

        controls: all other columns unless given. Text columns are categories.
        exclude: columns that are not to be controls.
        categorical: further controls to treat as categories, whatever they hold.
        cluster: the column that groups dependent rows, for folds and standard errors.
        treated, event: the level of a two-valued treatment or outcome that is coded 1.
        missing: "drop" rows with a missing control, or "impute" them `imputations` times.
            By default they are dropped, unless that would lose over 30% of the rows.
        decimal: the decimal mark of numbers written as text, where they leave it open.
        """
        from dmlsweep.tables.frame import Request, to_data

        request = Request(
            outcome,
            treatment,
            controls,
            exclude,
            categorical,
            cluster,
            treated,
            event,
            missing,
            imputations,
        )
        return to_data(frame, request, decimal)

    @property
    def n(self) -> int:
        return self.x.shape[0]

    @property
    def p(self) -> int:
        return self.x.shape[1]

    def control_name(self, column: int) -> str:
        return f"x{column + 1}" if self.names is None else self.names[column]

    def control_columns(self) -> list[tuple[str, slice]]:
        """Each control's name and its columns of x, which are several for a category."""
        if self.source is None:
            return [(self.control_name(j), slice(j, j + 1)) for j in range(self.p)]
        edges = pairwise(accumulate(self.source.widths, initial=0))
        return list(zip(self.source.controls, starmap(slice, edges), strict=True))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _check_settings(self) -> None:
        if self.theta is not None:
            if not isinstance(self.theta, Real) or not isfinite(self.theta):
                raise InputError(f"theta must be a finite number, not {self.theta!r}")
            self._set("theta", float(self.theta))
        if self.names is not None:
            self._set("names", tuple(map(str, self.names)))
            if len(self.names) != self.p:
                raise InputError(f"there are {len(self.names)} names for {self.p} columns of x")
        if self.imputations != 0:
            check_imputations(self.imputations)

    def _check_controls(self) -> None:
        # One pass that allocates nothing. Only a sum that is not finite calls for a search.
        with np.errstate(over="ignore", invalid="ignore"):
            if np.isfinite(self.x.sum()):
                return
        bad = np.isinf(self.x) if self.imputations else ~np.isfinite(self.x)
        if bad.any():
            row, column = np.unravel_index(bad.argmax(), bad.shape)
            name = f"control {self.control_name(int(column))!r}"
            raise _not_finite(name, float(self.x[row, column]), int(row))


def is_two_valued(values: np.ndarray) -> bool:
    return bool(np.all((values == values.min()) | (values == values.max())))


def check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_VALUES:
        raise InputError(
            f"{rows:,} rows × {columns:,} columns is past the size limit of {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns and {MAX_VALUES:,} values"
        )


def check_imputations(count: object) -> None:
    if not isinstance(count, Integral) or not 2 <= int(count) <= MAX_IMPUTATIONS:
        raise InputError(
            f"imputations must be a whole number from 2 to {MAX_IMPUTATIONS:,}, not {count!r}: "
            "filling in a confounder once leaves confounding"
        )


def _check_same_index(*columns: Any) -> None:
    indexes = [column.index for column in columns if hasattr(column, "iloc")]
    if any(len(index) == len(indexes[0]) and not index.equals(indexes[0]) for index in indexes):
        raise InputError("y, d and x have different pandas indexes, so their rows may not match")


def _floats(values: Any, name: str) -> np.ndarray:
    """float32 is kept, as converting the largest x would triple its memory."""
    try:
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(float), np.nan)
        array = np.asarray(values)
        if array.dtype == object and hasattr(values, "iloc"):
            array = values.astype("Float64").to_numpy(float, na_value=np.nan)
        if array.dtype.kind in "cmM" or array.ndim == 0:
            raise TypeError
        return array if array.dtype == np.float32 else array.astype(float, copy=False)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be a dense array of real numbers; Data.from_frame codes text and dates"
        ) from None


def _matrix(values: Any, name: str) -> np.ndarray:
    array = _floats(values, name)
    if array.ndim > 2:
        raise InputError(f"{name} must have rows and columns, not the shape {array.shape}")
    return array[:, None] if array.ndim == 1 else array


def _with_rows(array: np.ndarray, name: str, n: int) -> np.ndarray:
    if len(array) != n:
        raise InputError(f"{name} has {len(array):,} rows, but x has {n:,}")
    return array


def _one_column(array: np.ndarray, name: str, n: int) -> np.ndarray:
    if array.ndim == 0 or array.shape[1:] not in {(), (1,)}:
        raise InputError(f"{name} must be one column, not the shape {array.shape}")
    return _with_rows(array, name, n).reshape(n)


def _variable(values: Any, name: str, n: int) -> np.ndarray:
    column = _one_column(_floats(values, name), name, n).astype(float, copy=False)
    if n < 2:
        raise InputError(f"at least 2 rows are needed, not {n}")
    if not (finite := np.isfinite(column)).all():
        raise _not_finite(name, column[finite.argmin()], int(finite.argmin()))
    if column.min() == column.max():
        role = "outcome" if name == "y" else "treatment"
        raise InputError(f"the {role} {name} is constant: it is {column[0]:g} in every row")
    return column


def _not_finite(name: str, value: float, row: int) -> InputError:
    if np.isinf(value):
        return InputError(f"{name} is infinite in row {row}")
    return InputError(
        f"{name} is missing (NaN) in row {row}; Data.from_frame drops or imputes missing values"
    )


def _cluster_codes(values: Any, n: int) -> np.ndarray:
    """Numbered in order of appearance, so that the labels themselves change nothing."""
    labels = _one_column(np.asarray(values), "clusters", n)
    try:
        distinct, first, codes = np.unique(labels, return_index=True, return_inverse=True)
        if np.any(distinct != distinct):
            raise TypeError
    except TypeError:
        raise InputError("clusters must be all numbers or all text, with none missing") from None
    return first.argsort().argsort()[codes]
