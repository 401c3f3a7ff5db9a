"""One data set: an outcome, a treatment and controls."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass, field, fields, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from math import isfinite
from numbers import Integral, Real
from pkgutil import resolve_name
from typing import Any

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.core.source import Source
from dmlsweep.errors import InputError, unknown

MAX_ROWS = 10_000_000
MAX_COLUMNS = 100_000
MAX_VALUES = 500_000_000
MAX_IMPUTATIONS = 1000
MAX_ARMS = MAX_GROUPS = 100


# An estimand, or one with the names of an arm and of a group, either of which may be None.
Truths = Mapping[Any, float]


class _FromTables:
    """`Data.from_frame` is `tables.frame.from_frame`, which is loaded with pandas on first use."""

    def __get__(self, instance: object, owner: type) -> Callable[..., "Data"]:
        return resolve_name("dmlsweep.tables.frame:from_frame")


@dataclass(frozen=True, eq=False)
class Data:
    """Rows of an outcome Y, a treatment D and controls X."""

    y: np.ndarray
    d: np.ndarray
    x: np.ndarray
    # The true θ of Y = θD + g(X) + U. The other estimands' truths go in `truth`.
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
    _: KW_ONLY
    truth: Truths = field(default_factory=dict)
    # One column each.
    instruments: np.ndarray | None = None
    sample_weight: np.ndarray | None = None
    # Fixed effects: a column of labels for each, kept as whole numbers from 0.
    absorb: np.ndarray | None = None
    # Any labels. Each group gets an estimate of its own.
    groups: np.ndarray | None = None
    # Where given, d holds the labels of a treatment's arms, and each is set against this one.
    baseline: InitVar[Any] = None
    # The arms' names, the baseline's first. d then holds each row's place among them.
    arms: tuple[str, ...] | None = None

    from_frame = _FromTables()

    def __post_init__(self, baseline: Any) -> None:
        if self.names is None and hasattr(self.x, "columns"):
            self._set("names", self.x.columns)
        _check_same_index(*(getattr(self, name) for name in _BY_ROW))
        self._set("x", _matrix(self.x, "x"))
        check_size(self.n, self.p)
        self._check_settings()
        if baseline is not None:
            self._code_arms(baseline)
        for name in ("y", "d"):
            self._set(name, _variable(getattr(self, name), name, self.n))
        for name in ("outcome_terms", "treatment_terms"):
            if (terms := getattr(self, name)) is not None:
                self._set(name, _with_rows(_matrix(terms, name), name, self.n))
        if self.clusters is not None:
            self._set("clusters", _codes(self.clusters, "clusters", self.n))
        self._check_features()
        self._check_controls()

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

    @cached_property
    def clustering(self) -> Clustering:
        """`clusters`, with their sums, folds and degrees of freedom."""
        return Clustering(self.n, self.clusters)

    @cached_property
    def group_levels(self) -> tuple[tuple[str, ...], np.ndarray]:
        """The groups' names in order, and each row's place among them."""
        return _levels(self.groups, "groups", self.n)

    def true_effect(
        self, estimand: str = "theta", arm: str | None = None, group: str | None = None
    ) -> float | None:
        if (estimand, arm, group) == ("theta", None, None):
            return self.theta
        return self.truth.get(estimand if arm is group is None else (estimand, arm, group))

    def at(self, rows: np.ndarray, **changes: Any) -> "Data":
        """These rows alone, with any other `changes`."""
        names = {name for name in _BY_ROW if getattr(self, name) is not None}
        kept: dict[str, Any] = {name: getattr(self, name)[rows] for name in names - changes.keys()}
        if self.source is not None:
            kept["source"] = replace(self.source, rows=self.source.rows[rows])
        return replace(self, **kept | changes)

    def copy(self) -> "Data":
        """With arrays of its own, for code that may change them in place."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        arrays = {name: np.copy(v) for name, v in values.items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _check_settings(self) -> None:
        if not isinstance(self.truth, Mapping):
            raise InputError(f"truth must map estimands to numbers, not {self.truth!r}")
        truth = {_truth_key(key): _effect(value, key) for key, value in self.truth.items()}
        theta = truth.pop("theta", None) if self.theta is None else _effect(self.theta, "theta")
        if truth.pop("theta", theta) != theta:
            raise InputError("theta and truth give different values for theta")
        self._set("theta", theta)
        self._set("truth", truth)
        if self.names is not None:
            self._set("names", tuple(map(str, self.names)))
            if len(self.names) != self.p:
                raise InputError(f"there are {len(self.names)} names for {self.p} columns of x")
        if self.imputations != 0:
            check_imputations(self.imputations)

    def _code_arms(self, baseline: Any) -> None:
        names, codes = _levels(self.d, "d", self.n)
        if len(names) > MAX_ARMS:
            raise InputError(f"the treatment has {len(names):,} arms; the limit is {MAX_ARMS}")
        if level_name(baseline) not in names:
            raise unknown("baseline", baseline, names)
        first = names.index(level_name(baseline))
        self._set("arms", (names[first], *names[:first], *names[first + 1 :]))
        self._set("d", np.where(codes == first, 0, codes + (codes < first)))

    def _check_features(self) -> None:
        if self.arms is not None and not np.array_equal(np.unique(self.d), range(len(self.arms))):
            raise InputError(f"d must hold each of the {len(self.arms)} arms, numbered from 0")
        if self.instruments is not None:
            columns = _with_rows(_matrix(self.instruments, "instruments"), "instruments", self.n).T
            checked = [_variable(column, "z", self.n) for column in columns]
            self._set("instruments", np.column_stack(checked) if checked else None)
        if self.sample_weight is not None:
            weight = _one_column(_floats(self.sample_weight, "sample_weight"), "weights", self.n)
            if not (usable := np.isfinite(weight) & (weight >= 0)).all():
                row = usable.argmin()
                raise InputError(f"the weight in row {row} is {weight[row]:g}; it must be from 0")
            if not weight.any():
                raise InputError("all weights are zero")
            self._set("sample_weight", weight.astype(float, copy=False))
        if self.absorb is not None:
            labels = _with_rows(np.asarray(self.absorb), "absorb", self.n).reshape(self.n, -1)
            codes = [_codes(column, "absorb", self.n) for column in labels.T]
            self._set("absorb", np.column_stack(codes) if codes else None)
        if self.groups is not None:
            self._set("groups", _one_column(np.asarray(self.groups), "groups", self.n))
            if not 2 <= (count := len(self.group_levels[0])) <= MAX_GROUPS:
                raise InputError(f"there must be 2 to {MAX_GROUPS} groups, not {count:,}")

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


