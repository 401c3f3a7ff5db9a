"""What the table commands make of their arguments."""

from argparse import Namespace
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from inspect import signature
from pathlib import Path
from typing import Any

import pandas as pd

from dmlsweep import plugins
from dmlsweep.core.data import Data
from dmlsweep.errors import InputError
from dmlsweep.sweep.study.study_file import read_value
from dmlsweep.tables.frame import from_frame
from dmlsweep.tables.readers.files import read_table


def settings(pairs: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE pairs, whose values read as in a study file. A list of words needs no brackets."""
    parsed = {}
    for pair in pairs:
        key, _, text = map(str.strip, pair.partition("="))
        if not key or not text:
            raise InputError(f"--set takes KEY=VALUE, not {pair!r}")
        if key in parsed:
            raise InputError(f"--set gives {key} twice")
        parsed[key] = read_value(key, f"[{text}]" if "," in text and text[0].isalpha() else text)
    return parsed


def load(arguments: Namespace) -> tuple[Data, pd.Index]:
    """The coded table, and the number in the file of each of its rows."""
    expected = (arguments.outcome, arguments.treatment)
    how = (arguments.sheet, arguments.encoding, arguments.decimal)
    frame = read_table(arguments.file, expected, *how)
    # The table options have the names of from_frame's parameters.
    known = signature(from_frame).parameters
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    return from_frame(frame, **{key: given[key] for key in given.keys() & known}), frame.index


def check_output(path: Path | None, suffixes: Collection[str], source: Path | None = None) -> None:
    """Refuse before the work is done, not after."""
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
    if source is not None and path.exists() and path.samefile(source):
        raise InputError(f"{path} is the input file, and would be overwritten")
    path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def plain_plugin_errors(*used: object) -> Iterator[None]:
    """If one of `used` is a plug-in, an error is the user's to mend and needs no traceback."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError | MemoryError) or not any(map(plugins.is_reference, used)):
            raise
        raise InputError(plugins.describe(error)) from error
