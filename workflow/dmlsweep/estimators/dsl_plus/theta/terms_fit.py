"""What each of some terms adds to both equations, beside the others."""

from collections.abc import Sequence

import numpy as np

from dmlsweep.core.span import Span
from dmlsweep.estimators.dsl_plus.theta.cuts import Cutter
from dmlsweep.estimators.dsl_plus.theta.equations import (
    Equations,
    Term,
    chance,
    matrix,
    required_chi_square,
)

# Terms that leave a smaller share of a variance fit exactly, to single precision.
EXACT = 1e-9
# The least χ² by which a term stays: in both equations together, and as the outcome's own, which
# chance gives once in a hundred.
_TO_STAY, _OUTCOME_FLOOR = 4, 6.6


class TermsFit:
    """Least squares of both equations on some terms beside `base`."""

    def __init__(self, equations: Equations, base: Span, terms: Sequence[Term]) -> None:
        self.equations, self.base, self.terms = equations, base, list(terms)
        self.lines = base.residual(np.vstack([matrix(terms, base.n), equations.d, equations.y]))
        self.norms = np.maximum(np.linalg.norm(self.lines, axis=1), 1e-300)
        self.lines /= self.norms[:, None]
        self.gram = self.lines @ self.lines.T

    def _solved(self, kept: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The slopes, their scales, both sums of squares, and both residuals' coefficients."""
        inverse = np.linalg.inv(self.gram[np.ix_(kept, kept)] + 1e-12 * np.eye(len(kept)))
        slopes = self.gram[-2:, kept] @ inverse
        (vv, uv), (_, uu) = self.gram[-2:, -2:] - slopes @ self.gram[kept, -2:]
        vv = max(vv, 1e-15)
        given = np.array([[1, 0], [-uv / vv, 1]])
        squares = np.maximum([vv, uu - uv**2 / vv], 1e-15)
        return given @ slopes, np.diag(inverse), squares, given

    def shares(self, kept: list[int] | None = None) -> np.ndarray:
        """By what share each term's loss would raise either equation's sum of squares.

        The outcome's holds θ fixed.
        """
        slopes, scales, squares, _ = self._solved(self._all if kept is None else kept)
        return slopes**2 / np.outer(squares, scales)

    @property
    def _all(self) -> list[int]:
        return list(range(len(self.terms)))

    def treatment_left(self) -> float:
        """The share of its variance."""
        squares = self._solved(self._all)[2][0] * self.norms[-2] ** 2
        return squares / self.base.n / self.equations.d.var()

    def outcome_loss(self) -> float:
        """The outcome's deviance, plus what the choice of these terms would gain by chance."""
        return self.base.n * np.log(self._solved(self._all)[2][1]) + chance(self.terms)

    def rebuilds_treatment(self) -> bool:
        return self.treatment_left() <= EXACT

    def _freedom(self, kept: list[int]) -> int:
        return self.base.n - self.base.rank - len(kept)

    def without_idle(self) -> list[Term]:
        kept = self._all
        while kept:
            of_d, of_y = self.shares(kept)
            evidence = self._freedom(kept) * (of_d + of_y / (1 + of_d))
            if evidence.min() > _TO_STAY:
                break
            del kept[evidence.argmin()]
        return [self.terms[k] for k in kept]

    def of_the_outcome(self) -> list[Term]:
        """Those whose evidence in the outcome pays for what they take from the treatment."""
        kept = self._all
        if not kept:
            return []
        inflation = self.equations.inflation(self.lines[:-2], self._residuals()[1])
        while kept:
            of_d, of_y = self.shares(kept)
            evidence = self._freedom(kept) * of_y / (1 + of_d) / inflation[kept]
            margins = evidence - np.maximum(required_chi_square(1 + of_d), _OUTCOME_FLOOR)
            if margins.min() > 0:
                break
            del kept[margins.argmin()]
        return [self.terms[k] for k in kept]

    def _residuals(self) -> np.ndarray:
        slopes, _, _, given = self._solved(self._all)
        return given @ self.lines[-2:] - slopes @ self.lines[:-2]

    def with_knots_moved(self, cutter: Cutter, counted: slice) -> list[Term]:
        """To where they fit the `counted` equations best."""
        slopes, _, squares, _ = self._solved(self._all)
        scale = np.sqrt(squares)[:, None]
        residuals, slopes = self._residuals() / scale, slopes / scale / self.norms[:-2]
        return [
            cutter.moved(term, own[counted], residuals[counted], self.base.root_weights)
            for term, own in zip(self.terms, slopes.T, strict=True)
        ]