_BY_ROW = (
    *("y", "d", "x", "clusters", "outcome_terms", "treatment_terms"),
    *("instruments", "sample_weight", "absorb", "groups"),
)


def level_name(label: Any) -> str:
    whole = isinstance(label, float | np.floating) and float(label).is_integer()
    return str(int(label) if whole else label)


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
        arms = ", and baseline= takes labels as arms" * (name == "d")
        raise InputError(
            f"{name} must be a dense array of real numbers; Data.from_frame codes text and dates"
            + arms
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
        role = {"y": "outcome", "d": "treatment", "z": "instrument"}[name]
        raise InputError(f"the {role} {name} is constant: it is {column[0]:g} in every row")
    return column


def _not_finite(name: str, value: float, row: int) -> InputError:
    if np.isinf(value):
        return InputError(f"{name} is infinite in row {row}")
    return InputError(
        f"{name} is missing (NaN) in row {row}; Data.from_frame drops or imputes missing values"
    )


def _effect(value: Any, name: object) -> float:
    if not isinstance(value, Real) or not isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def _truth_key(key: Any) -> Any:
    if isinstance(key, str):
        return key
    if not (isinstance(key, tuple) and len(key) == 3):
        raise InputError(f"a key of truth is an estimand or (estimand, arm, group), not {key!r}")
    estimand, *levels = key
    names = [None if level is None else level_name(level) for level in levels]
    return estimand if names == [None, None] else (estimand, *names)


def _distinct(values: Any, name: str, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    labels = _one_column(np.asarray(values), name, n)
    try:
        distinct, first, codes = np.unique(labels, return_index=True, return_inverse=True)
        if np.any(distinct != distinct):
            raise TypeError
    except TypeError:
        raise InputError(f"{name} must be all numbers or all text, with none missing") from None
    return distinct, first, codes


def _levels(values: Any, name: str, n: int) -> tuple[tuple[str, ...], np.ndarray]:
    distinct, _, codes = _distinct(values, name, n)
    return tuple(map(level_name, distinct)), codes


def _codes(values: Any, name: str, n: int) -> np.ndarray:
    """Numbered in order of appearance, so that the labels themselves change nothing."""
    _, first, codes = _distinct(values, name, n)
    return first.argsort().argsort()[codes]
