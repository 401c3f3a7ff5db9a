"""Strict validation of the options of designs, estimators and studies."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from dmlsweep.errors import InputError, unknown


def _number(value: Any) -> Any:
    """Read `1e4`, which YAML leaves as text, as a number. Refuse `true` and `1,000`."""
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {value}")
    if isinstance(value, str):
        if "," in value:
            raise ValueError(f"write {value!r} without a comma, or as a list in [brackets]")
        try:
            value = int(value) if value.strip().isdecimal() else float(value)
        except ValueError:
            raise ValueError(f"expected a number, not {value!r}") from None
    if isinstance(value, Real) and float(value).is_integer():
        return int(value)  # type: ignore[call-overload]
    return value


Whole = Annotated[int, BeforeValidator(_number)]
Number = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]


class Options(BaseModel):
    """A set of named options in which a misspelt name is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


OptionsT = TypeVar("OptionsT", bound=Options)


def validate(model: type[OptionsT], values: Mapping[str, Any], owner: str) -> OptionsT:
    """Build `model`, or raise an error that names `owner`, the key and the nearest valid value."""
    try:
        return model.model_validate(dict(values))
    except ValidationError as error:
        # A misspelt key also leaves the real one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(f"{owner}: {_explain(first, model)}") from None


def _explain(problem: ErrorDetails, model: type[Options]) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "extra_forbidden":
        return str(unknown("key", key, model.model_fields))
    if problem["type"] == "missing":
        return f"{key} is required"
    if problem["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", problem["ctx"]["expected"])
        return str(unknown(key, problem["input"], choices))
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
    return f"{key}: {problem['msg'].removeprefix('Input ')}, not {problem['input']!r}"
