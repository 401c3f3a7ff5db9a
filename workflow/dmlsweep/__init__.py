"""Monte Carlo studies of causal effect estimators in high dimensions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dmlsweep.api import estimate, simulate
    from dmlsweep.core.data import Data
    from dmlsweep.core.estimate import Estimate
    from dmlsweep.errors import InputError

__all__ = ["Data", "Estimate", "InputError", "estimate", "simulate"]

# Loaded on first use: every Slurm job and `dmlsweep --help` pay for what is imported here.
_HOMES = {
    "Data": "core.data",
    "Estimate": "core.estimate",
    "InputError": "errors",
    "estimate": "api",
    "simulate": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dmlsweep' has no attribute {name!r}")
    return getattr(import_module(f"dmlsweep.{_HOMES[name]}"), name)
