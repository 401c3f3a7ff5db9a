"""The terms that one round of the search may choose from.

Terms made of what the model already holds have few rivals, so they need less evidence.
"""

from collections.abc import Iterator, Sequence
from math import comb

import numpy as np

from dmlsweep.estimators.dsl_plus.theta.cuts import OFFSETS, Cutter
from dmlsweep.estimators.dsl_plus.theta.equations import Cut, Term, matrix
from dmlsweep.estimators.dsl_plus.theta.screen import Screen
from dmlsweep.learners.basis import best_pairs, has_many_values, nonlinear_terms
from dmlsweep.learners.screening import strongest

# These bound the work of a round: how many columns are looked at for each kind of term, how many
# terms of the model may be factors, and how many of the best products and splits are put forward.
_IN_TRIPLES, _FEWEST_BENT, _MOST_BENT = 20, 12, 32
_FACTORS_FROM_TERMS, _PARENTS = 30, 36
_PRODUCTS, _PRODUCTS_OF_KNOWN, _TRIPLES, _SPLITS = 32, 16, 4, 12
_KNOTS = np.array([0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92])
# About how many independent chances one column has in each family: its curves, its hinges and its
# possible steps. A term that is not linear counts as this many more.
_CURVE_CHANCES, _HINGE_CHANCES, _STEP_CHANCES, _NONLINEAR_CHANCES = 4, 6, 30, 3


def scaled(lines: np.ndarray) -> np.ndarray:
    centred = lines - lines.mean(axis=-1, keepdims=True)
    return centred / np.maximum(centred.std(axis=-1, keepdims=True), 1e-9)


