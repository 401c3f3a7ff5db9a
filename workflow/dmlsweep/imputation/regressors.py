"""What the imputation's equations regress on: main effects, and products of two of them.

The other controls and their squares are screened by correlation, once for each incomplete control.
Products are chosen for each equation by forward selection.
"""

import numpy as np

from dmlsweep.core.forward_selection import forward_selection
from dmlsweep.core.linear_algebra import correlations
from dmlsweep.imputation.observed import ObservedVariables, RegressorKind, sign_standardised
from dmlsweep.imputation.posterior import SharedEffects, residuals

# The other controls and their squares must leave an equation most of its degrees of freedom,
_ROWS_PER_PREDICTOR = 8
# and keep it cheap, as every sweep fits it again.
_MOST_PREDICTORS = 120
# The same two limits, for products.
_ROWS_PER_PRODUCT = 20
_MOST_PRODUCTS = 30
# A control with more dummies than this is not screened for interactions, which would cost too much.
_MOST_INTERACTED_DUMMIES = 10
# Only this many products, those most correlated with the residual, enter the forward selection.
_SHORTLIST = 60
# Lenient, as a needless product costs a little noise, and a missing one leaves confounding.
_LEAST_T = 2.8
# A standardised square with a smaller SD is only rounding error.
_ROUNDING_SD = 1e-6
# The product of two dummies may be zero in every row.
_LEAST_SQUARED_LENGTH = 1e-9

# The indices of the two main effects of each product.
Pairs = list[tuple[int, int]]


def screened_predictors(
    columns: slice, missing: np.ndarray, controls: np.ndarray, observed: ObservedVariables
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the controls that enter the equations, and of those whose squares do too.

    `controls` are (p, n), and the incomplete one is at `columns`. The others and their squares are
    ranked by their largest correlation with it, with an observed variable, or with a product of
    both.
    """
    incomplete = np.where(missing, np.nan, controls[columns])
    variables = np.vstack([variable.columns for variable in observed.variables])
    targets = [incomplete, variables]
    if len(incomplete) <= _MOST_INTERACTED_DUMMIES:
        # A control that acts only through its product with the incomplete one correlates with
        # these.
        targets.extend(column * variables for column in incomplete)
    stacked = np.vstack(targets).T

    z = sign_standardised(controls)
    # Only a square's residual on its column counts, which for a dummy is zero.
    squares = z**2 - 1 - z * np.mean(z**3, axis=1, keepdims=True)
    squares[squares.std(axis=1) < _ROUNDING_SD] = 0
    # (2, p): of the controls, and of their squares.
    strength = np.abs([correlations(z.T, stacked), correlations(squares.T, stacked)]).max(axis=2)
    strength[:, columns] = 0
    most = min(len(missing) // _ROWS_PER_PREDICTOR, _MOST_PREDICTORS)
    strongest = np.argsort(-strength, axis=None)[:most]
    is_square, indices = np.divmod(strongest[strength.flat[strongest] > 0], len(z))
    return np.unique(indices), np.sort(indices[is_square == 1])


class MainEffects:
    """The columns (k, n) of an equation, other than its products and its constant."""

    def __init__(self, n: int) -> None:
        self.n = n
        self.columns = np.empty((0, n))
        self._kinds: list[RegressorKind] = []

    def add(self, kind: RegressorKind, columns: np.ndarray) -> None:
        self.columns = np.vstack([self.columns, columns])
        self._kinds.extend(kind for _ in columns)

    def design(self, pairs: Pairs) -> np.ndarray:
        """(k + pairs + 1, n): the main effects, these products of them, and last a constant."""
        return np.vstack([self.columns, *self._products(pairs), np.ones(self.n)])

    def effect_modifications(self) -> Pairs:
        """The treatment's products with the imputed control and the modifiers, unless too many.

        They enter without a test, as an effect that varies even faintly would bias its average.
        """
        pairs = []
        for treatment in self._indices(RegressorKind.TREATMENT):
            for partner in self._indices(RegressorKind.IMPUTED, RegressorKind.MODIFIER):
                pairs.append((treatment, partner))
        return pairs if len(pairs) <= self.n // _ROWS_PER_PRODUCT else []

    def select_products(self, targets: np.ndarray, forced: Pairs, effects: SharedEffects) -> Pairs:
        """The `forced` products, and those that forward selection adds for the targets (m, n)."""
        design = effects.within(self.design(forced))
        target_residuals = residuals(design, effects.within(targets))
        shortlist = self._shortlist(target_residuals)
        if not shortlist:
            return forced
        chosen, _ = forward_selection(
            residuals(design, effects.within(np.array(self._products(shortlist)))),
            target_residuals,
            most=min(self.n // _ROWS_PER_PRODUCT, _MOST_PRODUCTS),
            threshold=_LEAST_T**2,
            degrees_of_freedom=max(self.n - len(design), 1),
            partial_out=True,
        )
        return forced + [shortlist[index] for index in chosen]

    def imputed_slopes(
        self, coefficients: np.ndarray, pairs: Pairs, rows: np.ndarray
    ) -> np.ndarray:
        """(terms, rows): the derivative of the fit by each of the imputed control's terms.

        It is the term's coefficient, plus that of each of its products times the other factor.
        """
        imputed = self._indices(RegressorKind.IMPUTED, RegressorKind.IMPUTED_NONLINEAR)
        slopes = np.repeat(coefficients[imputed, None], len(rows), axis=1)
        for position, (first, second) in enumerate(pairs, start=len(self.columns)):
            for index, partner in ((first, second), (second, first)):
                if index in imputed:
                    change = coefficients[position] * self.columns[partner, rows]
                    slopes[imputed.index(index)] += change
        return slopes

    def _shortlist(self, target_residuals: np.ndarray) -> Pairs:
        """The products b with the largest (b'r)² / b'b, summed over the residuals r (m, n)."""
        eligible = self._indices(
            RegressorKind.MODIFIER,
            RegressorKind.CONTROL,
            RegressorKind.INSTRUMENT,
            RegressorKind.TREATMENT,
            RegressorKind.IMPUTED,
        )
        columns = self.columns[eligible]
        # Matrix products give both sums for all pairs, without forming any b.
        squared_lengths = np.square(columns) @ np.square(columns).T + _LEAST_SQUARED_LENGTH
        squared_products = sum(((columns * r) @ columns.T) ** 2 for r in target_residuals)
        gains = squared_products / squared_lengths
        first, second = np.triu_indices(len(eligible), 1)
        best = np.argsort(-gains[first, second])[:_SHORTLIST]
        return [(eligible[first[k]], eligible[second[k]]) for k in best]

    def _products(self, pairs: Pairs) -> list[np.ndarray]:
        return [self.columns[first] * self.columns[second] for first, second in pairs]

    def _indices(self, *kinds: RegressorKind) -> list[int]:
        return [index for index, kind in enumerate(self._kinds) if kind in kinds]
