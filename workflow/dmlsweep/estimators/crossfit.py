"""The one cross-fitting routine, of which most named estimators are presets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.parallel import parallel_map, step_done
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.fixed_effects import Columns, separate_fixed_effects
from dmlsweep.estimators.folds import Folds, draw_folds
from dmlsweep.estimators.nuisance import Nuisance, NuisanceFit, fit_nuisances
from dmlsweep.estimators.ols import control_basis, residual, treatment_residual, true_terms
from dmlsweep.estimators.options import CrossFitOptions, fewest_rows
from dmlsweep.estimators.scores import pool_splits, solve_score
from dmlsweep.estimators.search.terms import beyond, confounding_terms
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.stacking import non_negative_slopes
from dmlsweep.learners.target import Target

NUISANCES = ("outcome", "treatment")


@dataclass(frozen=True, eq=False)
class _Problem:
    """What all sample splits share."""

    data: Data
    nuisances: tuple[Nuisance, Nuisance]
    # A basis of what least squares removes: fixed effects, and the terms that `search` found.
    terms: np.ndarray | None
    # The θ that `search` took out of the outcome.
    first_estimate: float


@dataclass(frozen=True, eq=False)
class _SplitFit:
    """What one sample split gives: fits and residuals by nuisance, and a result for each score."""

    fits: dict[str, NuisanceFit]
    residuals: dict[str, np.ndarray]
    results: list[tuple[float, float]]


def cross_fit(data: Data, rng: np.random.Generator, options: CrossFitOptions) -> Estimate:
    columns = separate_fixed_effects(data)
    controls = Controls.standardised(columns.for_learners)
    return _over_splits(_problem(data, columns, controls, controls, options), rng, options)


def cross_fit_on_true_terms(
    data: Data, rng: np.random.Generator, options: CrossFitOptions
) -> Estimate:
    """E[Y|X] is θ·m + g, so the outcome's learner gets the terms of both equations."""
    of_treatment = true_terms(data, "treatment")
    distinct = {term.tobytes(): term for term in (*true_terms(data, "outcome").T, *of_treatment.T)}
    of_both = np.reshape(list(distinct.values()), (-1, data.n)).T
    controls = Controls.standardised(of_both), Controls.standardised(of_treatment)
    problem = _problem(data, Columns(of_both, of_both[:, :0]), *controls, options)
    return _over_splits(problem, rng, options)


def _fit_split(problem: _Problem, folds: Folds, options: CrossFitOptions) -> _SplitFit:
    data, terms = problem.data, problem.terms
    outcome, treatment = fits = fit_nuisances(problem.nuisances, folds, options)
    v = data.d - treatment.predictions
    u = data.y - outcome.predictions - problem.first_estimate * treatment.predictions
    if terms is not None and not options.search:
        u, v = residual(u, terms), residual(v, terms)
    residuals = dict(zip(NUISANCES, (u, v), strict=True))
    if terms is not None and options.search:
        stacks = [_stack_beyond(terms, *pair) for pair in zip(problem.nuisances, fits, strict=True)]
        terms = np.hstack([terms, beyond(np.array(stacks), terms)])
        u, v = residual(data.y, terms), residual(data.d, terms)
    results = [
        solve_score(data, u, v, folds.labels, score, options, terms) for score in options.score
    ]
    step_done()
    return _SplitFit(dict(zip(NUISANCES, fits, strict=True)), residuals, results)


def _stack_beyond(terms: np.ndarray, nuisance: Nuisance, fit: NuisanceFit) -> np.ndarray:
    """The learners' best combination for what the terms leave.

    Beside terms that were fitted on all rows, a negative slope would let an out-of-fold
    prediction reveal the row's own noise.
    """
    rest = residual(fit.by_learner, terms)
    return non_negative_slopes(rest, residual(nuisance.target.values, terms)) @ fit.by_learner


def _check_size(data: Data, treatment: Target, folds: int) -> None:
    if data.n < fewest_rows(folds):
        raise InfeasibleError(f"{folds} folds need {fewest_rows(folds)} rows, not {data.n}")
    if data.clusters is not None and (count := data.clusters.max() + 1) < max(folds, 6):
        raise InfeasibleError(f"{folds} folds need {max(folds, 6)} clusters, not {count}")
    rarer = int(min(treatment.values.sum(), data.n - treatment.values.sum()))
    if treatment.binary and rarer < folds:
        raise InfeasibleError(
            f"{folds} folds need {folds} rows at each treatment level, not {rarer}"
        )


def _problem(
    data: Data,
    columns: Columns,
    for_outcome: Controls,
    for_treatment: Controls,
    options: CrossFitOptions,
) -> _Problem:
    outcome, treatment = Target.standardised(data.y), Target.standardised(data.d)
    _check_size(data, treatment, options.folds)
    terms, first_estimate = None, 0.0
    if columns.fixed_effects.size:
        terms = control_basis(columns.fixed_effects)
    if options.search:
        terms = confounding_terms(data, for_outcome, columns)
        if not outcome.binary:
            # Without θ·D in it, the outcome is less noisy, and no result depends on the size of θ.
            v = treatment_residual(data, terms)
            first_estimate = v @ residual(data.y, terms) / (v @ v)
            outcome = Target.standardised(data.y - first_estimate * data.d)
    nuisances = (
        Nuisance(outcome, for_outcome, options.outcome_learners or options.learners),
        Nuisance(treatment, for_treatment, options.treatment_learners or options.learners),
    )
    return _Problem(data, nuisances, terms, first_estimate)


def _over_splits(problem: _Problem, rng: np.random.Generator, options: CrossFitOptions) -> Estimate:
    treatment, reuse = problem.nuisances[1].target, options.settings == "tuned"
    drawn = [
        draw_folds(rng, options.folds, treatment, problem.data.clusters, reuse)
        for _ in range(options.repeats)
    ]
    splits = parallel_map(lambda folds: _fit_split(problem, folds, options), drawn)
    details = _details(splits)
    by_score = []
    for index, score in enumerate(options.score):
        results = [split.results[index] for split in splits]
        estimate, se = pool_splits(results)
        estimates = tuple(result[0] for result in results)
        by_score.append(
            replace(details, estimate=estimate, se=se, score=score, split_estimates=estimates)
        )
    return replace(by_score[0], other_scores=tuple(by_score[1:]))


def _details(splits: Sequence[_SplitFit]) -> Estimate:
    """Everything that does not depend on the score."""
    details, failures = Estimate(np.nan, np.nan), []
    for nuisance in NUISANCES:
        fits = [split.fits[nuisance] for split in splits]
        names, weights = fits[0].names, np.vstack([fit.weights for fit in fits])
        best = np.bincount(weights.argmax(axis=1), minlength=len(names))
        details.weights[nuisance] = dict(zip(names, weights.mean(axis=0).tolist(), strict=True))
        details.best_counts[nuisance] = dict(zip(names, best.tolist(), strict=True))
        details.residuals[nuisance] = np.array([split.residuals[nuisance] for split in splits])
        failures += [failure for fit in fits for failure in fit.failures]
    return replace(details, learner_failures=tuple(dict.fromkeys(failures)))