class Round:
    """`residuals` have an SD of one, and are scaled by `root`, the roots of the rows' weights."""

    def __init__(
        self,
        screen: Screen,
        cutter: Cutter,
        model: Sequence[Term],
        residuals: np.ndarray,
        root: np.ndarray,
    ) -> None:
        self.columns, self.p = screen.controls.columns, screen.controls.p
        self.cutter = cutter
        self.residuals, self.root = residuals, root.astype(np.float32)
        # Their plain products with a term's values are the weighted ones.
        self.weighted = residuals * root
        self.used = {j for term in model for j in term.columns}
        self.shaped = [term for term in model if not term.linear]
        self.bent = {j for term in self.shaped for j in term.columns}
        self.top = screen.strongest(self.weighted, sorted(self.used))
        self.plain = [Term(self.columns[j], (j,), self.p, linear=True) for j in self.top]
        count = np.clip(len(self.used) + 8, _FEWEST_BENT, _MOST_BENT)
        self.bendable = self.top[has_many_values(self.columns[self.top])][:count]

    def _choices(self, j: int) -> float:
        """Among how many columns this one stands out."""
        return (
            len(self.bent) / 2 if j in self.bent else len(self.used) if j in self.used else self.p
        )

    def bends(self) -> Iterator[Term]:
        for j in self.bendable:
            ordered = self.columns[j][self.cutter.order(j)]
            yield from _bends(self.columns[j], ordered, (j,), self._choices(j))

    def links(self, fits: np.ndarray) -> Iterator[Term]:
        """Curves of the fits so far, which find a link function around a sum of many columns."""
        for fit in scaled(fits).astype(np.float32):
            rivals = _NONLINEAR_CHANCES * _CURVE_CHANCES * len(fits)
            yield from (Term(line, (), rivals) for line in nonlinear_terms(fit[None]))

    def products(self) -> Iterator[Term]:
        """Of two columns or terms, so that a product can gain a further factor."""
        factors = self.plain + self.shaped[:_FACTORS_FROM_TERMS]
        lines = scaled(matrix(factors, len(self.root)))
        known = np.flatnonzero([self.used.issuperset(factor.columns) for factor in factors])
        pairs = dict.fromkeys(zip(*best_pairs(lines, self.weighted, _PRODUCTS), strict=True))
        among_known = best_pairs(lines[known], self.weighted, _PRODUCTS_OF_KNOWN)
        pairs |= dict.fromkeys(zip(*(known[side] for side in among_known), strict=True))
        for a, b in pairs:
            first, second = (len(known) if side in known else self.p for side in (a, b))
            rivals = _NONLINEAR_CHANCES * first * second / (2 if first == second else 1)
            yield Term(lines[a] * lines[b], factors[a].columns + factors[b].columns, rivals)

    def triples(self) -> Iterator[Term]:
        """Products of three columns, of which no two need matter alone."""
        top = self.top[:_IN_TRIPLES]
        lines, weighted = self.columns[top], self.weighted.astype(np.float32)
        squares, evidence = np.square(lines), np.zeros((len(top),) * 3)
        for a in range(len(top) - 2):
            rest, rest_squared = lines[a + 1 :], squares[a + 1 :]
            explained = sum(np.square((rest * (lines[a] * line)) @ rest.T) for line in weighted)
            lengths = (rest_squared * squares[a]) @ rest_squared.T
            evidence[a, a + 1 :, a + 1 :] = np.triu(explained / (lengths + 1), 1)
        for index in strongest(evidence.ravel(), _TRIPLES):
            if evidence.flat[index] > 0:
                places = list(np.unravel_index(index, evidence.shape))
                rivals = _NONLINEAR_CHANCES * comb(self.p, 3)
                yield Term(lines[places].prod(axis=0), tuple(top[places]), rivals)

    def steps(self) -> Iterator[Term]:
        """The best step in each column, and the best splits of what the model holds."""
        parents = self._parents()
        lines = matrix(parents, len(self.root)) * self.root
        columns = list(dict.fromkeys([*self.bendable, *sorted(self.bent)]))[:_MOST_BENT]
        if not columns:
            return
        found = [self.cutter.best(lines, j, self.residuals) for j in columns]
        gains, knots = (np.transpose(part) for part in zip(*found, strict=True))
        splits = [divmod(k, len(columns)) for k in strongest(gains[1:].ravel(), _SPLITS)]
        for a, b in [(0, b) for b in range(len(columns))] + [(a + 1, b) for a, b in splits]:
            rivals = _NONLINEAR_CHANCES * _STEP_CHANCES * self._choices(columns[b])
            for offset in (OFFSETS if a else OFFSETS[:1]) if gains[a, b] else ():
                cut = Cut(columns[b], knots[a, b], offset)
                yield self.cutter.split(parents[a], cut, rivals * (len(parents) if a else 1))

    def _parents(self) -> list[Term]:
        """A constant, each side of the model's steps and of their branches, and its columns."""
        branches: dict[tuple[Cut, ...], None] = {}
        for term in self.shaped:
            for cuts in (term.cuts, *((cut,) for cut in term.cuts)) if term.cuts else ():
                for offset in OFFSETS:
                    branches[(*cuts[:-1], cuts[-1]._replace(offset=offset))] = None
        parents = [Term(self.cutter.values(()), ())]
        parents += [term for term in self.plain if term.columns[0] in self.used][:_FEWEST_BENT]
        for cuts in list(branches)[: _PARENTS - len(parents)]:
            columns = tuple(cut.column for cut in cuts)
            parents.append(Term(self.cutter.values(cuts), columns, cuts=cuts))
        return parents


def _bends(
    values: np.ndarray, ordered: np.ndarray, columns: tuple[int, ...], choices: float
) -> Iterator[Term]:
    """Smooth curves, and hinges at fixed quantiles."""
    rivals = _NONLINEAR_CHANCES * choices
    hinges = np.maximum(values - np.unique(ordered[(_KNOTS * len(values)).astype(int)])[:, None], 0)
    yield from (
        Term(line, columns, _CURVE_CHANCES * rivals) for line in nonlinear_terms(values[None])
    )
    yield from (Term(line, columns, _HINGE_CHANCES * rivals) for line in hinges)
