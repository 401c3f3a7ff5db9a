"""The keys of an entry of `scenarios:` or `estimators:` that are not passed on as settings."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from dmlsweep import plugins
from dmlsweep.errors import InputError, unknown
from dmlsweep.sweep.study.user_files import UserFiles

MAX_CELLS = 20_000

_ESTIMATOR_KEYS = ("name", "label", "oracle", "vary", "depends")


class ListedEstimator(NamedTuple):
    """One estimator as the study lists it, after `vary`."""

    name: str
    method: str
    options: dict[str, Any]
    family: str
    varied: dict[str, Any]
    label: str | None
    oracle: bool
    depends: list[str]


def estimators(item: Any, user_files: UserFiles) -> Iterator[ListedEstimator]:
    given = dict(item) if isinstance(item, dict) else {"method": item}
    check_keys(given, "method", *_ESTIMATOR_KEYS)
    method = given.pop("method")
    plugins.check_name("method", method)
    family = _text(given.pop("name", method), "name", method)
    # A plug-in that has an argument of such a name is still given it.
    own = user_files.parameters(method) if given.keys() & set(_ESTIMATOR_KEYS) else ()
    oracle = given.get("oracle") is True if "oracle" in own else given.pop("oracle", False)
    if not isinstance(oracle, bool):
        raise InputError(f"{method}: oracle must be true or false, not {oracle!r}")
    label = None if "label" in own else given.pop("label", None)
    if label is not None:
        _text(label, "label", method)
    depends = pop_depends(given, own)
    axes = _axes({} if "vary" in own else given.pop("vary", {}), given, method, own)
    for point in itertools.product(*axes.values()):
        varied = dict(zip(axes, point, strict=True))
        name = " ".join([family, *(setting(key, value) for key, value in varied.items())])
        yield ListedEstimator(name, method, given | varied, family, varied, label, oracle, depends)


def pop_depends(given: dict[str, Any], plugins_own: Collection[str]) -> list[str]:
    value = [] if "depends" in plugins_own else given.pop("depends", [])
    files = value if isinstance(value, list) else [value]
    if not all(isinstance(file, str) and file for file in files):
        raise InputError(f"depends must list files or folders, not {value!r}")
    return files


def setting(key: str, value: Any) -> str:
    """As a name shows it."""
    plain = isinstance(value, str) and re.fullmatch(r"[^\W\d][\w./:-]*", value)
    return f"{key}={value if plain else repr(value)}"


def check_keys(given: Mapping[str, Any], required: str, *optional: str) -> None:
    """Catch a slip in the entry's own keys, which would otherwise pass for a parameter."""
    keys = [key for key in (required, *optional) if key not in given]
    # A plug-in may call its parameters anything, and its signature is checked later.
    for key in () if plugins.is_reference(given.get(required)) else given:
        if nearest := get_close_matches(key.casefold(), keys, n=1, cutoff=0.8):
            raise unknown("key", key, nearest)
    if required not in given:
        raise InputError(f"{required} is required in {given}")


def check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{count:,} {what} is past the limit of {limit:,}")


def _text(value: Any, key: str, method: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{method}: {key} must be some text, not {value!r}")
    return value


def _axes(
    vary: Any, fixed: Mapping[str, Any], method: str, plugins_own: Collection[str]
) -> dict[str, list[Any]]:
    if not isinstance(vary, dict):
        raise InputError(f"{method}: write vary as {{option: [values]}}, not {vary!r}")
    axes = {key: value if isinstance(value, list) else [value] for key, value in vary.items()}
    check_limit("cells", math.prod(map(len, axes.values())), MAX_CELLS)
    for key, values in axes.items():
        if key in ("method", *_ESTIMATOR_KEYS) and key not in plugins_own:
            raise InputError(f"{method}: vary takes options, and {key} is none")
        if key in fixed:
            raise InputError(f"{method}: {key} is both set and under vary")
        if not values:
            raise InputError(f"{method}: vary: {key}: the list is empty")
        if len(set(map(repr, values))) < len(values):
            raise InputError(f"{method}: vary: {key} lists the same value twice")
    return axes
