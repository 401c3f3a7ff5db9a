"""Plug-ins written in R, which run in an R process that needs no package beyond base R.

source.py reads a plug-in without running it. process.py starts R and sends it requests, which
session.R serves. values.py is the binary format between the two, and objects.py converts `Data`
and `Estimate` to and from R's lists.
"""
