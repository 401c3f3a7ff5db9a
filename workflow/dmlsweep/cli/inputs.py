"""Turn the arguments of `estimate`, `simulate` and `calibrate` into data and options.

Whatever is wrong with them becomes an InputError, which the command prints without a traceback.
"""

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


def parse_settings(pairs: Iterable[str]) -> dict[str, Any]:
    """Parse the KEY=VALUE pairs of --set. A value is read as it would be in a study file."""
    parsed = {}
    for pair in pairs:
        key, _, text = map(str.strip, pair.partition("="))
        if not key or not text:
            raise InputError(f"--set takes KEY=VALUE, not {pair!r}")
        if key in parsed:
            raise InputError(f"--set gives {key} twice")
        # A list of words, as in learners=lasso,forest, needs no brackets.
        if "," in text and text[0].isalpha():
            text = f"[{text}]"
        parsed[key] = read_value(key, text)
    return parsed


def load_table(arguments: Namespace) -> tuple[Data, pd.Index]:
    """Read and code the table. Also return the file's row numbers, for used and dropped rows."""
    frame = read_table(
        arguments.file,
        expected=(arguments.outcome, arguments.treatment),
        sheet=arguments.sheet,
        encoding=arguments.encoding,
        decimal=arguments.decimal,
    )
    # The table options have the names of from_frame's parameters.
    parameters = signature(from_frame).parameters
    options = {
        name: value
        for name, value in vars(arguments).items()
        if name in parameters and value is not None
    }
    return from_frame(frame, **options), frame.index


def check_output(path: Path | None, suffixes: Collection[str], source: Path | None = None) -> None:
    """Refuse an unusable output path before any work is done, and make its folder.

    `source` is the input file, which must not be overwritten.
    """
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
    if source is not None and path.exists() and path.samefile(source):
        raise InputError(f"{path} is the input file, and would be overwritten")
    path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def plain_plugin_errors(*used: object) -> Iterator[None]:
    """Turn any error into an InputError, if a design, method or learner in `used` is a plug-in.

    The error is then the user's to mend, and a traceback through this package would not help.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError | MemoryError) or not any(map(plugins.is_reference, used)):
            raise
        raise InputError(plugins.describe_error(error)) from error
