"""Intervals that allow for few clusters, and for imputed values."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmlsweep.core.estimate import Estimate


def with_cluster_freedom(fit: Estimate, clusters: np.ndarray | None, jackknife: bool) -> Estimate:
    """G − 1 degrees of freedom for G clusters, and their effective number if cross-fitted.

    The sandwich error ignores each cluster's leverage and the noise in the learners' fits, both of
    order 1/G. A third of the effective number makes up for them in simulations.
    """
    if clusters is None:
        return fit
    freedom = min(fit.degrees_of_freedom, float(clusters.max()))
    if "treatment" in fit.residuals:
        sizes = np.bincount(clusters, np.mean(np.atleast_2d(fit.residuals["treatment"]) ** 2, 0))
        effective = float(sizes.sum() ** 2 / (sizes @ sizes))
        freedom = min(freedom, max(effective if jackknife else effective / 3, 2))
    others = tuple(with_cluster_freedom(other, clusters, jackknife) for other in fit.other_scores)
    return replace(fit, degrees_of_freedom=freedom, other_scores=others)


def pool(fits: Sequence[Estimate]) -> Estimate:
    """One estimate from the fits to several imputations, by Rubin's rules."""
    complete_freedom = float(np.mean([fit.degrees_of_freedom for fit in fits]))
    count, first = len(fits), fits[0]
    estimates = np.array([fit.estimate for fit in fits])
    between = (1 + 1 / count) * estimates.var(ddof=1)
    total = np.mean([fit.se**2 for fit in fits]) + between
    weights = {name: _summed(fit.weights[name] for fit in fits) for name in first.weights}
    return Estimate(
        float(estimates.mean()),
        float(np.sqrt(total)),
        score=first.score,
        weights={
            name: {learner: weight / count for learner, weight in sums.items()}
            for name, sums in weights.items()
        },
        best_counts={
            name: _summed(fit.best_counts[name] for fit in fits) for name in first.best_counts
        },
        learner_failures=tuple(dict.fromkeys(f for fit in fits for f in fit.learner_failures)),
        residuals={
            name: np.vstack([fit.residuals[name] for fit in fits]) for name in first.residuals
        },
        split_estimates=tuple(value for fit in fits for value in fit.split_estimates),
        selected={name: _majority([fit.selected[name] for fit in fits]) for name in first.selected},
        other_scores=tuple(
            pool(same_score) for same_score in zip(*(fit.other_scores for fit in fits), strict=True)
        ),
        degrees_of_freedom=_freedom(between / total, count, complete_freedom),
    )


def _freedom(missing_share: float, imputations: int, complete: float) -> float:
    """Barnard and Rubin (1999)."""
    inverse = missing_share**2 / (imputations - 1)
    if np.isfinite(complete):
        inverse += (complete + 3) / ((complete + 1) * complete * (1 - missing_share))
    return float(1 / inverse) if inverse else np.inf


def _summed(mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    totals: Counter[str] = Counter()
    for mapping in mappings:
        totals.update(mapping)
    return dict(totals)


def _majority(selections: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    counts = Counter(name for selection in selections for name in selection)
    return tuple(name for name, count in counts.items() if 2 * count >= len(selections))
