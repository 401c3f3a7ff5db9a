"""From a pandas table to a Data: choose the columns and rows, and code them as numbers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from dmlsweep.core.data import Data, check_imputations, check_size
from dmlsweep.core.source import Source
from dmlsweep.errors import InputError, unknown
from dmlsweep.estimators import identification
from dmlsweep.tables.columns import Categories, Column, Reader, at, categories, is_missing, tidy

MAX_DROPPED_SHARE = 0.3
MAX_LEVELS = 2000
_ROW_NAMES = ("", "Unnamed: 0", "rownames", "...1")


@dataclass(frozen=True)
class Request:
    """The arguments of `Data.from_frame`."""

    outcome: str
    treatment: str
    controls: Sequence[str] | None
    exclude: Sequence[str]
    categorical: Sequence[str]
    cluster: str | None
    treated: object
    event: object
    missing: str | None
    imputations: int


@dataclass(frozen=True)
class _Roles:
    """The table's own names for the columns that a request means."""

    outcome: str
    treatment: str
    cluster: str | None
    controls: list[str]
    categorical: set[str]


def from_frame(
    frame: pd.DataFrame,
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
) -> Data:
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


def to_data(frame: pd.DataFrame, request: Request, decimal: str | None) -> Data:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"expected a pandas DataFrame, not {type(frame).__name__}")
    check_size(*frame.shape)
    if len(frame) == 0:
        raise InputError("the table has no rows of data")
    frame = frame.set_axis([tidy(name) for name in frame.columns], axis="columns")
    reader = Reader(frame, decimal)
    left_out = _row_names(frame) if request.controls is None else {}
    roles = _roles(list(frame.columns), request, left_out)

    y, d = (_target(frame[name], roles, reader) for name in (roles.outcome, roles.treatment))
    _refuse_total_row(y, roles.outcome, frame.index[-1])
    answered = np.flatnonzero(~is_missing(y) & ~is_missing(d))
    if len(answered) == 0:
        raise InputError(f"no row has both {roles.outcome!r} and {roles.treatment!r}")
    table = frame if len(answered) == len(frame) else frame.iloc[answered]

    controls = {name: _control(table[name], roles, reader) for name in roles.controls}
    for name in [name for name, column in controls.items() if is_missing(column).all()]:
        if request.controls is not None:
            raise InputError(f"control {name!r} has no values")
        left_out[name] = "empty"
        del controls[name]
    kept, missing, incomplete = _rows_to_keep(controls, len(table), request)
    rows = answered[kept]

    levels = {}
    d, levels["treatment"] = _two_valued(at(d, rows), "treatment", roles.treatment, request.treated)
    y, levels["outcome"] = _two_valued(at(y, rows), "outcome", roles.outcome, request.event)
    controls = {name: at(column, kept) for name, column in controls.items()}
    for name in [name for name, column in controls.items() if _is_constant(column)]:
        left_out[name] = "constant"
        del controls[name]
    x, names, widths = _design_matrix(controls, len(rows))

    source = Source(
        outcome=roles.outcome,
        treatment=roles.treatment,
        controls=tuple(controls),
        widths=widths,
        cluster=roles.cluster,
        rows=rows,
        without_outcome_or_treatment=len(frame) - len(answered),
        missing=missing,
        incomplete_rows=incomplete,
        levels={role: pair for role, pair in levels.items() if pair},
        left_out=left_out,
    )
    clusters = None if roles.cluster is None else _clusters(table[roles.cluster].iloc[kept], roles)
    imputations = request.imputations if np.isnan(x).any() else 0
    data = Data(y, d, x, names=names, clusters=clusters, imputations=imputations, source=source)
    identification.refuse_few_clusters(data)
    for role, pair in source.levels.items():
        identification.refuse_rare_level(data, role, getattr(source, role), pair)
    identification.refuse_reproduced(data)
    return data


def _row_names(frame: pd.DataFrame) -> dict[str, str]:
    """R and pandas save the row names as a first column without a name."""
    labelled = len(frame.columns) and frame.columns[0] in _ROW_NAMES and frame.iloc[:, 0].is_unique
    return {frame.columns[0]: "row names"} if labelled else {}


