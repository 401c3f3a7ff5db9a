"""Steps, alone or times another term, as a tree would split. Their knots can be moved later."""

from collections.abc import Sequence

import numpy as np

from dmlsweep.core.kernels import kernel
from dmlsweep.estimators.dsl_plus.theta.equations import Cut, Term

_FEWEST_ROWS_BEYOND = 5
# The side above a knot, the side below it, and their contrast.
OFFSETS = (0.0, 1.0, 0.5)


class Cutter:
    def __init__(self, columns: np.ndarray) -> None:
        self.columns, self._orders = columns, dict[int, np.ndarray]()

    def order(self, column: int) -> np.ndarray:
        if column not in self._orders:
            self._orders[column] = np.argsort(self.columns[column], kind="stable")
        return self._orders[column]

    def values(self, cuts: Sequence[Cut], uncut: np.ndarray | float = 1.0) -> np.ndarray:
        values = np.full(self.columns.shape[1], uncut, np.float32)
        for column, knot, offset in cuts:
            values *= (self.columns[column] > knot) - np.float32(offset)
        return values

    def split(self, parent: Term, cut: Cut, rivals: float) -> Term:
        cuts, uncut = (*parent.cuts, cut), parent.uncut if parent.cuts else parent.values
        columns = (*parent.columns, cut.column)
        return Term(self.values(cuts, uncut), columns, rivals, cuts=cuts, uncut=uncut)

    def best(
        self, parents: np.ndarray, column: int, residuals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each parent, the most that a cut explains of one or two residuals, and its knot."""
        return _best_cuts(parents, self.columns[column], self.order(column), residuals)

    def moved(
        self, term: Term, slopes: np.ndarray, residuals: np.ndarray, root: np.ndarray
    ) -> Term:
        """With each knot where it fits best, given the slopes. Updates `residuals` to match.

        A knot is first placed while other terms are missing. If it stayed a few rows off, those
        rows would keep the same error in both equations.
        """
        for place, cut in enumerate(term.cuts):
            before, after = term.cuts[:place], term.cuts[place + 1 :]
            order, column = self.order(cut.column), self.columns[cut.column]
            jump = self.values(before + after, term.uncut) * root
            without = slopes @ residuals + slopes @ slopes * jump * (column > cut.knot)
            losses = (jump * (2 * without - slopes @ slopes * jump))[order].cumsum()
            ordered = column[order]
            allowed = np.flatnonzero(ordered[1:] > ordered[:-1])
            inside = np.minimum(allowed + 1, len(order) - 1 - allowed) >= _FEWEST_ROWS_BEYOND
            best = allowed[inside][losses[allowed[inside]].argmin()]
            cuts = (*before, cut._replace(knot=ordered[best]), *after)
            values = self.values(cuts, term.uncut)
            residuals += np.outer(slopes, (term.values - values) * root)
            term = term._replace(values=values, cuts=cuts)
        return term


@kernel
def _best_cuts(
    parents: np.ndarray, column: np.ndarray, order: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    gains, knots = np.zeros(len(parents)), np.zeros(len(parents), np.float32)
    # With one residual, the second is zero.
    ordered, v, u = column[order], residuals[0][order], residuals[-1][order] * (len(residuals) - 1)
    for k in range(len(parents)):
        parent = parents[k][order]
        rows, length, all_v, all_u = 0, 0.0, 0.0, 0.0
        for i in range(len(parent)):
            rows += parent[i] != 0
            length += parent[i] * parent[i]
            all_v += parent[i] * v[i]
            all_u += parent[i] * u[i]
        below, part, with_v, with_u = 0, 0.0, 0.0, 0.0
        for i in range(len(parent) - 1):
            below += parent[i] != 0
            part += parent[i] * parent[i]
            with_v += parent[i] * v[i]
            with_u += parent[i] * u[i]
            if ordered[i + 1] > ordered[i] and min(below, rows - below) >= _FEWEST_ROWS_BEYOND:
                share = part / length
                explained = (with_v - share * all_v) ** 2 + (with_u - share * all_u) ** 2
                if share < 1 and explained > gains[k] * part * (1 - share):
                    gains[k], knots[k] = explained / (part * (1 - share)), ordered[i]
    return gains, knots
