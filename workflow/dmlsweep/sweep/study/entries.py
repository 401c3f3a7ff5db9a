"""Reads one entry of `scenarios:` or `estimators:`.

An entry mixes the settings of its design or method with keys that are for the sweep, such as
`name`, `vary` and `depends`. This file tells them apart. Where a plug-in's function has an argument
with the name of such a key, the function gets it.
"""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from dmlsweep import plugins
from dmlsweep.errors import InputError, unknown
from dmlsweep.sweep.study.user_files import UserFiles

# A grid larger than this is most likely a mistake, and would take long even to expand.
MAX_CELLS = 20_000

# The keys of an estimator's entry that are not options of its method.
_ESTIMATOR_KEYS = ("name", "label", "oracle", "vary", "depends")
# Text of this form needs no quotes within a name.
_PLAIN_WORD = re.compile(r"[^\W\d][\w./:-]*")


class ListedEstimator(NamedTuple):
    """One estimator as the study lists it, at one combination of the values under `vary`."""

    # Its `family`, followed by the `varied` options.
    name: str
    method: str
    # The options that were typed, with the varied ones.
    options: dict[str, Any]
    # The entry's `name`, or else its method.
    family: str
    varied: dict[str, Any]
    # What figures and tables print in place of the name.
    label: str | None
    oracle: bool
    depends: list[str]


def estimators(item: Any, user_files: UserFiles) -> Iterator[ListedEstimator]:
    """The estimators that one entry of `estimators:` stands for."""
    values = dict(item) if isinstance(item, dict) else {"method": item}
    check_keys(values, "method", *_ESTIMATOR_KEYS)
    method = values.pop("method")
    plugins.check_name("method", method)
    family = values.pop("name", method)
    _check_text(family, "name", method)

    plugin_arguments: Collection[str] = ()
    if values.keys() & set(_ESTIMATOR_KEYS):
        plugin_arguments = user_files.plugin_arguments(method)

    if "oracle" in plugin_arguments:
        oracle = values.get("oracle") is True
    else:
        oracle = values.pop("oracle", False)
    if not isinstance(oracle, bool):
        raise InputError(f"{method}: oracle must be true or false, not {oracle!r}")
    label = None if "label" in plugin_arguments else values.pop("label", None)
    if label is not None:
        _check_text(label, "label", method)
    depends = pop_depends(values, plugin_arguments)
    vary = {} if "vary" in plugin_arguments else values.pop("vary", {})

    axes = _vary_axes(vary, values, method, plugin_arguments)
    for point in itertools.product(*axes.values()):
        varied = dict(zip(axes, point, strict=True))
        name = " ".join([family, *(format_setting(key, value) for key, value in varied.items())])
        yield ListedEstimator(name, method, values | varied, family, varied, label, oracle, depends)


def pop_depends(values: dict[str, Any], plugin_arguments: Collection[str]) -> list[str]:
    """Take the files under `depends` out of an entry."""
    if "depends" in plugin_arguments:
        return []
    depends = values.pop("depends", [])
    files = as_list(depends)
    if not all(isinstance(file, str) and file for file in files):
        raise InputError(f"depends must list files or folders, not {depends!r}")
    return files


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def format_setting(key: str, value: Any) -> str:
    """`key=value`, as the name of a scenario or an estimator shows it."""
    if isinstance(value, str) and _PLAIN_WORD.fullmatch(value):
        return f"{key}={value}"
    return f"{key}={value!r}"


def check_keys(values: Mapping[str, Any], required: str, *optional: str) -> None:
    """Refuse a misspelling of one of these keys, which would otherwise pass for a setting."""
    absent = [key for key in (required, *optional) if key not in values]
    # A plug-in may call its arguments anything, and its signature is checked later.
    if not plugins.is_reference(values.get(required)):
        for key in values:
            if nearest := get_close_matches(key.casefold(), absent, n=1, cutoff=0.8):
                raise unknown("key", key, nearest)
    if required not in values:
        raise InputError(f"{required} is required in {values}")


def check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{count:,} {what} is past the limit of {limit:,}")


def _check_text(value: Any, key: str, method: str) -> None:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{method}: {key} must be some text, not {value!r}")


def _vary_axes(
    vary: Any, fixed: Mapping[str, Any], method: str, plugin_arguments: Collection[str]
) -> dict[str, list[Any]]:
    """The values of each option under `vary`. `fixed` are the entry's other options."""
    if not isinstance(vary, dict):
        raise InputError(f"{method}: write vary as {{option: [values]}}, not {vary!r}")
    axes = {key: as_list(value) for key, value in vary.items()}
    check_limit("cells", math.prod(map(len, axes.values())), MAX_CELLS)
    for key, values in axes.items():
        if key in ("method", *_ESTIMATOR_KEYS) and key not in plugin_arguments:
            raise InputError(f"{method}: vary takes options, and {key} is none")
        if key in fixed:
            raise InputError(f"{method}: {key} is both set and under vary")
        if not values:
            raise InputError(f"{method}: vary: {key}: the list is empty")
        if len(set(map(repr, values))) < len(values):
            raise InputError(f"{method}: vary: {key} lists the same value twice")
    return axes
