"""Choose the products of two terms that an equation needs."""

import numpy as np

from dmlsweep.imputation.posterior import SharedEffects, residuals

# Lenient, as a needless product costs a little noise, and a missing one leaves confounding.
_LEAST_T = 2.8
_SHORTLIST = 60
Pairs = list[tuple[int, int]]


def with_products(terms: np.ndarray, pairs: Pairs) -> np.ndarray:
    """A design: the terms, their products, and last a constant."""
    return np.vstack([terms, *(terms[a] * terms[b] for a, b in pairs), np.ones(terms.shape[1])])


def chosen(
    terms: np.ndarray,
    factors: np.ndarray,
    forced: Pairs,
    targets: np.ndarray,
    effects: SharedEffects,
    most: int,
) -> Pairs:
    """`forced`, and by forward selection up to `most` products of the terms at `factors`."""
    design = effects.within(with_products(terms, forced))
    rests, lines = residuals(design, effects.within(targets)), terms[factors]
    lengths = np.square(lines) @ np.square(lines).T + 1e-9
    scores = sum(((lines * rest) @ lines.T) ** 2 for rest in rests) / lengths
    first, second = np.triu_indices(len(factors), 1)
    shortlist = np.argsort(-scores[first, second])[:_SHORTLIST]
    pairs = [(int(factors[first[k]]), int(factors[second[k]])) for k in shortlist]
    if not pairs:
        return forced
    products = residuals(design, effects.within(with_products(terms, pairs)[len(terms) : -1]))
    n, found = terms.shape[1], list(forced)
    for _ in range(most):
        # What the design already holds leaves only rounding, which must not count.
        lengths = np.maximum(np.einsum("ij,ij->i", products, products), 1e-4 * n)
        gains = np.square(products @ rests.T).sum(axis=1) / lengths
        best = int(gains.argmax())
        if gains[best] * max(n - len(design), 1) <= _LEAST_T**2 * np.square(rests).sum():
            break
        found.append(pairs[best])
        axis = products[best] / np.sqrt(lengths[best])
        rests, products = (each - np.outer(each @ axis, axis) for each in (rests, products))
    return found
