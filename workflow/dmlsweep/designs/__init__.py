"""Designs draw a data set with a known effect. Importing this loads nothing heavier than numpy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dmlsweep import plugins
from dmlsweep.core.data import Data, check_size
from dmlsweep.core.options import validate
from dmlsweep.designs.alanazi2022 import Alanazi2022
from dmlsweep.designs.base import Design, Shape
from dmlsweep.designs.belloni2011 import Belloni2011
from dmlsweep.designs.calibrated import Calibrated
from dmlsweep.designs.raina2024 import Raina2024
from dmlsweep.designs.stress import Stress
from dmlsweep.errors import InputError, unknown

DESIGNS: dict[str, type[Design]] = {
    "alanazi2022": Alanazi2022,
    "belloni2011": Belloni2011,
    "calibrated": Calibrated,
    "raina2024": Raina2024,
    "stress": Stress,
}


def _build(name: str, parameters: Mapping[str, Any]) -> Design:
    if name not in DESIGNS:
        raise unknown("design", name, DESIGNS)
    return validate(DESIGNS[name], parameters, name)


def resolve(name: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Check the parameters and fill in the defaults. A plug-in's pass through."""
    if plugins.is_reference(name):
        return dict(parameters)
    return _build(name, parameters).model_dump()


def revision(name: str) -> int:
    """The revision of a built-in design."""
    return DESIGNS[name].revision


def shape(name: str, parameters: Mapping[str, Any]) -> Shape:
    """The size of a built-in design's data, without drawing any."""
    return _build(name, parameters).shape()


def draw(name: str, rng: np.random.Generator, parameters: Mapping[str, Any]) -> Data:
    if not plugins.is_reference(name):
        design = _build(name, parameters)
        check_size(*design.shape()[:2])
        return design.draw(rng)
    data = plugins.load(name)(rng, **parameters)
    if not isinstance(data, Data):
        raise InputError(f"{name} must return a dmlsweep.Data, not {type(data).__name__}")
    return data
