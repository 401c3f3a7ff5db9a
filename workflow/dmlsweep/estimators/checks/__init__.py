"""Whether a method can honour these data, and whether they identify the effect.

Before a fit, features.py refuses what a method or an estimand does not support, and
identification.py refuses data that leave nothing to estimate, with the help of exact_fits.py and
step_functions.py. redundant_instruments.py drops collinear instruments. During a fit, overlap.py
judges an average's propensities. After it, caveats.py adds the warnings that the data call for.
"""
