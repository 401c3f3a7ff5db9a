"""The keys of a study file, with their types, defaults and limits. See docs/study-file.md.

The entries under `scenarios:` and `estimators:` are checked later, when they are expanded.
"""

import os
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator, model_validator

from dmlsweep.core.estimate import DEFAULT_LEVEL
from dmlsweep.core.options import Number, Options, Whole
from dmlsweep.errors import unknown
from dmlsweep.sweep.store.cell_store import MAX_REPLICATIONS

# The default of `replications` where it is the cap of `precision`.
PRECISION_CAP = 10_000

# Snakemake reads braces as wildcards, and hands paths to sbatch within double quotes.
_UNSAFE_IN_PATHS = re.compile(r'[{}$`"\\\x00-\x1f]')


def _flattened(value: Any) -> list[Any]:
    """One value as a list, and `[*common, dsl]` as a flat one."""
    if not isinstance(value, list):
        return [value]
    return [item for entry in value for item in _flattened(entry)]


def _check_safe_in_paths(text: str) -> str:
    if unsafe := _UNSAFE_IN_PATHS.search(text):
        raise ValueError(f"{text!r} becomes a path, so it cannot contain {unsafe[0]!r}")
    return text


Count = Annotated[Whole, Field(ge=1, le=MAX_REPLICATIONS)]
Entries = Annotated[list[Any], Field(min_length=1), BeforeValidator(_flattened)]


class Overrides(Options):
    """The keys that an entry of `scenarios:` may set for itself."""

    replications: Count = 100
    estimators: Entries | None = None


class Precision(Options):
    """The Monte Carlo SEs at which a scenario has enough replications."""

    bias: Number | None = Field(None, gt=0)
    coverage: Number | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _require_a_target(self) -> "Precision":
        if self.bias is None and self.coverage is None:
            raise ValueError("give a target for bias, for coverage or for both")
        return self


class StudySettings(Overrides):
    """The top-level keys."""

    name: str = Field(min_length=1, max_length=60, coerce_numbers_to_str=True)
    scenarios: Entries
    seed: Whole = Field(0, ge=0)
    # Caps every scenario's replications, for a trial run.
    max_replications: Count | None = None
    trim: Number = Field(0.01, ge=0, lt=0.5)
    # The confidence level of the intervals.
    level: Number = Field(DEFAULT_LEVEL, gt=0, lt=1)
    # For one replication.
    timeout_seconds: Number | None = Field(None, gt=0)
    precision: Precision | None = None
    results: str = Field("results", min_length=1, coerce_numbers_to_str=True)
    # None leaves the size of a shard to the planner.
    shard_minutes: Number | None = Field(None, gt=0)
    shard_size: Count | None = None
    # What the cost model assumes of each plug-in, for one replication.
    plugin_seconds: Number = Field(1, gt=0)
    plugin_mem_mb: Whole = Field(1000, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _default_cap_for_precision(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("precision"):
            return {"replications": PRECISION_CAP, **values}
        return values

    @field_validator("precision", mode="before")
    @classmethod
    def _check_precision_keys(cls, value: Any) -> Any:
        if value is not None and not isinstance(value, dict):
            raise ValueError(f"write it as {{bias: 0.002}} or {{coverage: 0.01}}, not {value!r}")
        for key in value or ():
            if key not in Precision.model_fields:
                raise unknown("key", key, Precision.model_fields)
        return value

    @field_validator("name")
    @classmethod
    def _check_folder_name(cls, name: str) -> str:
        if "/" in name or name.startswith(".") or name.casefold() == "cells":
            raise ValueError(f"{name!r} cannot be a folder beside cells/; choose a plain name")
        return _check_safe_in_paths(name)

    @field_validator("results")
    @classmethod
    def _expand_variables(cls, results: str) -> str:
        expanded = os.path.expanduser(os.path.expandvars(results))  # noqa: PTH111
        if unset := re.search(r"\$\{?(\w+)", expanded):
            raise ValueError(f"the environment variable {unset[1]} is not set")
        return _check_safe_in_paths(expanded)
