"""Starts Snakemake from Python, as a subprocess, and passes its output on.

Snakemake installs signal handlers and exits the interpreter, so it cannot run inside a notebook's
own process.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dmlsweep.errors import InputError
from dmlsweep.sweep.scaffold import SNAKEFILE
from dmlsweep.sweep.study.grid import Study

# The error for a failed sweep quotes this many of Snakemake's last lines.
_LINES_IN_ERROR = 40


def command(cores: int | str | None, profile: str | Path | None) -> list[str]:
    """The command that runs a sweep in the working directory, which needs no Snakefile of its own.

    Without a profile, the default is to use every core.
    """
    arguments = [sys.executable, "-P", "-m", "snakemake"]
    if not Path("Snakefile").is_file() or b"dmlsweep" not in Path("Snakefile").read_bytes():
        arguments += ["--snakefile", str(SNAKEFILE)]
    if profile:
        arguments += ["--profile", str(profile)]
    if cores or not profile:
        arguments += ["--cores", str(cores or "all")]
    return arguments


def run(
    file: Path, overrides: Mapping[str, Any], cores: int | str | None, profile: str | Path | None
) -> Path:
    """Run the study to its report, showing the progress. Return `<results>/<name>`."""
    with tempfile.TemporaryDirectory() as folder:
        # The overrides go in a second study file, as `--config` would turn them into text.
        overrides_file = Path(folder, "overrides.json")
        text = json.dumps(overrides, default=_to_json_value, ensure_ascii=False)
        overrides_file.write_text(text, "utf-8")
        files = [file, overrides_file]
        study = Study.load(files, {})
        quiet = ["--quiet", "rules", "host", "reason"]
        config = ["--configfile", *map(os.path.abspath, files)]
        _run_showing_output([*command(cores, profile), *quiet, *config])
    return study.results / study.settings.name


def _to_json_value(value: Any) -> Any:
    """Convert a path, a range, or one of NumPy's numbers or arrays to what JSON can hold."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, range):
        return list(value)
    raise InputError(f"a study cannot hold {value!r}; name a function as 'file.py:function'")


def _run_showing_output(arguments: list[str]) -> None:
    """Run the command. Its output goes through `sys.stderr`, which is what a notebook shows."""
    last_lines: deque[str] = deque(maxlen=_LINES_IN_ERROR)
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        assert process.stdout is not None
        try:
            for line in process.stdout:
                last_lines.append(line)
                print(line, end="", file=sys.stderr, flush=True)
        except KeyboardInterrupt:
            # Ctrl-C has reached Snakemake too. Keep reading its output while its jobs save.
            process.terminate()
            print(process.stdout.read(), end="", file=sys.stderr)
            raise
    if process.returncode:
        raise InputError(f"the sweep did not finish. It ended with:\n{''.join(last_lines)}")
