"""One estimate from several fits: to repeated sample splits, or to imputed copies of a table."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmlsweep.core.estimate import Estimate, Ratio
from dmlsweep.errors import InfeasibleError
from dmlsweep.inference.variance import families

# For each fit, its estimates in the same order.
Fits = Sequence[Sequence[Estimate]]


def over_splits(fits: Fits) -> list[Estimate]:
    """The median, with the spread of the splits added to the variance."""
    pooled = []
    for same, details in zip(zip(*fits, strict=True), _details(fits, 1.0), strict=True):
        estimates, errors = np.transpose([(each.estimate, each.se) for each in same])
        estimate = float(np.median(estimates))
        se = float(np.sqrt(np.median(errors**2 + (estimates - estimate) ** 2)))
        splits = tuple(estimates.tolist())
        pooled.append(replace(details, estimate=estimate, se=se, split_estimates=splits))
    return pooled


def over_imputations(fits: Fits) -> list[Estimate]:
    """By Rubin's rules."""
    count, pooled = len(fits), []
    if any(each.has_own_interval and each.se is None for each in fits[0]):
        raise InfeasibleError("intervals from imputed tables can be pooled only by their SEs")
    inflation = (count + 1) / (count - 1)
    for same, details in zip(zip(*fits, strict=True), _details(fits, inflation), strict=True):
        estimates = np.array([each.estimate for each in same], float)
        result = replace(details, estimate=float(estimates.mean()), se=None, ci=None, gap=None)
        if all(each.se is not None for each in same):
            between = inflation * estimates.var()
            total = np.mean([each.se**2 for each in same]) + between
            freedom = _freedom(between / (total or 1), count, details.degrees_of_freedom)
            result = replace(result, se=float(np.sqrt(total)), degrees_of_freedom=freedom)
        pooled.append(result)
    return pooled


def _freedom(missing_share: float, imputations: int, complete: float) -> float:
    """Barnard and Rubin (1999)."""
    inverse = missing_share**2 / (imputations - 1)
    if np.isfinite(complete):
        inverse += (complete + 3) / ((complete + 1) * complete * (1 - missing_share))
    return float(1 / inverse) if inverse else np.inf


def _details(fits: Fits, inflation: float) -> list[Estimate]:
    """All but the estimates and their errors. Spread between fits counts `inflation` times."""
    if len(fits) == 1:
        return list(fits[0])
    merged = [_merged(same, inflation) for same in zip(*fits, strict=True)]
    for family in families([each.key for each in merged]):
        if all(merged[index].group_covariances is not None for index in family):
            values = [[fit[index].estimate for index in family] for fit in fits]
            within = [[fit[index].group_covariances for index in family] for fit in fits]
            for index, line in zip(family, _joint(values, within, inflation)[1], strict=True):
                merged[index] = replace(merged[index], group_covariances=line)
    return merged


def _joint(values: Any, covariances: Any, inflation: float) -> tuple[np.ndarray, np.ndarray]:
    between = np.cov(values, rowvar=False, bias=True)
    return np.mean(values, axis=0), np.mean(covariances, axis=0) + inflation * between


def _merged(same: Sequence[Estimate], inflation: float) -> Estimate:
    first = same[0]
    ratios = [each.ratio for each in same if each.ratio is not None]
    strengths = [each.robustness_value for each in same if each.robustness_value is not None]
    chances = [each.propensities for each in same if each.propensities is not None]
    reasons = [each.unidentified for each in same if each.unidentified]
    warned = max((each.warnings for each in same), key=len)
    return replace(
        first,
        degrees_of_freedom=float(np.mean([each.degrees_of_freedom for each in same])),
        extras=_mean([each.extras for each in same]),
        r_squared=_mean([each.r_squared for each in same]),
        weights={name: _mean([each.weights[name] for each in same]) for name in first.weights},
        best_counts={
            name: _summed(each.best_counts[name] for each in same) for name in first.best_counts
        },
        learner_failures=tuple(dict.fromkeys(f for each in same for f in each.learner_failures)),
        warnings=warned,
        residuals={
            name: np.vstack([each.residuals[name] for each in same]) for name in first.residuals
        },
        robustness_value=float(np.median(strengths)) if strengths else None,
        propensities=np.mean(chances, axis=0) if chances else None,
        split_estimates=tuple(value for each in same for value in each.split_estimates),
        selected={name: _majority([e.selected[name] for e in same]) for name in first.selected},
        ratio=Ratio(*_joint(*zip(*ratios, strict=True), inflation)) if ratios else None,  # type: ignore[call-arg]
        unidentified=reasons[0] if 2 * len(reasons) > len(same) else None,
    )


def _summed(mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    totals: Counter[str] = Counter()
    for mapping in mappings:
        totals.update(mapping)
    return dict(totals)


def _mean(mappings: Sequence[Mapping[str, float]]) -> dict[str, float]:
    counts = Counter(name for mapping in mappings for name in mapping)
    return {name: total / counts[name] for name, total in _summed(mappings).items()}


def _majority(selections: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    counts = Counter(name for selection in selections for name in selection)
    return tuple(name for name, count in counts.items() if 2 * count >= len(selections))
