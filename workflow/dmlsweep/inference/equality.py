"""The test that an effect is the same in every group.

For the q differences δ between neighbouring groups' estimates, with covariance V, the Wald
statistic is δ'V⁻¹δ. It is χ² with q degrees of freedom if V is known, and is referred to an F
distribution where V rests on few rows or clusters.
"""

from dataclasses import replace

import numpy as np

from dmlsweep.inference.draft import Draft
from dmlsweep.inference.variance import same_effect_by_group

# Groups that share no clusters are tied by the controls' slopes alone, and stay below this.
_UNCORRELATED = 0.1


def with_equality_tests(drafts: list[Draft]) -> list[Draft]:
    """Add the extra `groups_equal_p` to each group's estimate, and to the one for all rows."""
    p_values = {}
    for indexes in same_effect_by_group([each.key for each in drafts]):
        members = [drafts[index] for index in indexes]
        if all(each.group_covariances is not None and not each.unidentified for each in members):
            p_values[members[0].key._replace(group=None)] = _wald_p_value(members)
    if not p_values:
        return drafts
    tested = []
    for draft in drafts:
        if (p_value := p_values.get(draft.key._replace(group=None))) is not None:
            draft = replace(draft, extras={**draft.extras, "groups_equal_p": p_value})
        tested.append(draft)
    return tested


def _wald_p_value(members: list[Draft]) -> float:
    from scipy.special import chdtrc, fdtrc

    contrasts = np.diff(np.eye(len(members)), axis=0)
    differences = contrasts @ [each.estimate for each in members]
    covariance = np.array([each.group_covariances for each in members])
    statistic = differences @ np.linalg.lstsq(contrasts @ covariance @ contrasts.T, differences)[0]
    q = len(differences)
    group_degrees = np.array([each.degrees_of_freedom for each in members])
    variances = covariance.diagonal()
    if np.isinf(group_degrees).all() or not variances.all():
        return float(chdtrc(q, statistic))

    correlations = np.triu(covariance, 1) / np.sqrt(np.outer(variances, variances))
    if np.isinf(group_degrees).any() or np.abs(correlations).max() < _UNCORRELATED:
        # Welch (1951), as each variance rests on its own group's clusters or rows: with shares s
        # of the total precision and Λ = Σ (1 − s)² / ν / (q(q + 2)), F has (q, 1 / 3Λ).
        shares = 1 / variances / np.sum(1 / variances)
        lambda_ = np.sum((1 - shares) ** 2 / group_degrees) / (q * (q + 2))
        return float(fdtrc(q, 1 / (3 * lambda_), statistic / q / (1 + 2 * (q - 1) * lambda_)))

    # Hotelling's T², as the whole covariance rests on the same clusters: F has (q, ν − q + 1).
    degrees = group_degrees.mean()
    denominator_degrees = max(degrees - q + 1, 1)
    return float(fdtrc(q, denominator_degrees, statistic * denominator_degrees / (degrees * q)))
