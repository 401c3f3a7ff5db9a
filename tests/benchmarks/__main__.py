"""The benchmarks behind docs/performance.md. Run them with `make bench`."""

import argparse
import os
import subprocess
import sys
from importlib import import_module

PARTS = ("ratios", "r_peers", "models", "sizes", "waits", "costs", "wide_tables")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part",
        nargs="?",
        choices=[*PARTS, "rates"],
        help="by default all but rates, which rewrites the cost model",
    )
    parser.add_argument("only", nargs="*", help="which methods, peers, tables or steps of it")
    arguments = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    if arguments.part:
        import_module(arguments.part).run(arguments.only)
    else:
        # A process's peak memory starts at its parent's, so each part gets a fresh one.
        for part in PARTS:
            subprocess.run([sys.executable, __file__, part], check=True)
