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
        estimates = np.array([each.estimate for each in same])
        estimate = float(np.median(estimates))
        errors = {
            name: float(np.sqrt(np.median(variances + (estimates - estimate) ** 2)))
            for name, variances in _variances(same).items()
        }
        splits = tuple(estimates.tolist())
        pooled.append(replace(details, estimate=estimate, split_estimates=splits, **errors))  # type: ignore[arg-type]
    return pooled


def over_imputations(fits: Fits) -> list[Estimate]:
    """By Rubin's rules."""
    count, pooled = len(fits), []
    if any(each.has_own_interval and each.se is None for each in fits[0]):
        raise InfeasibleError("intervals from imputed tables can be pooled only by their SEs")
    inflation = (count + 1) / (count - 1)
    for same, details in zip(zip(*fits, strict=True), _details(fits, inflation), strict=True):
        estimates = np.array([each.estimate for each in same], float)
        between = inflation * estimates.var()
        totals = {name: within.mean() + between for name, within in _variances(same).items()}
        changes: dict[str, Any] = {"se": None, "ci": None, "gap": None}
        changes |= {name: float(np.sqrt(total)) for name, total in totals.items()}
        if share := between / (totals.get("se") or np.inf):
            changes["degrees_of_freedom"] = _freedom(share, count, details.degrees_of_freedom)
        pooled.append(replace(details, estimate=float(estimates.mean()), **changes))
    return pooled


def _variances(same: Sequence[Estimate]) -> dict[str, np.ndarray]:
    """By each kind of standard error that all the fits have."""
    errors = {name: [getattr(each, name) for each in same] for name in ("se", "sandwich_se")}
    return {name: np.square(found) for name, found in errors.items() if None not in found}


def _freedom(missing_share: float, imputations: int, complete: float) -> float:
    """Barnard and Rubin (1999)."""
    inverse = missing_share**2 / (imputations - 1)
    if np.isfinite(complete):
        inverse += (complete + 3) / ((complete + 1) * complete * max(1 - missing_share, 1e-9))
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
    # Such a fit holds no estimate at all, so the others cannot outvote it.
    empty = any(each.unidentified and not each.se for each in same)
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
        unidentified=reasons[0] if empty or 2 * len(reasons) > len(same) else None,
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
