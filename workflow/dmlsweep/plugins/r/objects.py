"""Data as an R plug-in sees it, and the estimates or data that its result stands for."""

from collections.abc import Collection
from typing import Any

import numpy as np

from dmlsweep.core.data import Data, level_name
from dmlsweep.core.estimate import Estimate
from dmlsweep.errors import InputError, unknown
from dmlsweep.plugins.r.values import Vector

_AS_THEY_ARE = ("y", "d", "x", "outcome_terms", "treatment_terms", "instruments", "sample_weight")
_LABELS = ("clusters", "absorb")
_SINGLE = ("estimate", "se", "degrees_of_freedom", "estimand", "arm", "group", "score")
_BOUNDS = ("ci_lower", "ci_upper")
_ESTIMATE = (*_SINGLE, *_BOUNDS, "ci", "gap", "extras")
_DATA = (*_AS_THEY_ARE, *_LABELS, "groups", "baseline", "theta", "truth")


def from_data(data: Data) -> dict[str, Any]:
    fields = {name: getattr(data, name) for name in (*_AS_THEY_ARE, "n", "p", "arms", "theta")}
    # R counts from 1.
    fields |= {name: codes + 1 for name in _LABELS if (codes := getattr(data, name)) is not None}
    fields["names"] = [data.control_name(j) for j in range(data.p)] or None
    fields["truth"] = {key: value for key, value in data.truth.items() if isinstance(key, str)}
    if data.groups is not None:
        names, codes = data.group_levels
        fields["groups"] = np.array(names, object)[codes]
    return {name: value for name, value in fields.items() if value is not None}


def _named(vector: Vector | None, subject: str, known: Collection[str] = ()) -> dict[str, Vector]:
    """The elements of a named list or vector, without the null ones."""
    if vector is None or not len(vector.values):
        return {}
    if not vector.names or not all(vector.names) or len(set(vector.names)) < len(vector.values):
        raise InputError(f"each element of {subject} needs a name of its own")
    for name in vector.names:
        if known and name not in known:
            hint = " Further numbers go in `extras`." * ("extras" in known)
            raise InputError(f"{unknown(f'element of {subject}:', name, known)}{hint}")
    items = vector.values
    if not isinstance(items, list):
        items = [Vector(items.ravel()[k : k + 1], None) for k in range(items.size)]
    return {name: item for name, item in zip(vector.names, items, strict=True) if item is not None}


def _array(vector: Vector, name: str) -> np.ndarray:
    """A data frame becomes a matrix."""
    if not isinstance(vector.values, list):
        return vector.values
    columns: list[Any] = [getattr(column, "values", None) for column in vector.values]
    if not all(isinstance(c, np.ndarray) and len(c) == len(columns[0]) for c in columns):
        raise InputError(f"{name} must be a vector, a matrix or a data frame")
    if name == "absorb":
        columns = [column.astype(str) for column in columns]
    return np.column_stack(columns) if columns else np.empty(0)


def _single(vector: Vector, name: str) -> Any:
    values = _array(vector, name)
    if values.size != 1:
        raise InputError(f"{name} must be one value, not {values.size}")
    return values.item()


def _level(value: Any) -> str | None:
    return None if value is None or value != value else level_name(value)


def _rows(columns: dict[str, Vector]) -> list[dict[str, Vector]]:
    """Those of a data frame."""
    arrays = {name: _array(column, name) for name, column in columns.items()}
    count = max(map(len, arrays.values()), default=0)
    if count < 2 or any(len(array) != count for array in arrays.values()):
        return [columns]
    return [{n: Vector(a[k : k + 1], None) for n, a in arrays.items()} for k in range(count)]


def to_estimates(result: Vector | None) -> list[Estimate]:
    """From a number, a named list or vector, a data frame, or a list of named lists."""
    if result is None or not len(result.values):
        raise InputError("it must return list(estimate = ..., se = ...), not nothing")
    if not isinstance(result.values, list):
        if result.values.size == 1:
            return [Estimate(result.values.item())]
    elif "estimate" not in (result.names or ()) and all(map(_is_estimate, result.values)):
        estimands = result.names or [""] * len(result.values)
        pairs = zip(result.values, estimands, strict=True)
        return [_estimate(_named(item, "an estimate", _ESTIMATE), name) for item, name in pairs]
    fields = _named(result, "its result", _ESTIMATE)
    return list(map(_estimate, [fields] if "extras" in fields else _rows(fields)))


def _is_estimate(item: Vector | None) -> bool:
    return item is not None and "estimate" in (item.names or ())


def _estimate(fields: dict[str, Vector], estimand: str = "") -> Estimate:
    if "estimate" not in fields:
        raise InputError("its result has no `estimate`")
    given = {name: _single(fields[name], name) for name in (*_SINGLE, *_BOUNDS) if name in fields}
    if any(name in given for name in _BOUNDS):
        given["ci"] = tuple(given.pop(name, None) for name in _BOUNDS)
    for name in fields.keys() & {"ci", "gap"}:
        given[name] = tuple(_array(fields[name], name).ravel().tolist())
    for name in ("arm", "group"):
        given[name] = _level(given.get(name))
    extras = {name: _single(v, name) for name, v in _named(fields.get("extras"), "extras").items()}
    return Estimate(**{"estimand": estimand or "theta", **given}, extras=extras)


def to_data(result: Vector | None) -> Data:
    fields = _named(result, "its result", _DATA)
    for name in ("y", "d", "x"):
        if name not in fields:
            raise InputError(f"it must return list(y = ..., d = ..., x = ...), but has no {name}")
    given = {
        name: _single(fields.pop(name), name) for name in fields.keys() & {"theta", "baseline"}
    }
    given["truth"] = _truths(_named(fields.pop("truth", None), "truth"))
    given |= {name: _array(vector, name) for name, vector in fields.items()}
    if given["x"].dtype == object:
        raise InputError("x must hold numbers; model.matrix() codes factors")
    names = tuple(fields["x"].names or ()) if given["x"].ndim == 2 else ()
    return Data(**given, names=names if names and all(names) else None)


def _truths(fields: dict[str, Vector]) -> dict[Any, float]:
    """From values named by estimand, or a data frame of estimand, value, arm and group."""
    if not {"estimand", "value"} <= fields.keys():
        return {name: _single(vector, name) for name, vector in fields.items()}
    rows = [{name: _single(cell, name) for name, cell in row.items()} for row in _rows(fields)]
    return {(r["estimand"], _level(r.get("arm")), _level(r.get("group"))): r["value"] for r in rows}
