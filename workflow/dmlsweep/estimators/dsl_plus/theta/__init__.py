"""θ of dsl-plus: least squares on the terms that a search finds, and on the learners' predictions.

model.py is the estimator. search.py finds the terms, in three stages: linear columns
(linear_columns.py), nonlinear terms (stepwise.py) and smooth functions (smooth.py).
choice.py decides between the fit with the outcome's terms alone and the fit with the treatment's
too. The other files are parts of those stages.
"""
