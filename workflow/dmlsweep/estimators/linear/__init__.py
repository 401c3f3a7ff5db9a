"""Estimators that are linear in the outcome, given their controls.

ols.py and selection.py are the methods, and differ in how they choose the controls. θ then comes
from coefficients.py, and the averages from adjustment.py. final_stage.py and two_stage.py solve for
θ from residuals, without and with instruments, and serve the cross-fitted methods too.
"""
