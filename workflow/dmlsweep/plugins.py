"""Functions in a user's own file, written `mine.py:name`."""

import importlib.util
import re
from functools import cache
from pathlib import Path
from typing import Any

from dmlsweep.errors import InputError, unknown

_REFERENCE = re.compile(r".+\.py:\w+")


def is_reference(value: object) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


@cache
def load(reference: str) -> Any:
    """Run the file and return the named object."""
    file, _, name = reference.rpartition(":")
    spec = importlib.util.spec_from_file_location(Path(file).stem, file)
    if spec is None or spec.loader is None or not Path(file).is_file():
        raise InputError(f"plug-in file {file!r} does not exist")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, name):
        raise unknown(f"name in {file}:", name, vars(module))
    return getattr(module, name)
