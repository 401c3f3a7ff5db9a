"""Sums of products of steps, hinges and lines, drawn by a stochastic search."""
