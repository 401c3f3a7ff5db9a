"""Monte Carlo studies of causal effect estimators in high dimensions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dmlsweep.api import Data, estimate, simulate
    from dmlsweep.core.estimate import Estimate
    from dmlsweep.errors import InputError
    from dmlsweep.notebook import Results, load, run
    from dmlsweep.sweep.scaffold import RULES

__all__ = [
    "RULES",
    "Data",
    "Estimate",
    "InputError",
    "Results",
    "estimate",
    "load",
    "run",
    "simulate",
]

# Loaded on first use: every Slurm job and `dmlsweep --help` pay for what is imported here.
_HOMES = {
    "Data": "api",
    "Estimate": "core.estimate",
    "InputError": "errors",
    "RULES": "sweep.scaffold",
    "Results": "notebook",
    "estimate": "api",
    "load": "notebook",
    "run": "notebook",
    "simulate": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dmlsweep' has no attribute {name!r}")
    return getattr(import_module(f"dmlsweep.{_HOMES[name]}"), name)