def _roles(columns: list[str], request: Request, left_out: Iterable[str]) -> _Roles:
    alike = defaultdict(list)
    for column in columns:
        alike[column.casefold()].append(column)

    def find(wanted: object) -> str:
        name = tidy(wanted)
        candidates = alike.get(name.casefold(), [])
        matches = [column for column in candidates if column == name] or candidates
        if not matches:
            raise unknown("column", name, columns)
        if len(matches) > 1:
            raise InputError(f"{len(matches)} columns are named {name!r}; rename all but one")
        return matches[0]

    def find_all(wanted: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(map(find, [wanted] if isinstance(wanted, str) else wanted)))

    outcome, treatment = find(request.outcome), find(request.treatment)
    cluster = None if request.cluster is None else find(request.cluster)
    categorical, excluded = find_all(request.categorical), find_all(request.exclude)
    if len({outcome, treatment, cluster}) < 3:
        twice = treatment if treatment in (outcome, cluster) else outcome
        raise InputError(f"{twice!r} can be only one of the outcome, treatment and cluster")
    if request.controls is None:
        taken = {outcome, treatment, cluster, *left_out, *excluded}
        controls = find_all(column for column in columns if column not in taken)
    else:
        controls = [name for name in find_all(request.controls) if name not in excluded]
    for role, name in (("outcome", outcome), ("treatment", treatment)):
        if name in controls:
            raise InputError(f"{name!r} is the {role}, so it cannot be a control")
    for name in categorical:
        if name not in (*controls, cluster, outcome, treatment):
            raise InputError(f"{name!r} is declared categorical, but is not among the controls")
    return _Roles(outcome, treatment, cluster, controls, set(categorical))


def _refuse_total_row(y: Column, name: str, last_row: object) -> None:
    if isinstance(y, Categories) or len(y) < 10:
        return
    above = np.nan_to_num(y[:-1])
    if abs(y[-1]) > np.abs(above).max() and np.isclose(y[-1], above.sum(), rtol=1e-4, atol=0):
        raise InputError(f"row {last_row} holds the total of {name!r}; delete that row")


def _target(cells: pd.Series, roles: _Roles, reader: Reader) -> Column:
    """The outcome or the treatment. Declared categorical, it is never taken for a quantity."""
    if cells.name not in roles.categorical:
        return reader.read(cells)
    column = categories(cells, declared=True)
    if len(column.levels) == 2:
        # Two numbers keep their order and their units.
        with suppress(InputError):
            return reader.read(cells)
    return column


def _control(cells: pd.Series, roles: _Roles, reader: Reader) -> Column:
    declared = cells.name in roles.categorical or (
        isinstance(cells.dtype, pd.CategoricalDtype)
        # Stata labels only some values of a quantity, such as 99 for "refused".
        and not cells.cat.categories.inferred_type.startswith("mixed")
    )
    column = categories(cells, declared=True) if declared else reader.read(cells)
    if isinstance(column, Categories):
        count, rows = len(column.levels), int(np.sum(column.codes >= 0))
        if count > max(2, rows / 2) or count > MAX_LEVELS:
            problem = f"the limit is {MAX_LEVELS:,}" if 2 * count <= rows else "like an identifier"
            raise InputError(
                f"control {cells.name!r} has {count:,} levels in {rows:,} rows ({problem}). "
                "Exclude it from the controls, or make it the cluster"
            )
    return column


