"""From a pandas table's columns to the numbers of a Data.

`roles` says which column is the outcome, the treatment and so on, and `coder` converts a column as
its role requires. `steps` then builds the Data, with the rules for each part in `missing`,
`targets` (the outcome and the treatment), `controls` and `panels`. `tables.frame` drives them.
"""
