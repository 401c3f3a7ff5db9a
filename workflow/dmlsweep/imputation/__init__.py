"""Multiple imputation of missing controls, by chained equations that suit the analysis.

`chained_equations.complete` makes one completed table, by cycling through the incomplete controls.
incomplete_control.py redraws the missing values of one control. observed.py holds the variables
that are never missing: the instruments, D and Y. regressors.py chooses what each equation regresses
on, and posterior.py draws its coefficients. inference/pooling.py then pools the tables' estimates
by Rubin's rules.

Variables are held as columns: an array of k of them on n rows is (k, n).
"""
