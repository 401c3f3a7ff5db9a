"""The command line. Commands import what they need when they run, so that --help is instant."""

import argparse
import io
import sys
from collections.abc import Sequence

from dmlsweep.cli import sweep_commands, table_commands
from dmlsweep.errors import InputError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="dmlsweep",
        description="Estimate causal effects, and study their estimators by simulation.",
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    table_commands.register(commands)
    sweep_commands.register(commands)
    parsed = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A column's name must not crash a terminal that cannot show it.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return parsed.run(parsed) or 0
    except (InputError, OSError) as error:
        print(f"dmlsweep: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print("dmlsweep: out of memory; use fewer threads, rows or columns", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
