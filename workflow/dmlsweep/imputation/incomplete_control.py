"""One control that has missing values, and the equations by which they are drawn."""

import numpy as np

from dmlsweep.core.linear_algebra import correlations
from dmlsweep.imputation import products
from dmlsweep.imputation.observed import ObservedVariables, Variable, scaling, standardised
from dmlsweep.imputation.posterior import draw_linear, draw_logit

_CANDIDATES = 24
# A control with no more values than this is only ever given one of them.
_FEW_VALUES = 10
_ROWS_PER_TERM, _MAX_TERMS = 8, 120
_ROWS_PER_PRODUCT, _MAX_PRODUCTS = 20, 30
_ROWS_FOR_A_CURVE = 40
# A square is capped at this many SDs, so that no outlier decides a curve.
_FARTHEST = 5


def keys(values: np.ndarray) -> np.ndarray:
    """One number per row that tells the levels of a control apart."""
    return np.arange(1, len(values) + 1) @ values


class IncompleteControl:
    """`values` are the control's lines, as first filled in, and `z` all the controls' lines."""

    def __init__(
        self,
        span: slice,
        missing: np.ndarray,
        values: np.ndarray,
        z: np.ndarray,
        known: ObservedVariables,
    ) -> None:
        self.rows, self.values, self.known = np.flatnonzero(missing), values, known
        self.n = len(missing)
        self.plain, self.squared = _predictors(span, missing, z, known)
        first_seen = np.sort(np.unique(keys(values), return_index=True)[1])
        few = len(values) > 1 or len(first_seen) <= _FEW_VALUES
        self.levels = values[:, first_seen] if few else None
        # By the variable that an equation explains, and by None for the control's own.
        self.pairs: dict[Variable | None, products.Pairs] = {}
        # Nothing holds the effect of a level without any observed value, so it would drift.
        blind = [np.bincount(codes, ~missing)[codes] == 0 for codes in known.effects.factors]
        self.blind = np.any([0 * missing, *blind], axis=0)
        self.first_effects: np.ndarray | None = None

    def redraw(self, z: np.ndarray, choose: bool, rng: np.random.Generator) -> np.ndarray:
        """The control's lines with new values in its gaps. `choose` also renews the products."""
        known = self.known
        if choose:
            self.pairs.clear()
        unexplained = [each for each in known.variables if each not in known.explained]
        terms = _Terms(self.n)
        terms.add("modifier", known.modifiers)
        terms.add("control", z[self.plain])
        terms.add("curve", np.vstack([_square(z[self.squared]), known.unit_shares]))
        for each in unexplained:
            terms.add(each.role, each.lines)

        propose = self._from_line if self.levels is None else self._from_levels
        candidates, log_weights, own, own_at_candidates = propose(terms, rng)
        linear = 1 if self.levels is None else len(own)
        terms.add("own", own[:linear])
        terms.add("own curve", own[linear:])
        changes = own_at_candidates - own[:, self.rows, None]
        neighbours = known.effects.of_neighbours(own[:linear])
        for each in known.explained:
            log_weights += self._log_likelihood(each, terms, changes, neighbours, rng)
            terms.add(each.role, each.lines)

        picks = np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=1)
        self.values[:, self.rows] = candidates[:, np.arange(len(picks)), picks]
        return self.values

    def _from_line(self, terms: "_Terms", rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Candidates, their log weights, and the control's terms now and at each candidate."""
        centre, scale = scaling(self.values)
        (present,) = (self.values - centre) / scale
        design = self._design(None, terms, present[None])
        coefficients, effects, _ = self.known.effects.draw(design, present, rng)
        if self.first_effects is None:
            self.first_effects = effects
        fitted = coefficients @ design + np.where(self.blind, self.first_effects, effects)
        errors = rng.choice((present - fitted)[~self.blind], (len(self.rows), _CANDIDATES))
        # The present value stays a candidate, which makes this a valid Markov step.
        drawn = np.column_stack([present[self.rows], fitted[self.rows, None] + errors])
        knots = np.quantile(present, [0.25, 0.5, 0.75]) if self.n >= _ROWS_FOR_A_CURVE else None
        candidates = (centre + scale * drawn)[None]
        return candidates, np.zeros(drawn.shape), _curve(present, knots), _curve(drawn, knots)

    def _from_levels(self, terms: "_Terms", rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        assert self.levels is not None
        dummies = (keys(self.levels)[:, None] == keys(self.values)).astype(float)
        shares, count = dummies.mean(axis=1, keepdims=True), len(dummies)
        neighbours = self.known.effects.of_neighbours(dummies - shares)
        design = np.vstack([self._design(None, terms, dummies), neighbours])
        coefficients = draw_linear(design, dummies, max(self.n - len(design), 2), rng)[0]
        chances = np.clip(coefficients @ design[:, self.rows], 0.02 * shares + 1e-9, 1)
        # Of two levels, one dummy says all.
        kept, shape = slice(count == 2, None), (len(self.rows), count)
        candidates = np.broadcast_to(self.levels[:, None], (len(self.levels), *shape))
        at_candidates = (np.eye(count) - shares)[kept, None]
        return candidates, np.log(chances.T), (dummies - shares)[kept], at_candidates

    def _log_likelihood(
        self,
        variable: Variable,
        terms: "_Terms",
        changes: np.ndarray,
        neighbours: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Of each missing row's `variable`, if the control's terms changed by `changes`."""
        design, rows, codes = (
            self._design(variable, terms, variable.lines),
            self.rows,
            variable.codes,
        )

        def index(coefficients: np.ndarray) -> np.ndarray:
            slopes = terms.own_slopes(coefficients, self.pairs[variable], rows)
            now = coefficients @ design[:, rows]
            return now[:, None] + np.einsum("kr,krc->rc", slopes, changes)

        if codes is None:
            (target,) = variable.lines
            coefficients, effects, variance = self.known.effects.draw(design, target, rng)
            return -(((target - effects)[rows, None] - index(coefficients)) ** 2) / (2 * variance)
        design, indexes = np.vstack([design, neighbours]), [np.zeros(changes.shape[1:])]
        for level in range(1, codes.max() + 1):
            pair = (codes == 0) | (codes == level)
            indexes.append(index(draw_logit(design[:, pair], codes[pair] > 0, rng)))
        own = np.array(indexes)[codes[rows], np.arange(len(rows))]
        return own - np.logaddexp.reduce(indexes)

    def _design(
        self, variable: Variable | None, terms: "_Terms", targets: np.ndarray
    ) -> np.ndarray:
        lines, most = terms.lines, min(self.n // _ROWS_PER_PRODUCT, _MAX_PRODUCTS)
        if variable not in self.pairs:
            # The effect may vary with the control, the group and the weight, however faintly.
            partners = terms.places("own", "modifier") if variable else []
            forced = [(a, b) for a in terms.places("treatment") for b in partners]
            forced = forced if len(forced) <= self.n // _ROWS_PER_PRODUCT else []
            factors = terms.places("modifier", "control", "instrument", "treatment", "own")
            self.pairs[variable] = products.chosen(
                lines, np.array(factors, int), forced, targets, self.known.effects, most
            )
        return products.with_products(lines, self.pairs[variable])


class _Terms:
    """The lines that an equation may use, each with its kind."""

    def __init__(self, n: int) -> None:
        self.lines = np.empty((0, n))
        self._kinds: list[str] = []

    def add(self, kind: str, lines: np.ndarray) -> None:
        self.lines = np.vstack([self.lines, lines])
        self._kinds += [kind] * len(lines)

    def places(self, *kinds: str) -> list[int]:
        return [place for place, kind in enumerate(self._kinds) if kind in kinds]

    def own_slopes(
        self, coefficients: np.ndarray, pairs: products.Pairs, rows: np.ndarray
    ) -> np.ndarray:
        """Of each of the control's terms in each row, its products included."""
        own = self.places("own", "own curve")
        slopes = np.repeat(coefficients[own, None], len(rows), axis=1)
        for pair, coefficient in zip(pairs, coefficients[len(self.lines) :], strict=False):
            for place, partner in (pair, pair[::-1]):
                if place in own:
                    slopes[place - own[0]] += coefficient * self.lines[partner, rows]
        return slopes


def _predictors(
    span: slice, missing: np.ndarray, z: np.ndarray, known: ObservedVariables
) -> tuple[np.ndarray, np.ndarray]:
    """The controls, and the squares, that go most closely with this one or a known variable."""
    own = np.where(missing, np.nan, z[span])
    variables = np.vstack([each.lines for each in known.variables])
    # A control that acts only through its product with this one goes with these.
    crossed = [line * variables for line in own[: _FEW_VALUES * (len(own) <= _FEW_VALUES)]]
    targets = np.vstack([own, variables, *crossed]).T
    z = standardised(z)
    # Only what a square adds to its column counts, which for a dummy is nothing.
    squares = z**2 - 1 - z * np.mean(z**3, axis=1, keepdims=True)
    squares[squares.std(axis=1) < 1e-6] = 0
    strength = np.abs([correlations(lines.T, targets) for lines in (z, squares)]).max(axis=2)
    strength[:, span] = 0
    most = min(len(missing) // _ROWS_PER_TERM, _MAX_TERMS)
    strongest = np.argsort(-strength, axis=None)[:most]
    power, controls = np.divmod(strongest[strength.flat[strongest] > 0], len(z))
    return np.unique(controls), np.sort(controls[power == 1])


def _square(z: np.ndarray) -> np.ndarray:
    return np.minimum(z**2, _FARTHEST**2)


def _curve(z: np.ndarray, knots: np.ndarray | None) -> np.ndarray:
    bends = [] if knots is None else [_square(z), *(np.abs(z - knot) for knot in knots)]
    return np.array([z, *bends])
