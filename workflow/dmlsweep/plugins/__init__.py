"""Turns names into methods and designs, whether built in or from a user's file: a plug-in.

Nothing below this package asks which of the two it was given. A study names a plug-in as
"mine.py:fit" (references.py). Its source is copied and hashed when a sweep is planned
(snapshots.py), and each job runs that copy (runtime.py), through python/ or r/. adapters.py makes
the user's function look like a built-in method, design or learner.

The other files watch a plug-in as it runs: the files that it reads (opened_files.py), its random
numbers (randomness.py), its warnings (caught_warnings.py) and its child processes (cpu_time.py).
"""

from collections.abc import Mapping
from typing import Any

from dmlsweep import designs
from dmlsweep.designs.base import Drawable
from dmlsweep.estimators import registry
from dmlsweep.estimators.method import Method
from dmlsweep.plugins.adapters import PluginDesign, PluginMethod, with_learners
from dmlsweep.plugins.cpu_time import child_seconds
from dmlsweep.plugins.opened_files import ABSENT
from dmlsweep.plugins.r.process import stop as stop_r
from dmlsweep.plugins.randomness import reseed
from dmlsweep.plugins.references import Snapshot, check_name, is_reference, split
from dmlsweep.plugins.runtime import current_versions, dependencies, describe_error, is_loading, pin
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
    "dependencies",
    "describe_error",
    "design",
    "is_loading",
    "is_reference",
    "method",
    "parameters",
    "pin",
    "reseed",
    "revision",
    "snapshot",
    "split",
    "stop_r",
    "used_options",
]


def method(name: str, options: Mapping[str, Any], oracle: bool = False) -> Method:
    """Make the named method. `oracle` is for a plug-in, as a built-in method declares its own."""
    if is_reference(name):
        return PluginMethod(name, options, oracle)
    return registry.built_in_method(name, with_learners(options))


def used_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Keep only the options that the built-in method would use."""
    return {key: options[key] for key in registry.used_options(name, with_learners(options))}


def design(name: str, parameters: Mapping[str, Any]) -> Drawable:
    if is_reference(name):
        return PluginDesign(name, parameters)
    return designs.built_in_design(name, with_learners(parameters))
