"""dmlsweep estimate"""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
from joblib import cpu_count
from tqdm import tqdm

from dmlsweep import api, estimators, plugins
from dmlsweep.cli import forest_plot, inputs, readout, records, writing
from dmlsweep.core import parallel
from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.errors import InputError

Plan = dict[str, dict[str, Any]]


def run(arguments: Namespace) -> int:
    methods = arguments.method or [estimators.DEFAULT_METHOD]
    plan = _plan(methods, inputs.settings(arguments.set), arguments.repeats)
    inputs.check_output(arguments.plot, forest_plot.SUFFIXES, arguments.file)
    inputs.check_output(arguments.residuals, writing.SUFFIXES, arguments.file)
    if arguments.residuals and not any(map(_may_have_residuals, plan)):
        raise InputError("--residuals needs a cross-fitted method, such as dml-lasso")

    data, row_numbers = inputs.load(arguments, imputations=arguments.imputations)
    for method, options in plan.items():
        if _takes(method, "repeats"):
            options.setdefault("repeats", default_repeats(data))
    fits, refusals = _fit_all(data, plan, arguments.seed, arguments.threads or cpu_count())

    results = []
    for method, options in plan.items():
        about = {"method": method, "seed": arguments.seed}
        about["options"] = plugins.method(method, options).options
        if method in refusals:
            results.append(records.of_refusal(refusals[method], data, about))
        else:
            scores = (fits[method], *fits[method].others)
            results += [records.of_fit(fit, data, about) for fit in scores]
    if fits:
        print(
            json.dumps(results, indent=2, default=str)
            if arguments.json
            else readout.text(data, results)
        )
    for method, refusal in refusals.items():
        print(f"dmlsweep: {method}: {refusal}", file=sys.stderr)
    if fits and arguments.residuals:
        writing.write_columns(_residual_columns(data, fits, row_numbers), arguments.residuals)
    if fits and arguments.plot:
        forest_plot.draw(results, arguments.plot)
    return 1 if refusals else 0


def default_repeats(data: Data) -> int:
    """The split matters less the more rows there are. Each imputation has a split of its own."""
    if data.imputations:
        return 1
    values = data.n * max(data.p, 10)
    return 10 if values <= 50_000 else 4 if values <= 1_000_000 else 2


def _takes(method: str, key: str) -> bool:
    return method in estimators.METHODS and key in estimators.METHODS[method].options.model_fields


def _may_have_residuals(method: str) -> bool:
    return plugins.is_reference(method) or _takes(method, "folds")


def _plan(methods: Sequence[str], settings: Mapping[str, Any], repeats: int | None) -> Plan:
    """Give each setting to the built-in methods that have it, or else to the plug-ins."""
    plan: Plan = {method: {} for method in methods}
    for key, value in settings.items():
        if key in ("seed", "threads", "method"):
            raise InputError(f"give {key} as --{key}, not with --set")
        takers = [method for method in plan if _takes(method, key)]
        takers = takers or list(filter(plugins.is_reference, plan))
        # Asking a method that draws no split to repeat it is harmless.
        for method in takers or (() if key == "repeats" else plan):
            plan[method][key] = value
    for method, options in plan.items():
        if repeats and _takes(method, "repeats"):
            options["repeats"] = repeats
        plugins.check("method", method, options)
        plugins.method(method, options)
    return plan


def _fit_all(
    data: Data, plan: Plan, seed: int, threads: int
) -> tuple[dict[str, Estimate], dict[str, InputError]]:
    """One method's refusal does not cost the others their results."""
    fits, refusals = {}, {}
    for method, options in plan.items():
        steps = max(plugins.method(method, options).splits, 1) * max(data.imputations, 1)
        learners = [each for value in options.values() for each in np.ravel(value).tolist()]
        try:
            with _progress(method, steps), inputs.plain_plugin_errors(method, *learners):
                fits[method] = api.estimate(data, method, seed=seed, threads=threads, **options)
        except InputError as refusal:
            refusals[method] = refusal
    return fits, refusals


@contextmanager
def _progress(label: str, steps: int) -> Iterator[None]:
    """A bar on standard error, if that is a terminal."""
    lock = Lock()

    def advance() -> None:
        with lock:
            bar.update()

    bar = tqdm(total=steps, desc=label, unit="split", leave=False, disable=None)
    with bar, parallel.on_step(advance):
        yield


def _residual_columns(
    data: Data, fits: Mapping[str, Estimate], row_numbers: pd.Index
) -> dict[str, np.ndarray]:
    """Means over splits, with a line for every row of the file, empty where it was not used."""
    first = row_numbers[0]
    columns = {"row": np.arange(first, row_numbers[-1] + 1)}
    used = row_numbers[records.source(data).rows] - first
    for method, fit in fits.items():
        for nuisance, residuals in fit.residuals.items():
            values = columns[f"{nuisance}_residual_{method}"] = np.full(len(columns["row"]), np.nan)
            values[used] = np.atleast_2d(residuals).mean(axis=0)
    return columns
