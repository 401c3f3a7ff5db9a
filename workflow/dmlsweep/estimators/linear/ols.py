"""Least squares of Y on D and some controls, with jackknife errors, on numpy alone."""

from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.span import Span
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.linear.coefficients import treatment_coefficients
from dmlsweep.estimators.options import CommonOptions
from dmlsweep.inference.draft import Draft
from dmlsweep.inference.effect import Effect
from dmlsweep.inference.variance import customary_degrees_of_freedom, with_standard_errors


def simple_ols(data: Data, rng: np.random.Generator, options: CommonOptions) -> list[Draft]:
    if data.absorb is None:
        return regress(data, data.x[:, :0], options)
    warning = "simple-ols adjusts for nothing, so not for the absorbed effects either"
    drafts = simple_ols(replace(data, absorb=None), rng, options)
    return [replace(each, warnings=(warning,)) for each in drafts]


def naive_ols(data: Data, rng: np.random.Generator, options: CommonOptions) -> list[Draft]:
    """On all controls. If the data have instruments, this is two-stage least squares."""
    return regress(data, data.x, options)


def oracle_ols(data: Data, rng: np.random.Generator, options: CommonOptions) -> list[Draft]:
    return regress(data, true_terms(data, "outcome"), options)


def double_selection_oracle(
    data: Data, rng: np.random.Generator, options: CommonOptions
) -> list[Draft]:
    both = np.hstack([true_terms(data, "outcome"), true_terms(data, "treatment")])
    return regress(data, both, options)


def true_terms(data: Data, equation: str) -> np.ndarray:
    """(n, k): the true terms of the "outcome" or the "treatment" equation."""
    terms = getattr(data, f"{equation}_terms")
    if terms is None:
        raise InfeasibleError(
            f"an oracle needs the true terms of the {equation} equation, "
            f"and these data have no {equation}_terms"
        )
    return terms


def regress(data: Data, controls: np.ndarray, options: CommonOptions) -> list[Draft]:
    """Each estimand, controlling for `controls` (n, k) and for any absorbed effects."""
    effects: list[Effect] = []
    estimands = options.estimands
    averages = [each for each in estimands if not each.is_coefficient]
    if len(averages) < len(estimands):
        effects += treatment_coefficients(data, Span.of_fixed_effects(data).extended(controls))
    if averages:
        # Imported here, as it needs scipy and θ does not.
        from dmlsweep.estimators.linear.adjustment import adjusted_effects

        effects += adjusted_effects(replace(data, x=controls, names=None), averages)
        effects.sort(key=lambda effect: estimands.index(effect.key.record))
    return with_standard_errors(effects, data.clustering, customary_degrees_of_freedom)
