"""Confounding that is spread over many columns, each too weak to be found by itself.

A linear mixed model gives every control a random coefficient, beside a few large fixed ones:

    D = Fα + Xa + V,    Y = θD + Fγ + Xb + U.

F holds the columns that stand out, and perhaps some leading principal components. a and b are
normal and may be correlated, which is the confounding. Given D, the mean of Xb is then a multiple
of m̂, the best linear unbiased prediction of Xa. So θ is estimated by generalised least squares of Y
on D, F and m̂. What tells m̂ from D is that m̂ lies mostly along the controls' larger eigenvectors,
and V along all alike. Where the eigenvalues are all equal, nothing can.

spectrum.py finds the eigenvectors, variances.py fits one equation's variance along them, and
mixed_model.py fits both equations and weighs the evidence that any of this is needed.
"""
