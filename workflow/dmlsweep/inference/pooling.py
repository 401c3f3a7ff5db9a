"""One estimate from several fits: to repeated sample splits, or to imputed copies of a table."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmlsweep.errors import InfeasibleError
from dmlsweep.inference.draft import Draft, ReducedForm
from dmlsweep.inference.variance import same_effect_by_group

# For each fit, its estimates, all in the same order.
Fits = Sequence[Sequence[Draft]]


def over_splits(fits: Fits) -> list[Draft]:
    """θ̂ = median θ̂ₛ and SE² = median(SEₛ² + (θ̂ₛ − θ̂)²), as in Chernozhukov et al. (2018)."""
    pooled = []
    for versions, merged in zip(zip(*fits, strict=True), _merge_fits(fits, 1.0), strict=True):
        estimates = np.array([each.estimate for each in versions])
        median = float(np.median(estimates))
        changes: dict[str, Any] = {"split_estimates": tuple(estimates.tolist())}
        for name, variances in _variances(versions).items():
            changes[name] = float(np.sqrt(np.median(variances + (estimates - median) ** 2)))
        pooled.append(replace(merged, estimate=median, **changes))
    return pooled


def over_imputations(fits: Fits) -> list[Draft]:
    """Rubin's rules: θ̂ is the mean of the m estimates, and SE² = mean SE² + (1 + 1/m) B.

    B is the sample variance of the m estimates.
    """
    if any(each.has_own_interval and each.se is None for each in fits[0]):
        raise InfeasibleError("intervals from imputed tables can be pooled only by their SEs")
    m = len(fits)
    # (1 + 1/m) B, as a multiple of the variance whose divisor is m.
    inflation = (m + 1) / (m - 1)
    pooled = []
    for versions, merged in zip(zip(*fits, strict=True), _merge_fits(fits, inflation), strict=True):
        estimates = np.array([each.estimate for each in versions], float)
        between = inflation * estimates.var()
        totals = {name: within.mean() + between for name, within in _variances(versions).items()}
        changes: dict[str, Any] = {"se": None, "ci": None, "gap": None, "ci_methods": ()}
        changes |= {name: float(np.sqrt(total)) for name, total in totals.items()}
        if between and totals.get("se"):
            missing_share = between / totals["se"]
            degrees = _barnard_rubin(missing_share, m, merged.degrees_of_freedom)
            changes["degrees_of_freedom"] = degrees
        pooled.append(replace(merged, estimate=float(estimates.mean()), **changes))
    return pooled


def _variances(versions: Sequence[Draft]) -> dict[str, np.ndarray]:
    """The fits' variances, by the name of each kind of SE that all of them have."""
    variances = {}
    for name in ("se", "sandwich_se"):
        errors = [getattr(each, name) for each in versions]
        if None not in errors:
            variances[name] = np.square(errors)
    return variances


def _barnard_rubin(missing_share: float, m: int, complete: float) -> float:
    """The degrees of freedom ν of Barnard and Rubin (1999), from those of the complete data, ν₀.

    1/ν = λ² / (m − 1) + (ν₀ + 3) / ((ν₀ + 1) ν₀ (1 − λ)), where λ is the share of the variance
    that lies between the imputations.
    """
    inverse = missing_share**2 / (m - 1)
    if np.isfinite(complete):
        inverse += (complete + 3) / ((complete + 1) * complete * max(1 - missing_share, 1e-9))
    return float(1 / inverse) if inverse else np.inf


def _merge_fits(fits: Fits, inflation: float) -> list[Draft]:
    """All but the estimates and their SEs. The covariance between fits counts `inflation` times."""
    if len(fits) == 1:
        return list(fits[0])
    merged = [_merge_versions(versions, inflation) for versions in zip(*fits, strict=True)]
    for indexes in same_effect_by_group([each.key for each in merged]):
        if any(merged[index].group_covariances is None for index in indexes):
            continue
        estimates = [[fit[index].estimate for index in indexes] for fit in fits]
        within = [[fit[index].group_covariances for index in indexes] for fit in fits]
        covariance = _total_covariance(estimates, within, inflation)
        for index, row in zip(indexes, covariance, strict=True):
            merged[index] = replace(merged[index], group_covariances=row)
    return merged


def _total_covariance(estimates: Any, within: Any, inflation: float) -> np.ndarray:
    """(k, k), from each fit's k estimates and their (k, k) covariance."""
    between = np.cov(estimates, rowvar=False, bias=True)
    return np.mean(within, axis=0) + inflation * between


def _merge_versions(versions: Sequence[Draft], inflation: float) -> Draft:
    """The diagnostics of one effect, over the fits."""
    first = versions[0]

    def values(name: str) -> list[Any]:
        return [getattr(each, name) for each in versions if getattr(each, name) is not None]

    def by_nuisance(name: str, combine: Any) -> dict[str, Any]:
        return {key: combine([each[key] for each in values(name)]) for key in getattr(first, name)}

    robustness_values = values("robustness_value")
    propensities = values("propensities")
    return replace(
        first,
        degrees_of_freedom=float(np.mean(values("degrees_of_freedom"))),
        extras=_mean_by_name(values("extras")),
        r_squared=_mean_by_name(values("r_squared")),
        weights=by_nuisance("weights", _mean_by_name),
        best_counts=by_nuisance("best_counts", _sum_by_name),
        residuals=by_nuisance("residuals", np.vstack),
        selected=by_nuisance("selected", _selected_by_majority),
        learner_failures=tuple(
            dict.fromkeys(f for each in versions for f in each.learner_failures)
        ),
        # The fits word the same warning with other figures, so one fit speaks for all.
        warnings=max(values("warnings"), key=len),
        robustness_value=float(np.median(robustness_values)) if robustness_values else None,
        propensities=np.mean(propensities, axis=0) if propensities else None,
        split_estimates=tuple(value for each in versions for value in each.split_estimates),
        reduced_form=_pooled_reduced_form(values("reduced_form"), inflation),
        unidentified=_reason_unidentified(versions),
    )


def _pooled_reduced_form(forms: Sequence[ReducedForm], inflation: float) -> ReducedForm | None:
    if not forms:
        return None
    effects, covariances = zip(*forms, strict=True)
    return ReducedForm(np.mean(effects, axis=0), _total_covariance(effects, covariances, inflation))


def _reason_unidentified(versions: Sequence[Draft]) -> str | None:
    """The majority of the fits decides, unless one of them has no estimate at all to pool."""
    refused = [each for each in versions if each.unidentified]
    if 2 * len(refused) > len(versions) or any(not each.se for each in refused):
        return refused[0].unidentified
    return None


def _sum_by_name(mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    totals: Counter[str] = Counter()
    for mapping in mappings:
        totals.update(mapping)
    return dict(totals)


def _mean_by_name(mappings: Sequence[Mapping[str, float]]) -> dict[str, float]:
    counts = Counter(name for mapping in mappings for name in mapping)
    return {name: total / counts[name] for name, total in _sum_by_name(mappings).items()}


def _selected_by_majority(selections: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    counts = Counter(name for selection in selections for name in selection)
    return tuple(name for name, count in counts.items() if 2 * count >= len(selections))