def _rows_to_keep(
    controls: dict[str, Column], count: int, request: Request
) -> tuple[np.ndarray, dict[str, int], int]:
    """The rows' positions, the missing values by control, and the number of incomplete rows."""
    if request.missing not in (None, "drop", "impute"):
        raise unknown("choice for missing values", request.missing, ("drop", "impute"))
    incomplete, missing = np.zeros(count, dtype=bool), {}
    for name, column in controls.items():
        if (gaps := is_missing(column)).any():
            incomplete |= gaps
            missing[name] = int(gaps.sum())
    lost = int(incomplete.sum())
    if request.missing == "impute":
        check_imputations(request.imputations)
        return np.arange(count), missing, lost
    if lost == count or (request.missing is None and lost > MAX_DROPPED_SHARE * count):
        worst = sorted(missing, key=lambda name: -missing[name])[:5]
        raise InputError(
            f"{lost:,} of {count:,} rows ({lost / count:.0%}) have a missing control: "
            f"{', '.join(f'{name!r} in {missing[name]:,}' for name in worst)}. "
            f"More than {MAX_DROPPED_SHARE:.0%} are not dropped unasked. Leave out such controls, "
            "or choose --missing drop or --missing impute (missing= in Python)"
        )
    return np.flatnonzero(~incomplete), missing, lost


def _two_valued(
    column: Column, role: str, name: str, chosen: object
) -> tuple[np.ndarray, tuple[str, str] | None]:
    """The "treatment" or the "outcome" as numbers, and its low and high level if it has two."""
    if isinstance(column, np.ndarray):
        numbers, codes = np.unique(column, return_inverse=True)
        if len(numbers) > 2 and chosen is None:
            return column, None
        coded = Categories(codes, tuple(tidy(float(number)) for number in numbers))
    else:
        coded = column
    levels = coded.levels
    if len(levels) == 1:
        raise InputError(f"the {role} {name!r} is constant: it is {levels[0]!r} in every row used")
    if len(levels) > 2:
        raise InputError(
            f"the {role} {name!r} has {len(levels):,} levels "
            f"({', '.join(map(repr, levels[:5]))}{', …' * (len(levels) > 5)}). "
            + ("It must be a quantity or have two" if chosen is None else "Naming one needs two")
        )
    positive = coded.positive() if chosen is None else _level(levels, chosen, name)
    pair = levels[1 - positive], levels[positive]
    # A numeric outcome keeps its units.
    if role == "outcome" and chosen is None and isinstance(column, np.ndarray):
        return column, pair
    return (coded.codes == positive).astype(float), pair


def _level(levels: tuple[str, ...], chosen: object, name: str) -> int:
    text = tidy(chosen).casefold()
    # True is stored as 1, and 1 may be typed as 1.0.
    spellings = (text, {"true": "1", "false": "0"}.get(text), text.removesuffix(".0"))
    for code, level in enumerate(levels):
        if level.casefold() in spellings:
            return code
    raise InputError(f"{name!r} has no level {chosen!r}, only {levels[0]!r} and {levels[1]!r}")


def _is_constant(column: Column) -> bool:
    if isinstance(column, Categories):
        return len(column.levels) < 2
    return bool(np.nanmin(column) == np.nanmax(column))


def _design_matrix(
    controls: dict[str, Column], n: int
) -> tuple[np.ndarray, tuple[str, ...], tuple[int, ...]]:
    """x, its columns' names and each control's width.

    Every level of a larger category has a dummy, as a lasso's answer depends on which is left out.
    """
    dummies = {
        name: [column.positive()] if len(column.levels) == 2 else list(range(len(column.levels)))
        for name, column in controls.items()
        if isinstance(column, Categories)
    }
    widths = tuple(len(dummies[name]) if name in dummies else 1 for name in controls)
    check_size(n, sum(widths))
    x = np.empty((n, sum(widths)), order="F")
    names: list[str] = []
    for (name, column), width in zip(controls.items(), widths, strict=True):
        block = x[:, len(names) : len(names) + width]
        if isinstance(column, Categories):
            block[:] = column.codes[:, None] == dummies[name]
            block[is_missing(column)] = np.nan
            names += [f"{name}={column.levels[code]}" for code in dummies[name]]
        else:
            block[:, 0] = column
            names.append(name)
    return x, tuple(names), widths


def _clusters(cells: pd.Series, roles: _Roles) -> np.ndarray:
    column = categories(cells, declared=cells.name in roles.categorical)
    if (gaps := is_missing(column)).any():
        raise InputError(
            f"the cluster {cells.name!r} is missing in row {cells.index[gaps][0]} "
            f"({gaps.sum():,} in all). Fill it in, or delete such rows"
        )
    return column.codes
