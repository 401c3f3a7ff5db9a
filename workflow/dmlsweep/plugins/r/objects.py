"""Converts `Data` to the list that an R plug-in gets, and what it returns to estimates or data.

The lists' elements have the names of the Python fields. R's type system is loose, so several
forms of a result are accepted, and each mistake gets a message that names the element.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimands import THETA
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.key import KEY_COLUMNS, LEVEL_COLUMNS, Key
from dmlsweep.core.levels import level_name
from dmlsweep.errors import InputError, unknown
from dmlsweep.plugins.r.values import RVector

# Fields of `Data` that cross unchanged, each (n,) or (n, k).
_DATA_ARRAYS = ("y", "d", "x", "outcome_terms", "treatment_terms", "instruments", "sample_weight")
# Fields of `Data` that hold a code for each row's level. Python counts from 0, and R from 1.
_DATA_CODES = ("clusters", "absorb")
_DATA_SCALARS = ("theta", "baseline")
_DATA_ELEMENTS = (*_DATA_ARRAYS, *_DATA_CODES, *_DATA_SCALARS, "groups", "truth")

_ESTIMATE_SCALARS = ("estimate", "se", "degrees_of_freedom", *KEY_COLUMNS)
# Each is a lower and an upper bound.
_ESTIMATE_PAIRS = ("ci", "gap")
# Another way to give `ci`, which suits a data frame.
_CI_BOUNDS = ("ci_lower", "ci_upper")
_ESTIMATE_ELEMENTS = (*_ESTIMATE_SCALARS, *_ESTIMATE_PAIRS, *_CI_BOUNDS, "extras")


def from_data(data: Data) -> dict[str, Any]:
    """The elements of the list `data` in R. Those that the data lack are left out."""
    elements = {name: getattr(data, name) for name in (*_DATA_ARRAYS, "n", "p", "arms", "theta")}
    for name in _DATA_CODES:
        codes = getattr(data, name)
        if codes is not None:
            elements[name] = codes + 1
    elements["names"] = [data.control_name(j) for j in range(data.p)] or None
    # The true effect for an arm or a group has a tuple as its key, which is no name in R.
    elements["truth"] = {key: value for key, value in data.truth.items() if isinstance(key, str)}
    if data.groups is not None:
        group_names, codes = data.group_levels
        elements["groups"] = np.array(group_names, object)[codes]
    return {name: value for name, value in elements.items() if value is not None}


def to_estimates(result: RVector | None) -> list[Estimate]:
    """Convert what an estimator returned, which may be any of:

    2.1
    list(estimate = 2.1, se = 0.3), or the same with c()
    list(ate = list(estimate = ...), att = list(estimate = ...)), with or without the names
    data.frame(estimand = ..., estimate = ...), with a row for each estimate
    """
    if result is None or not len(result.values):
        raise InputError("it must return list(estimate = ..., se = ...), not nothing")
    if not isinstance(result.values, list) and result.values.size == 1:
        return [Estimate(result.values.item())]

    if _is_list_of_estimates(result):
        estimands = result.names or [""] * len(result.values)
        return [
            _to_estimate(_named_elements(item, "an estimate", _ESTIMATE_ELEMENTS), estimand)
            for item, estimand in zip(result.values, estimands, strict=True)
        ]

    elements = _named_elements(result, "its result", _ESTIMATE_ELEMENTS)
    if "extras" in elements:
        return [_to_estimate(elements)]
    return [_to_estimate(row) for row in _split_into_rows(elements)]


def _is_list_of_estimates(result: RVector) -> bool:
    if not isinstance(result.values, list) or _has_estimate(result):
        return False
    return all(_has_estimate(item) for item in result.values)


def _has_estimate(item: RVector | None) -> bool:
    return item is not None and "estimate" in (item.names or ())


def _to_estimate(elements: dict[str, RVector], default_estimand: str = "") -> Estimate:
    if "estimate" not in elements:
        raise InputError("its result has no `estimate`")
    fields: dict[str, Any] = {"estimand": default_estimand or THETA.name}
    for name in (*_ESTIMATE_SCALARS, *_CI_BOUNDS):
        if name in elements:
            fields[name] = _to_scalar(elements[name], name)
    if any(name in fields for name in _CI_BOUNDS):
        fields["ci"] = tuple(fields.pop(name, None) for name in _CI_BOUNDS)
    for name in _ESTIMATE_PAIRS:
        if name in elements:
            fields[name] = tuple(_to_array(elements[name], name).ravel().tolist())
    fields.update(_level_names(fields))
    extras = _to_scalars(_named_elements(elements.get("extras"), "extras"))
    return Estimate(**fields, extras=extras)


def to_data(result: RVector | None) -> Data:
    """Convert what a design returned: list(y = ..., d = ..., x = ..., theta = ...)."""
    elements = _named_elements(result, "its result", _DATA_ELEMENTS)
    for name in ("y", "d", "x"):
        if name not in elements:
            raise InputError(f"it must return list(y = ..., d = ..., x = ...), but has no {name}")

    fields: dict[str, Any] = {}
    for name, vector in elements.items():
        if name == "truth":
            fields[name] = _to_true_effects(_named_elements(vector, name))
        elif name in _DATA_SCALARS:
            fields[name] = _to_scalar(vector, name)
        else:
            fields[name] = _to_array(vector, name)
    if fields["x"].dtype == object:
        raise InputError("x must hold numbers; model.matrix() codes factors")

    # The names of a plain vector are those of its rows.
    column_names = elements["x"].names if fields["x"].ndim == 2 else None
    if column_names and all(column_names):
        fields["names"] = tuple(column_names)
    return Data(**fields)


def _to_true_effects(elements: dict[str, RVector]) -> dict[Any, float]:
    """Convert values named by estimand, or a data frame of estimand, value, arm and group."""
    if "estimand" not in elements or "value" not in elements:
        return _to_scalars(elements)
    effects = {}
    for row in map(_to_scalars, _split_into_rows(elements)):
        key = Key(estimand=row["estimand"], **_level_names(row))
        effects[key.target] = row["value"]
    return effects


def _level_names(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The arm and the group as text, each None if it is absent or NA."""
    names = {}
    for column in LEVEL_COLUMNS:
        value = fields.get(column)
        is_missing = value is None or (isinstance(value, float) and np.isnan(value))
        names[column] = None if is_missing else level_name(value)
    return names


