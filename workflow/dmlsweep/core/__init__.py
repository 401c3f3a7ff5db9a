"""What every other package builds on.

The concepts are `Data` (data.py), `Estimand` (estimands.py), `Key` (key.py), `Estimate`
(estimate.py) and `Clustering` (clustering.py). The other files are numerical and practical helpers.

Throughout the package n is the number of rows and p that of controls. A table is (n, p), as users
give it. Numerical code holds k columns as (k, n), so that each is contiguous in memory.
"""
