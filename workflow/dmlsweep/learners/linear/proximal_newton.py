"""The steps of a linear or logistic lasso path, on one working set.

Each step minimises a quadratic. For the logistic loss that is a model of it, whose gradient is
worked out afresh once the fit has moved, and whose curvature only once it no longer serves.
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import summing_kernel, summing_part
from dmlsweep.learners.linear.active_set import ENTRY, RIDGE, Quadratic, minimise
from dmlsweep.learners.linear.working_set import WorkingSet, combine, fill_gram, sum_products

PENALISED, RELAXED = 0, 1

# The relaxed fit keeps this share of the penalty, which bounds it under separation or collinearity.
_RELAXATION = 0.02
_LARGEST_RELAXED_SUPPORT = 150

# Distances are in the model's own metric, whose square is about twice the change in mean loss.
# The model is trusted this far, as a share of the target's SD; it errs by a fraction of that.
_TRUSTED_DISTANCE = 1e-2
_LONGEST_STEP = 0.5
# The curvature is renewed when a correction is more than this share of the step before it.
_SLOWEST_CONVERGENCE = 0.35
# The curvature also covers some terms whose gradient is this near their penalty.
_LOOKAHEAD, _FEWEST_AHEAD = 0.5, 12
# Damps the step where fitted probabilities are extreme.
_LEAST_CURVATURE = 1e-4
_MOST_CORRECTIONS = 30


class PathProblem(NamedTuple):
    terms: WorkingSet
    target: np.ndarray
    # The rows' weights, which add up to one.
    shares: np.ndarray
    logistic: bool
    sd: float


class PathState(NamedTuple):
    model: Quadratic
    # Which terms the model's curvature covers.
    covered: np.ndarray
    # The residuals where the gradient was last worked out, and how far the fit has moved since.
    residual: np.ndarray
    drift: np.ndarray


def starting_fit(sample: PathProblem, beta: np.ndarray, like: PathState | None = None) -> PathState:
    """Linear fits have one curvature, so the relaxed one shares that of the fit it is `like`."""
    size, shares = len(beta), like is not None and not sample.logistic
    gram = like.model.gram if like and shares else np.empty((size, size))
    lower, order, none = np.empty((size, size)), np.empty(size, np.int64), np.zeros(1, np.int64)
    model = Quadratic(gram, np.empty(size), beta.copy(), lower, order, none)
    everything = np.ones(size, bool)
    fit = PathState(
        model, np.full(size, shares), np.empty(len(sample.target), np.float32), np.zeros(1)
    )
    evaluate(sample, fit, everything)
    if not sample.logistic:
        if not shares:
            _renew_curvature(sample, fit, everything)
        model.gradient[:] -= RIDGE * gram.diagonal() * beta
    return fit


@summing_kernel
def evaluate(sample: PathProblem, fit: PathState, wanted: np.ndarray) -> None:
    """Work out the residuals, and the gradient of the `wanted` terms."""
    residual, target, shares = fit.residual, sample.target, sample.shares
    combine(sample.terms, fit.model.beta, residual)
    if sample.logistic:
        for i in range(len(residual)):
            residual[i] = np.exp(-residual[i])
        for i in range(len(residual)):
            residual[i] = np.float32(1) / (np.float32(1) + residual[i])
    scores = np.empty_like(residual)
    for i in range(len(residual)):
        residual[i] = target[i] - residual[i]
        scores[i] = shares[i] * residual[i]
    sum_products(sample.terms, scores, wanted, fit.model.gradient)
    fit.drift[0] = 0


@summing_kernel
def _renew_curvature(sample: PathProblem, fit: PathState, wanted: np.ndarray) -> None:
    weights, gram = sample.shares.copy(), fit.model.gram
    for i in range(len(weights) if sample.logistic else 0):
        miss = abs(fit.residual[i])
        weights[i] *= max(miss * (1 - miss), _LEAST_CURVATURE)
    fill_gram(sample.terms, weights, wanted, gram)
    for j in range(len(gram)):
        gram[j, j] *= 1 + RIDGE
        fit.covered[j] = wanted[j]
    fit.model.size[0] = 0


@summing_part
def _worth_covering(sample: PathProblem, fit: PathState, penalties: np.ndarray) -> np.ndarray:
    """Sparse terms cost next to nothing. Of the dense, those in use and the next to enter."""
    beta, gradient, dense = fit.model.beta, fit.model.gradient, sample.terms.dense_terms
    wanted, nearness, in_use = np.ones(len(beta), np.bool_), np.zeros(len(beta)), 0
    for j in dense:
        wanted[j] = beta[j] != 0 or j == 0
        in_use += 1 if wanted[j] else 0
        nearness[j] = 0.0 if wanted[j] else abs(gradient[j]) / penalties[j]
    for _ in range(_FEWEST_AHEAD + in_use // 2):
        nearest = nearness.argmax()
        if nearness[nearest] < _LOOKAHEAD:
            break
        wanted[nearest], nearness[nearest] = True, 0.0
    return wanted


@summing_part
def _lacks_a_term(fit: PathState, penalties: np.ndarray) -> bool:
    for j, penalty in enumerate(penalties):
        if not fit.covered[j] and abs(fit.model.gradient[j]) >= ENTRY * penalty:
            return True
    return False


@summing_part
def _fit_logistic(
    sample: PathProblem, fit: PathState, penalties: np.ndarray, allowed: np.ndarray, stale: bool
) -> None:
    """Proximal Newton steps on the `allowed` terms."""
    beta, gradient, size = fit.model.beta, fit.model.gradient, len(penalties)
    offered, trusted, last = np.empty(size), _TRUSTED_DISTANCE * sample.sd, np.inf
    for _ in range(_MOST_CORRECTIONS):
        if stale:
            _renew_curvature(sample, fit, _worth_covering(sample, fit, penalties))
        for j in range(size):
            offered[j] = penalties[j] if fit.covered[j] else np.inf
        start, slope = beta.copy(), gradient.copy()
        minimise(fit.model, offered)
        expected = _gradient_lost(fit.model, start, slope)
        distance = np.sqrt(max(expected, 0.0))
        fit.drift[0] += distance
        converged, length = fit.drift[0] <= trusted, min(1.0, _LONGEST_STEP / distance)
        for _ in range(0 if converged else _MOST_CORRECTIONS):
            for j in range(size if length < 1 else 0):
                beta[j] = start[j] + length * (beta[j] - start[j])
            evaluate(sample, fit, allowed)
            expected *= length
            # With over twice the curvature that the model expected, the loss may have risen.
            if distance <= trusted or _gradient_lost(fit.model, start, slope) <= 2 * expected:
                break
            length = 0.5
        stale = _lacks_a_term(fit, penalties)
        if converged and not stale:
            return
        stale |= length < 1 or (not converged and distance > _SLOWEST_CONVERGENCE * last)
        last = distance


@summing_part
def _gradient_lost(model: Quadratic, start: np.ndarray, slope: np.ndarray) -> float:
    """Along the move from `start`, where the gradient was `slope`: its squared distance."""
    total = 0.0
    for j in range(len(start)):
        total += (model.beta[j] - start[j]) * (slope[j] - model.gradient[j])
    return total


@summing_part
def _refit_logistic(
    sample: PathProblem, fit: PathState, penalties: np.ndarray, chosen: np.ndarray
) -> None:
    """The terms that have left the support go at once, and those that joined need a gradient."""
    beta, changed = fit.model.beta, False
    for j in range(len(beta)):
        changed |= chosen[j] != (beta[j] != 0)
        beta[j] *= chosen[j]
    if changed:
        evaluate(sample, fit, chosen)
    _fit_logistic(sample, fit, penalties, chosen, _lacks_a_term(fit, penalties))


@summing_kernel
def follow(
    sample: PathProblem,
    penalised: PathState,
    relaxed: PathState,
    penalties: np.ndarray,
    steps: np.ndarray,
    largest_support: int,
    every_step: bool,
    coefficients: np.ndarray,
) -> int:
    """Fill in `coefficients` at `steps`, until the support passes its limit. Returns the last step.

    If they have room for relaxed fits, these are made at `every_step` or only at the last.
    """
    beta, size = penalised.model.beta, len(penalised.covered)
    own, chosen, everything = np.zeros(size), np.empty(size, np.bool_), np.ones(size, np.bool_)
    for step in steps:
        for j in range(size):
            own[j] = penalties[step] if j else 0.0
        if sample.logistic:
            _fit_logistic(sample, penalised, own, everything, not penalised.covered[0])
        else:
            minimise(penalised.model, own)
        support = 0
        for j in range(size):
            chosen[j] = beta[j] != 0 or j == 0
            support += chosen[j]
            own[j] = _RELAXATION * own[j] if chosen[j] else np.inf
            coefficients[-1, step, j] = coefficients[PENALISED, step, j] = beta[j]
        is_last = support > largest_support or step == steps[-1]
        is_small = support <= min(_LARGEST_RELAXED_SUPPORT, len(sample.target) // 3)
        if len(coefficients) > RELAXED and is_small and (every_step or is_last):
            if sample.logistic:
                _refit_logistic(sample, relaxed, own, chosen)
            else:
                minimise(relaxed.model, own)
            for j in range(size):
                coefficients[RELAXED, step, j] = relaxed.model.beta[j]
        if is_last:
            break
    return step
