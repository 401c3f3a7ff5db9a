"""`dmlsweep estimate`: read a table, fit each method to it, and print or write the results."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from joblib import cpu_count

from dmlsweep import plugins
from dmlsweep.cli import inputs, method_options, plot, readout, records, writing
from dmlsweep.cli.fitting import Fitter, MethodResult
from dmlsweep.core.data import Data
from dmlsweep.core.estimands import ESTIMANDS, THETA
from dmlsweep.core.levels import is_two_valued
from dmlsweep.core.parallel import using_threads
from dmlsweep.errors import InputError, unknown
from dmlsweep.estimators.registry import DEFAULT_METHOD


def run(arguments: Namespace) -> int:
    names, settings = arguments.method or [DEFAULT_METHOD], inputs.parse_settings(arguments.set)
    estimands = _estimands(arguments.estimand or [], settings, names)
    plan = method_options.distribute(names, settings)
    inputs.check_output(arguments.plot, plot.SUFFIXES, arguments.file)
    inputs.check_output(arguments.residuals, writing.SUFFIXES, arguments.file)
    if arguments.residuals and not any(map(method_options.may_have_residuals, plan)):
        raise InputError("--residuals needs a cross-fitted method, such as dml-lasso")
    if arguments.residuals and estimands and THETA.name not in estimands:
        raise InputError("--residuals are those behind theta; add it to --estimand")

    data, row_numbers = inputs.load_table(arguments)
    fitter, results = Fitter(data, arguments.seed, arguments.level), []
    # A reader who named no estimand also gets the default method's ATE and ATT.
    adds_averages = not (estimands or arguments.json) and is_two_valued(data.d)
    with using_threads(arguments.threads or cpu_count()):
        for name, given in plan.items():
            options = method_options.with_repeats(name, given, arguments.repeats, data)
            if adds_averages and name == DEFAULT_METHOD:
                results.append(fitter.with_averages(name, options))
            else:
                results.append(fitter.result(name, options, estimands))

    fitted = any(result.estimates for result in results)
    if fitted and arguments.json:
        objects = records.of_results(results, data, arguments.seed, arguments.level)
        print(json.dumps(objects, indent=2, default=str, allow_nan=False))
    elif fitted:
        print(readout.text(data, results))
    for result in results:
        for reason in result.reasons:
            print(f"dmlsweep: {result.method}: {reason}", file=sys.stderr)
    if fitted and arguments.residuals:
        writing.write_columns(_residual_columns(data, results, row_numbers), arguments.residuals)
    if fitted and arguments.plot:
        plot.draw(data, results, arguments.plot)
    return 1 if any(result.refusals for result in results) else 0


def _estimands(given: list[str], settings: dict[str, Any], methods: Sequence[str]) -> list[str]:
    """From --estimand, or taken out of the `settings`. A plug-in may have estimands of its own."""
    if "estimand" in settings:
        if given:
            raise InputError("give the estimand with --estimand or with --set, not with both")
        given = np.ravel(settings.pop("estimand")).astype(str).tolist()
    names = [name.lower() if name.lower() in ESTIMANDS else name for name in given]
    for name in names:
        if name not in ESTIMANDS and not any(map(plugins.is_reference, methods)):
            raise unknown("estimand", name, ESTIMANDS)
    return list(dict.fromkeys(names))


def _residual_columns(
    data: Data, results: Sequence[MethodResult], row_numbers: pd.Index
) -> dict[str, np.ndarray]:
    """Means over splits, for every row of the file, and empty where the row was not used."""
    first = row_numbers[0]
    columns = {"row": np.arange(first, row_numbers[-1] + 1)}
    used = row_numbers[records.source(data).rows] - first
    for result in results:
        for fit in result.estimates:
            for nuisance, residuals in fit.residuals.items():
                arm = f"_{fit.arm}" if fit.arm and nuisance == "treatment" else ""
                if (name := f"{nuisance}_residual_{result.method}{arm}") not in columns:
                    columns[name] = np.full(len(columns["row"]), np.nan)
                    columns[name][used] = np.atleast_2d(residuals).mean(axis=0)
    return columns
