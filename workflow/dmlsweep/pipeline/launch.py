"""Starts Snakemake from Python."""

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

_LINES_IN_ERROR = 40


def command(cores: int | str | None, profile: str | Path | None) -> list[str]:
    """The folder needs no Snakefile of its own. Without a profile, every core is the default."""
    words = [sys.executable, "-P", "-m", "snakemake"]
    if not Path("Snakefile").is_file() or b"dmlsweep" not in Path("Snakefile").read_bytes():
        words += ["--snakefile", str(SNAKEFILE)]
    if profile:
        words += ["--profile", str(profile)]
    if cores or not profile:
        words += ["--cores", str(cores or "all")]
    return words


def run(
    file: Path, overrides: Mapping[str, Any], cores: int | str | None, profile: str | Path | None
) -> Path:
    """Run the study to its report, showing the progress. Return `<results>/<name>`."""
    with tempfile.TemporaryDirectory() as folder:
        # As a second study file: `--config` would turn every value into text.
        files = [file, Path(folder, "overrides.json")]
        files[1].write_text(json.dumps(overrides, default=_plain, ensure_ascii=False), "utf-8")
        study = Study.load(files, {})
        quiet = ["--quiet", "rules", "host", "reason"]
        _follow([*command(cores, profile), *quiet, "--configfile", *map(os.path.abspath, files)])
    return study.results / study.settings.name


def _plain(value: Any) -> Any:
    """A path, a range, or one of NumPy's numbers or arrays."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, range):
        return list(value)
    raise InputError(f"a study cannot hold {value!r}; name a function as 'file.py:function'")


def _follow(words: list[str]) -> None:
    """Pass the output on through `sys.stderr`, which is what a notebook shows."""
    last: deque[str] = deque(maxlen=_LINES_IN_ERROR)
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        assert process.stdout is not None
        try:
            for line in process.stdout:
                last.append(line)
                print(line, end="", file=sys.stderr, flush=True)
        except KeyboardInterrupt:
            # Ctrl-C has reached Snakemake too, and it must be heard out while its jobs save.
            process.terminate()
            print(process.stdout.read(), end="", file=sys.stderr)
            raise
    if process.returncode:
        raise InputError(f"the sweep did not finish. It ended with:\n{''.join(last)}")
