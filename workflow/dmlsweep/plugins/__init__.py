"""Names become methods and designs here, whether built in or from a user's file.

Nothing below this package asks which of the two it was given.
"""

from collections.abc import Mapping
from typing import Any

from dmlsweep import designs, estimators
from dmlsweep.designs.base import Drawable
from dmlsweep.estimators.method import Method
from dmlsweep.plugins.adapters import PluginDesign, PluginMethod, with_learners
from dmlsweep.plugins.python_files import (
    Snapshot,
    check,
    check_call,
    check_defined,
    check_name,
    describe,
    is_reference,
    load,
    pin,
    revision,
    snapshot,
    split,
)

__all__ = [
    "Snapshot",
    "check",
    "check_call",
    "check_defined",
    "check_name",
    "describe",
    "design",
    "is_reference",
    "load",
    "method",
    "pin",
    "revision",
    "snapshot",
    "split",
    "used_options",
]


def method(name: str, options: Mapping[str, Any], oracle: bool = False) -> Method:
    """A built-in method declares for itself whether it is an oracle."""
    if is_reference(name):
        return PluginMethod(name, options, oracle)
    return estimators.built_in_method(name, with_learners(options))


def used_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `options` that a built-in method would use."""
    return {key: options[key] for key in estimators.used_options(name, with_learners(options))}


def design(name: str, parameters: Mapping[str, Any]) -> Drawable:
    if is_reference(name):
        return PluginDesign(name, parameters)
    return designs.built_in_design(name, with_learners(parameters))
