"""The terms that one round of the search for confounding terms may choose from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmlsweep.learners.controls import Controls
from dmlsweep.learners.screening import shape_signals, signals, strongest
from dmlsweep.learners.terms import best_pairs, curves, many_valued

_LINEAR_COLUMNS = 100
_CURVED_COLUMNS = (12, 32)
_KNOTS = np.array([0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92])
_FEWEST_ROWS_BEYOND_A_STEP = 5
_PRODUCTS, _PRODUCTS_OF_KNOWN, _FACTORS_FROM_TERMS = 48, 16, 30
# About how many independent chances one column has in each family: its four curves, its hinges
# and its possible steps. A term that is not linear counts as this many more.
_CURVE_CHANCES, _HINGE_CHANCES, _STEP_CHANCES, _NONLINEAR_CHANCES = 4, 6, 30, 3


class Term(NamedTuple):
    values: np.ndarray
    columns: tuple[int, ...]
    # Whether it is a nonlinear function of one column, or of a fit.
    curved: bool = False
    # Among how many rivals it was found, and so how easily noise could have put it forward.
    rivals: float = 1


def _scaled(lines: np.ndarray) -> np.ndarray:
    centred = lines - lines.mean(axis=-1, keepdims=True)
    return centred / np.maximum(centred.std(axis=-1, keepdims=True), 1e-9)


def _best_step(column: np.ndarray, residuals: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The indicator of a threshold that explains the most beyond `basis`."""
    n, order = len(column), np.argsort(column, kind="stable")
    ordered, below = column[order], np.arange(1, n)
    explained = np.square(residuals[:, order].cumsum(axis=1)[:, :-1]).sum(axis=0)
    length = below * (n - below) / n - np.square(basis[order].cumsum(axis=0)[:-1]).sum(axis=1)
    allowed = (ordered[1:] > ordered[:-1]) & (
        np.minimum(below, n - below) >= _FEWEST_ROWS_BEYOND_A_STEP
    )
    cut = ordered[(allowed * explained / np.maximum(length, 0.5)).argmax()]
    return (column > cut).astype(np.float32)


def _bends(values: np.ndarray, columns: tuple[int, ...], rivals: float) -> list[Term]:
    """Smooth curves, and hinges at fixed quantiles."""
    knots = np.sort(values)[(_KNOTS * len(values)).astype(int)]
    hinges = np.maximum(values - knots[:, None], 0)
    return [
        *(Term(line, columns, True, _CURVE_CHANCES * rivals) for line in curves(values[None])),
        *(Term(line, columns, True, _HINGE_CHANCES * rivals) for line in hinges),
    ]


def candidates(
    controls: Controls,
    model: Sequence[Term],
    residuals: np.ndarray,
    basis: np.ndarray,
    fits: np.ndarray,
) -> list[Term]:
    """Screened columns, their curves, hinges and steps, and products of any two.

    Terms made of what `model` already holds have few rivals, so they need less evidence.
    The `fits` so far get curves too, which finds a link function around a sum of many columns.
    """
    p, rows = controls.p, np.arange(controls.n)
    used = {column for term in model for column in term.columns}
    bent = {column for term in model if term.curved for column in term.columns}
    shapes = np.array([shape_signals(controls.columns, line) for line in residuals])
    signal = np.maximum(signals(controls, [rows, rows], list(residuals)), 0.7 * shapes).sum(axis=0)
    signal[list(used)] += 1
    top = strongest(signal, _LINEAR_COLUMNS)
    found = [Term(controls.columns[j], (j,), rivals=p) for j in top]
    factors = found + [term for term in model if term.curved][:_FACTORS_FROM_TERMS]

    for j in top[many_valued(controls.columns[top])][: np.clip(len(used) + 8, *_CURVED_COLUMNS)]:
        column = controls.columns[j]
        rivals = _NONLINEAR_CHANCES * (
            len(bent) / 2 if j in bent else len(used) if j in used else p
        )
        found += _bends(column, (j,), rivals)
        found.append(Term(_best_step(column, residuals, basis), (j,), True, _STEP_CHANCES * rivals))
        if j in used:
            factors.append(found[-1])
    for fit in _scaled(fits).astype(np.float32):
        rivals = _NONLINEAR_CHANCES * _CURVE_CHANCES * len(fits)
        found += [Term(line, (), True, rivals) for line in curves(fit[None])]

    scaled = _scaled(np.array([factor.values for factor in factors]))
    known = np.flatnonzero([used.issuperset(factor.columns) for factor in factors])
    pairs = dict.fromkeys(zip(*best_pairs(scaled, residuals, _PRODUCTS), strict=True))
    among_known = best_pairs(scaled[known], residuals, _PRODUCTS_OF_KNOWN)
    pairs |= dict.fromkeys(zip(*(known[side] for side in among_known), strict=True))
    for a, b in pairs:
        first, second = (len(known) if side in known else p for side in (a, b))
        rivals = _NONLINEAR_CHANCES * first * second / (2 if first == second else 1)
        found.append(
            Term(scaled[a] * scaled[b], factors[a].columns + factors[b].columns, False, rivals)
        )
    return found
