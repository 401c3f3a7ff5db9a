"""Least squares, lasso selection and regression adjustment."""
