"""Names become methods and designs here, whether built in or from a user's file.

Nothing below this package asks which of the two it was given.
"""

from collections.abc import Mapping
from typing import Any

from dmlsweep import designs
from dmlsweep.designs.base import Drawable
from dmlsweep.estimators import registry
from dmlsweep.estimators.method import Method
from dmlsweep.plugins.adapters import PluginDesign, PluginMethod, with_learners
from dmlsweep.plugins.cpu_time import child_seconds
from dmlsweep.plugins.opened_files import ABSENT, file_hash
from dmlsweep.plugins.r.process import stop as stop_helpers
from dmlsweep.plugins.randomness import reseed
from dmlsweep.plugins.references import Snapshot, check_name, is_reference, split
from dmlsweep.plugins.runtime import current_versions, describe, is_loading, observed, pin
from dmlsweep.plugins.snapshots import (
    check,
    check_call,
    check_defined,
    parameters,
    revision,
    snapshot,
)

__all__ = [
    "ABSENT",
    "Snapshot",
    "check",
    "check_call",
    "check_defined",
    "check_name",
    "child_seconds",
    "current_versions",
    "describe",
    "design",
    "file_hash",
    "is_loading",
    "is_reference",
    "method",
    "observed",
    "parameters",
    "pin",
    "reseed",
    "revision",
    "snapshot",
    "split",
    "stop_helpers",
    "used_options",
]


def method(name: str, options: Mapping[str, Any], oracle: bool = False) -> Method:
    """A built-in method declares for itself whether it is an oracle."""
    if is_reference(name):
        return PluginMethod(name, options, oracle)
    return registry.built_in_method(name, with_learners(options))


def used_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `options` that a built-in method would use."""
    return {key: options[key] for key in registry.used_options(name, with_learners(options))}


def design(name: str, parameters: Mapping[str, Any]) -> Drawable:
    if is_reference(name):
        return PluginDesign(name, parameters)
    return designs.built_in_design(name, with_learners(parameters))
