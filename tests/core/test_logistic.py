"""Ridge logistic regression, against scikit-learn and its own first-order condition."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from dmlsweep.core.logistic import expit, ridge_logistic

PENALTY = 2.0
RNG = np.random.default_rng(0)
X = RNG.standard_normal((200, 3))
Y = RNG.random(200) < expit(X @ [2, -1, 0])


def solve(response, weights):
    gram = X.T * weights @ X + PENALTY * np.eye(3)
    coefficients = np.linalg.solve(gram, X.T @ (weights * response))
    return coefficients, X @ coefficients


def unfloored(variances):
    return variances


def has_converged(change, weights):
    return np.abs(change).max() < 1e-10


@pytest.mark.parametrize("floor", [unfloored, lambda v: np.maximum(v, 0.1), lambda v: v + 0.05])
def test_it_matches_scikit_learn_whatever_the_floor(floor):
    expected = LogisticRegression(C=1 / PENALTY, fit_intercept=False, tol=1e-10).fit(X, Y).coef_[0]
    assert ridge_logistic(Y, solve, floor, has_converged, 200) == pytest.approx(expected, abs=1e-6)


def test_the_offset_is_not_penalised():
    coefficients = ridge_logistic(Y, solve, unfloored, has_converged, 50, offset=-1.5)
    assert (Y - expit(X @ coefficients - 1.5)) @ X == pytest.approx(PENALTY * coefficients)


@pytest.mark.parametrize(("converged", "most_steps"), [(True, 50), (False, 1)])
def test_either_the_rule_or_the_limit_stops_it(converged, most_steps):
    first_step, _ = solve(4 * (Y - 0.5), np.full(200, 0.25))
    coefficients = ridge_logistic(Y, solve, unfloored, lambda *_: converged, most_steps)
    assert coefficients == pytest.approx(first_step)