def _named_elements(
    vector: RVector | None, subject: str, allowed: Collection[str] = ()
) -> dict[str, RVector]:
    """The elements of a named list or vector that are not NULL. Messages call it `subject`."""
    if vector is None or not len(vector.values):
        return {}
    if not vector.names or not all(vector.names) or len(set(vector.names)) < len(vector.values):
        raise InputError(f"each element of {subject} needs a name of its own")
    for name in vector.names:
        if allowed and name not in allowed:
            message = str(unknown(f"element of {subject}:", name, allowed))
            if "extras" in allowed:
                message += " Further numbers go in `extras`."
            raise InputError(message)

    items = vector.values
    if not isinstance(items, list):
        items = [RVector(items.ravel()[k : k + 1], None) for k in range(items.size)]
    return {name: item for name, item in zip(vector.names, items, strict=True) if item is not None}


def _split_into_rows(columns: dict[str, RVector]) -> list[dict[str, RVector]]:
    """Split a data frame into its rows. Elements of unequal lengths are left as one row."""
    arrays = {name: _to_array(column, name) for name, column in columns.items()}
    count = max(map(len, arrays.values()), default=0)
    if count < 2 or any(len(array) != count for array in arrays.values()):
        return [columns]
    rows = []
    for k in range(count):
        rows.append({name: RVector(array[k : k + 1], None) for name, array in arrays.items()})
    return rows


def _to_array(vector: RVector, name: str) -> np.ndarray:
    """A vector or a matrix stays as it is, and a data frame becomes a matrix."""
    if not isinstance(vector.values, list):
        return vector.values
    columns: list[Any] = [getattr(column, "values", None) for column in vector.values]
    for column in columns:
        if not isinstance(column, np.ndarray) or len(column) != len(columns[0]):
            raise InputError(f"{name} must be a vector, a matrix or a data frame")
    if name == "absorb":
        # One factor's labels may be numbers, and another's strings.
        columns = [column.astype(str) for column in columns]
    return np.column_stack(columns) if columns else np.empty(0)


def _to_scalar(vector: RVector, name: str) -> Any:
    values = _to_array(vector, name)
    if values.size != 1:
        raise InputError(f"{name} must be one value, not {values.size}")
    return values.item()


def _to_scalars(elements: dict[str, RVector]) -> dict[Any, Any]:
    return {name: _to_scalar(vector, name) for name, vector in elements.items()}
