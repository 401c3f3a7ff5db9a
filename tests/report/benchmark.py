"""The report's CPU time and size on made-up results: `python tests/report/benchmark.py [shape]`."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from conftest import write_results

from dmlsweep.report import write_report, write_summary

SCORES = {"score": ["partialling-out", "instrumented"]}
DISSERTATION = {"design": "alanazi2022", "n": [100, 500, 1000, 5000], "p": [20, 100, 1000, 10000]}
TEN = list(range(1, 11))
# The scenarios, the estimators and the replications.
SHAPES = {
    "full-sweep": (
        DISSERTATION | {"treatment": ["continuous", "binary"]},
        [
            *({"method": method} | SCORES for method in ("dml-rf", "dsl", "selected-dsl")),
            *("dsl-plus", "oracle-ols"),
        ],
        504,
    ),
    "5000-by-scenarios": ({"design": "d", "n": TEN, "p": TEN, "theta": TEN}, list("abcde"), 100),
    "5000-by-estimators": (
        {"design": "d", "n": TEN[:5]},
        [{"method": "a", "vary": {"i": TEN, "j": TEN, "k": TEN}}],
        100,
    ),
}


def draw(parameters, name, shared, rng):
    """Return biased estimates whose SD falls with √n, and which the estimators largely share."""
    noise = rng.standard_normal((2, len(shared)))
    scale = parameters["n"] ** -0.5
    errors = scale * (rng.normal(0, 0.5) + 0.9 * shared + 0.44 * noise[0])
    return {"estimate": 0.5 + errors, "se": scale * np.exp(0.1 * noise[1])}


if __name__ == "__main__":
    for shape in sys.argv[1:] or SHAPES:
        grid, estimators, replications = SHAPES[shape]
        with tempfile.TemporaryDirectory() as name:
            folder = write_results(Path(name), [grid], estimators, replications, draw)
            start = time.process_time()
            write_summary(folder)
            write_report(folder)
            seconds = time.process_time() - start
            megabytes = (folder / "report.html").stat().st_size / 1e6
            figures = len(list(folder.glob("figures/*.png")))
            print(f"{shape}: {seconds:.1f} CPU s, {figures} figures, a page of {megabytes:.2f} MB")
