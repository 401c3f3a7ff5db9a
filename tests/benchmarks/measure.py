"""CPU seconds and peak memory, each measured in a fresh process on one thread."""

import multiprocessing
import os
import resource
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

import dmlsweep


class Measured(NamedTuple):
    seconds: float
    mb: float
    # Out-of-fold mean squared errors of the outcome and the treatment, where there are any.
    errors: tuple[float, ...] = ()
    scaled_up: bool = False


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def draw(n, p, treatment):
    return dmlsweep.simulate("alanazi2022", n=n, p=p, treatment=treatment, seed=n + p)


def panel(units, periods=10):
    """A policy that units adopt at different times, beside five controls."""
    rng = np.random.default_rng(units)
    unit, period = np.divmod(np.arange(units * periods), periods)
    x, start = rng.standard_normal((len(unit), 5)), rng.integers(2, 2 * periods, units)[unit]
    d = period >= start
    y = d + start / 4 + period / 5 + x[:, 0] + np.abs(x[:, 1]) + rng.standard_normal(len(unit))
    return dmlsweep.Data(y, d, x, clusters=unit, absorb=np.column_stack([unit, period]))


def our_folds(data, count):
    """Each row's fold as `dmlsweep.estimate` draws it, so that a peer's errors can be compared."""
    from dmlsweep.core.clustering import Clustering
    from dmlsweep.estimators.dml.folds import draw_folds

    strata = (data.d != data.d[0]) * float(len(np.unique(data.d)) == 2)
    return draw_folds(np.random.default_rng(0), count, strata, Clustering(len(strata)), True).labels


def timed(call):
    """The mean CPU seconds of `call`, repeated if it is quick, and its result."""
    start, calls = time.process_time(), 0
    while time.process_time() - start < 0.4:
        result, calls = call(), calls + 1
    return (time.process_time() - start) / calls, result


def _ours(method, options, load):
    # Imports and kernels load once per job, not per replication.
    warm_up = {**options, "trees": 1} if "rf" in method else options
    for treatment in ("binary",) if "estimand" in options else ("continuous", "binary"):
        dmlsweep.estimate(draw(300, 10, treatment), method, **warm_up)
    data = load()
    seconds, fit = timed(lambda: dmlsweep.estimate(data, method, **options))
    errors = tuple(float(np.mean(values**2)) for values in fit.residuals.values())
    return Measured(seconds, peak_mb(), errors)


def ours_on(method, options, load):
    """One call of `dmlsweep.estimate` on the data that `load` returns."""
    return in_fresh_process(_ours, method, options, load)


def ours(method, options, shape):
    """On n × p simulated data with this kind of treatment."""
    return ours_on(method, options, partial(draw, *shape))


def command(arguments, cwd=None, **environment):
    """The wall seconds, CPU seconds and peak MB of a command and its children."""
    start = time.monotonic()
    process = subprocess.Popen(
        arguments,
        cwd=cwd,
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def label(shape):
    return f"{shape[0]:,} × {shape[1]:,}, {shape[2]}"


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"


def print_table(header, rows):
    """As Markdown, a row at a time."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
