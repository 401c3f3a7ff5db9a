"""The default estimator, dsl-plus.

A learner that is tuned to predict shrinks its fit, and what it misses of a confounder is bias.
dsl-plus instead searches all rows for the terms that confound, and adjusts for them by regression.
theta/ does so for θ, and averages/ for the ATE, the ATT and the LATE. Each supplies a model to the
cross-fitting routine in dml/. docs/dsl-plus.md and docs/acic2016.md describe them for users.
Both use dense/ for confounding that is spread over many columns.
"""
