"""Least squares of Y on D and some controls, with jackknife errors, on numpy alone."""

from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.span import Span
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.linear.final_stage import theta_effects
from dmlsweep.estimators.options import AVERAGES, CommonOptions
from dmlsweep.inference.variance import Effect, as_in_least_squares, with_errors


def simple_ols(data: Data, rng: np.random.Generator, options: CommonOptions) -> list[Estimate]:
    if data.absorb is None:
        return regress(data, data.x[:, :0], options)
    warning = "simple-ols adjusts for nothing, so not for the absorbed effects either"
    fits = simple_ols(replace(data, absorb=None), rng, options)
    return [replace(fit, warnings=(warning,)) for fit in fits]


def naive_ols(data: Data, rng: np.random.Generator, options: CommonOptions) -> list[Estimate]:
    return regress(data, data.x, options)


def oracle_ols(data: Data, rng: np.random.Generator, options: CommonOptions) -> list[Estimate]:
    return regress(data, true_terms(data, "outcome"), options)


def double_selection_oracle(
    data: Data, rng: np.random.Generator, options: CommonOptions
) -> list[Estimate]:
    both = np.hstack([true_terms(data, "outcome"), true_terms(data, "treatment")])
    return regress(data, both, options)


def true_terms(data: Data, equation: str) -> np.ndarray:
    """The true terms of the "outcome" or the "treatment" equation."""
    terms = getattr(data, f"{equation}_terms")
    if terms is None:
        raise InfeasibleError(
            f"an oracle needs the true terms of the {equation} equation, "
            f"and these data have no {equation}_terms"
        )
    return terms


def regress(data: Data, controls: np.ndarray, options: CommonOptions) -> list[Estimate]:
    """θ is the coefficient of D beside `controls`. The averages come from a fit in each arm."""
    effects: list[Effect] = []
    if "theta" in options.estimands:
        effects += theta_effects(data, Span.of(data).extended(controls))
    if averages := [name for name in options.estimands if name in (*AVERAGES, "late")]:
        from dmlsweep.estimators.linear.adjustment import adjusted_effects

        effects += adjusted_effects(replace(data, x=controls, names=None), averages)
    effects.sort(key=lambda effect: options.estimands.index(effect.key.estimand))
    return with_errors(effects, data.clusters, as_in_least_squares)
