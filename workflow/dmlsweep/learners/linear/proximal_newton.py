"""One linear or logistic lasso fit on a working set, by proximal Newton steps.

For k terms zᵢ in each of n rows, and row weights wᵢ that add up to one, the objective is

    Σᵢ wᵢ ℓ(yᵢ, zᵢ'β) + Σⱼ λⱼ|βⱼ|,

    linear:    ℓ(y, η) = ½(y − η)²         with the fitted mean μ = η,
    logistic:  ℓ(y, η) = ln(1 + e^η) − yη  with the fitted mean μ = 1 / (1 + e^−η).

A proximal Newton step (Lee, Sun and Saunders, 2014) replaces the loss by a quadratic model with

    score    s = Σᵢ wᵢ(yᵢ − μᵢ)zᵢ,
    Hessian  G = Σᵢ wᵢvᵢzᵢzᵢ',  where vᵢ is 1 (linear) or μᵢ(1 − μᵢ) (logistic),

and minimises that with the penalty, which `active_set.py` does. The linear loss is its own model,
so one step solves it. The logistic loss takes several, in which s costs nk operations and G costs
nk². So s is recomputed only once the fit has moved, and G only once convergence slows, and only for
the terms that are nonzero or likely to enter.

The length of a step δ is √(δ'Gδ), whose square is about twice the change in the mean loss.
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import summing_kernel, summing_part
from dmlsweep.learners.linear.active_set import (
    ENTRY_FACTOR,
    RIDGE,
    QuadraticModel,
    minimise,
    new_model,
)
from dmlsweep.learners.linear.working_set import (
    WorkingSet,
    fill_gram,
    fill_inner_products,
    fill_linear_predictor,
)

# The model is trusted this far from where its score was computed, as a share of the target's SD.
# It errs by a fraction of that.
_TRUST_RADIUS = 1e-2
# A longer step is cut to this length, as the Hessian changes too much on the way.
_LONGEST_STEP = 0.5
# The Hessian is recomputed when a step is more than this share of the one before it.
_SLOWEST_CONVERGENCE = 0.35
# The Hessian also covers some zero terms whose |score| is at least this share of their penalty.
_NEAR_ENTRY = 0.5
# It covers at most this many of those, and one more for every two terms in use.
_SPARE_TERMS = 12
# A floor for μ(1 − μ), which damps the step where fitted probabilities are extreme.
_LEAST_VARIANCE = 1e-4
# A guard for the Newton steps, and for the halvings of each. A few of either are usual.
_MOST_ITERATIONS = 30


class LassoData(NamedTuple):
    terms: WorkingSet
    # Both are (n,), in float32. The weights add up to one.
    target: np.ndarray
    weights: np.ndarray
    logistic: bool
    target_sd: float


class NewtonState(NamedTuple):
    """A fit in progress, which kernels change in place."""

    model: QuadraticModel
    # (k,): the terms that the model's Hessian covers.
    in_hessian: np.ndarray
    # (n,): y − μ, at the point where the score was last computed from the data.
    residual: np.ndarray
    # (1,): the total length of the steps since then.
    drift: np.ndarray


def initial_state(
    data: LassoData, beta: np.ndarray, hessian: np.ndarray | None = None
) -> NewtonState:
    """Start at `beta` (k,). The linear loss has one Hessian, which another fit may hand over."""
    k = len(beta)
    model = new_model(np.empty((k, k)) if hessian is None else hessian, beta)
    state = NewtonState(
        model,
        in_hessian=np.full(k, hessian is not None),
        residual=np.empty(len(data.target), np.float32),
        drift=np.zeros(1),
    )
    all_terms = np.ones(k, bool)
    compute_score(data, state, all_terms)
    if not data.logistic:
        if hessian is None:
            _compute_hessian(data, state, all_terms)
        # The score is never recomputed, so it must belong to the same ridge as the Hessian.
        model.score[:] -= RIDGE * model.gram.diagonal() * beta
    return state


@summing_kernel
def compute_score(data: LassoData, state: NewtonState, wanted: np.ndarray) -> None:
    """Compute the residuals at the current β, and from them the score of the `wanted` terms."""
    target = data.target
    weights = data.weights
    residual = state.residual
    n = len(residual)
    # Holds η and then μ, and at last the weighted residuals.
    values = np.empty_like(residual)
    fill_linear_predictor(data.terms, state.model.beta, values)
    if data.logistic:
        # The division has a loop of its own, so that it can use vector instructions.
        for i in range(n):
            values[i] = np.exp(-values[i])
        for i in range(n):
            values[i] = np.float32(1) / (np.float32(1) + values[i])
    for i in range(n):
        residual[i] = target[i] - values[i]
        values[i] = weights[i] * residual[i]
    fill_inner_products(data.terms, values, wanted, state.model.score)
    state.drift[0] = 0


@summing_kernel
def _compute_hessian(data: LassoData, state: NewtonState, wanted: np.ndarray) -> None:
    """Compute G for the `wanted` terms, at the residuals that `compute_score` left."""
    weights = data.weights.copy()
    if data.logistic:
        for i in range(len(weights)):
            # As y is 0 or 1, |y − μ| is μ or 1 − μ.
            error = abs(state.residual[i])
            weights[i] *= max(error * (1 - error), _LEAST_VARIANCE)
    gram = state.model.gram
    fill_gram(data.terms, weights, wanted, gram)
    for j in range(len(gram)):
        gram[j, j] *= 1 + RIDGE
        state.in_hessian[j] = wanted[j]
    state.model.active_count[0] = 0


@summing_part
def restrict_to_support(
    data: LassoData, state: NewtonState, penalties: np.ndarray, support: np.ndarray
) -> None:
    """Prepare a logistic fit for `fit_lasso` on other terms than before: the mask `support`.

    Terms that have left go at once, and those that have joined need a score and a Hessian.
    """
    beta = state.model.beta
    support_changed = False
    for j in range(len(beta)):
        if support[j] != (beta[j] != 0):
            support_changed = True
        if not support[j]:
            beta[j] = 0
    if support_changed:
        compute_score(data, state, support)
    if _hessian_lacks_a_violator(state, penalties):
        # Discard the Hessian, so that `fit_lasso` starts by computing one.
        state.in_hessian[:] = False


@summing_part
def fit_lasso(
    data: LassoData, state: NewtonState, penalties: np.ndarray, allowed: np.ndarray
) -> None:
    """Move to the minimum under `penalties` (k,), which are infinite outside the mask `allowed`.

    A logistic fit has converged once the model's minimum lies within the trust radius.
    """
    model = state.model
    if not data.logistic:
        minimise(model, penalties)
        return
    # Every Hessian covers the constant, so this asks whether there is none.
    needs_hessian = not state.in_hessian[0]
    radius = _TRUST_RADIUS * data.target_sd
    model_penalties = np.empty(len(penalties))
    last_length = np.inf
    for _ in range(_MOST_ITERATIONS):
        if needs_hessian:
            _compute_hessian(data, state, _terms_for_hessian(data, state, penalties))
        for j in range(len(penalties)):
            model_penalties[j] = penalties[j] if state.in_hessian[j] else np.inf
        start = model.beta.copy()
        start_score = model.score.copy()
        minimise(model, model_penalties)
        squared_length = _curvature_along_step(model, start, start_score)
        length = np.sqrt(max(squared_length, 0.0))
        state.drift[0] += length

        if state.drift[0] <= radius:
            if not _hessian_lacks_a_violator(state, penalties):
                return
            needs_hessian = True
        else:
            was_shortened = _line_search(data, state, allowed, start, start_score, squared_length)
            is_slow = length > _SLOWEST_CONVERGENCE * last_length
            needs_hessian = was_shortened or is_slow or _hessian_lacks_a_violator(state, penalties)
        last_length = length


@summing_part
def _line_search(
    data: LassoData,
    state: NewtonState,
    allowed: np.ndarray,
    start: np.ndarray,
    start_score: np.ndarray,
    squared_length: float,
) -> bool:
    """Shorten the step from `start` until it is safe, and return whether that was needed.

    With over twice the curvature that the model expected along the step, the loss may have risen.
    That test needs only the score, which is left up to date, and never the loss itself.
    """
    beta = state.model.beta
    length = np.sqrt(max(squared_length, 0.0))
    is_trusted = length <= _TRUST_RADIUS * data.target_sd
    expected = squared_length
    factor = min(1.0, _LONGEST_STEP / length)
    for _ in range(_MOST_ITERATIONS):
        if factor < 1:
            for j in range(len(beta)):
                beta[j] = start[j] + factor * (beta[j] - start[j])
        compute_score(data, state, allowed)
        expected *= factor
        if is_trusted or _curvature_along_step(state.model, start, start_score) <= 2 * expected:
            break
        factor = 0.5
    return factor < 1


@summing_part
def _curvature_along_step(
    model: QuadraticModel, start: np.ndarray, start_score: np.ndarray
) -> float:
    """δ'(s₀ − s), for the step δ from `start`, where the score was s₀.

    While s is the model's score this is δ'Gδ. Once s is recomputed it is the loss's curvature.
    """
    total = 0.0
    for j in range(len(start)):
        total += (model.beta[j] - start[j]) * (start_score[j] - model.score[j])
    return total


@summing_part
def _terms_for_hessian(data: LassoData, state: NewtonState, penalties: np.ndarray) -> np.ndarray:
    """A mask (k,) of the dense terms in use or likeliest to enter, and of all the sparse ones."""
    beta = state.model.beta
    wanted = np.ones(len(beta), np.bool_)
    kkt_ratio = np.zeros(len(beta))
    in_use = 0
    for j in data.terms.dense_terms:
        if j == 0 or beta[j] != 0:
            in_use += 1
        else:
            wanted[j] = False
            kkt_ratio[j] = abs(state.model.score[j]) / penalties[j]
    for _ in range(_SPARE_TERMS + in_use // 2):
        nearest = kkt_ratio.argmax()
        if kkt_ratio[nearest] < _NEAR_ENTRY:
            break
        wanted[nearest] = True
        kkt_ratio[nearest] = 0.0
    return wanted


@summing_part
def _hessian_lacks_a_violator(state: NewtonState, penalties: np.ndarray) -> bool:
    """Whether a term should enter the fit, but cannot because the Hessian does not cover it."""
    for j, penalty in enumerate(penalties):
        if not state.in_hessian[j] and abs(state.model.score[j]) >= ENTRY_FACTOR * penalty:
            return True
    return False
