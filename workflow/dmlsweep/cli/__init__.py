"""The command line: `main` parses the arguments, runs a command, and turns errors into one line.

`table_commands` declares the commands that read or write a table, and the modules `estimate`,
`simulate` and `calibrate` run them. Those share `inputs` for their arguments and `writing` for the
tables that they write. `sweep_commands` has the commands that work on a study's folder.

A command imports what it needs only when it runs, so that --help is instant.
"""

import argparse
import io
import sys
from collections.abc import Sequence

from dmlsweep.cli import sweep_commands, table_commands
from dmlsweep.errors import InputError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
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
        status = parsed.run(parsed)
    except (InputError, OSError) as error:
        print(f"dmlsweep: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print("dmlsweep: out of memory; use fewer threads, rows or columns", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        # The shell's status for a command that SIGINT ended.
        return 130
    return 0 if status is None else status
