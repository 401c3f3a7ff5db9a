"""From what a model computes to standard errors, intervals and tests.

Every model solves linear moment equations (moments.py), and returns each solution as an `Effect`:
an estimate with its influence values (effect.py). variance.py turns effects into drafts
(draft.py), with the help of jackknife.py. Drafts from several sample splits or imputations are
pooled (pooling.py). They then get their joint tests and sets (equality.py, weak_instruments.py),
and are finished as the `Estimate` that users see. sensitivity.py has the robustness value.
"""
