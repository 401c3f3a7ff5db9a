"""The benchmarks behind docs/performance.md. Run them with `make bench`."""

import argparse
import os
from importlib import import_module

PARTS = ("ratios", "r_peers", "models", "sizes", "waits", "costs")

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
    for part in [arguments.part] if arguments.part else PARTS:
        import_module(part).run(arguments.only)
