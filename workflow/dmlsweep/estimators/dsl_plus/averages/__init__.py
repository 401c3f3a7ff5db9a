"""The average effects of dsl-plus: `ate`, `att`, `sample-att`, and the two parts of `late`.

A stochastic search finds spline models of the propensity and of the outcome, and augmented
inverse-probability weighting (AIPW; Robins, Rotnitzky and Zhao, 1994) joins them. Row i of n has an
outcome yᵢ, an arm dᵢ and controls xᵢ. docs/acic2016.md has the accuracy and the limits.

Model
    The outcome's mean, or the log odds of an arm, is

        f(x) = Σₘ βₘ Bₘ(x),

    where each *term* Bₘ is a product of up to five *factors*. A factor is a step, a hinge or a
    linear function of one column, at a knot, much as in MARS (Friedman, 1991). The propensity is
    searched first, on the controls. The outcome's search has further columns: the arms' dummies, so
    that effects can vary; the propensity, as in Hahn, Murray and Carvalho (2020); the groups'
    dummies; and a linear index of the controls. Its errors are normal, with a variance σ² that may
    change with f.

Prior
    A term with K factors has the prior odds

        exp(g) · K! · Πₖ ½ P(columnₖ) P(shapeₖ, knotₖ | columnₖ),

    where g is a constant. Both probabilities rise with use by the other terms. A coefficient has a
    Student's t prior with 3 degrees of freedom, whose scale is learned. It is applied as a normal
    prior with a variance of each term's own, which is a ridge penalty λₘ.

Sampler
    A move adds a term, gives one a further factor, or redraws or drops a factor. It picks a parent
    term and one or two columns, and draws among all the parent's products with their factors, in
    proportion to prior odds × Bayes factor. The coefficients are integrated out. After each sweep
    of moves, σ², the penalties and the rows' weights are estimated again. The moves are not exactly
    reversible, so the draws are an ensemble, and only roughly a posterior. Three or four chains
    give S = 12 or 16 draws for the outcome, and one or two chains give the propensity e(x), as the
    mean of their draws' probabilities.

Estimate
    Draw s gives a ridge regression on all rows. Its regressors z(x, d) are the draw's terms, the
    controls, the propensity and the propensity's terms. With W the sample weights and Λₛ the
    penalties,

        βₛ = Aₛ⁻¹Z'Wy,    Aₛ = Z'WZ + Λₛ,    μ(x, d) = z(x, d)' meanₛ βₛ,

    where Aₛ⁻¹ is zero for the terms that the draw lacks. The effect of arm 1 against arm 0 is

        τ = Σᵢ πᵢ [μ(xᵢ, 1) − μ(xᵢ, 0)] + Σᵢ aᵢ [yᵢ − μ(xᵢ, dᵢ)].

    πᵢ is the row's share of the target population, and aᵢ is its inverse-probability weight, which
    is capped, and negative in arm 0. For the ATE without sample weights, πᵢ = 1/n and
    n·aᵢ = dᵢ/e(xᵢ) − (1 − dᵢ)/(1 − e(xᵢ)).

Standard error
    Given the terms, τ is a weighted sum of the outcomes, Σᵢ wᵢyᵢ, with

        w = a + WZ meanₛ Aₛ⁻¹δ,    δ = Σᵢ πᵢ [z(xᵢ, 1) − z(xᵢ, 0)] − Σᵢ aᵢ z(xᵢ, dᵢ).

    δ is the imbalance of the regressors that the weights a leave. The variance is

        Σᵢ ψᵢ² + varₛ(δ'βₛ),    ψᵢ = wᵢrᵢ + πᵢ [μ(xᵢ, 1) − μ(xᵢ, 0) − τ],

    where rᵢ is the residual with coefficients fitted on the other folds. `sample-att` omits the
    second part of ψᵢ. With clusters, ψ is summed within each before it is squared. The last term is
    the variance of τ between the draws. The terms are chosen on all rows, so this is not
    cross-fitting, and a confounder too faint for both searches leaves some bias.

Files, in the order in which to read them
    model.py               the steps from the data to propensities and outcome regressions
    screening.py           which controls are searched, where there are many
    grid.py                factors, terms, and the levels at which knots lie
    prior.py               a term's prior odds
    spline_regression.py   a chain's state: a ridge regression whose terms come and go
    candidates.py          the Bayes factors of all of a column's factors at once
    chain.py               the moves
    ensemble.py            how many chains run, for how long and on which rows
    outcome_regression.py  βₛ, μ, w and r

estimators/dml/aipw.py computes π, a, τ and the variance, as it does for every other method.

A change in rounding can tip one draw, after which the chain takes another path. So reordering the
arithmetic here can move an estimate by much more than rounding error.
"""
