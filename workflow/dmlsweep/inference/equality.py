"""The test that an effect is the same in every group."""

from dataclasses import replace

import numpy as np

from dmlsweep.core.estimate import Estimate
from dmlsweep.inference.variance import families

# Groups that share no clusters are tied by the controls' slopes alone, and stay below this.
_UNCORRELATED = 0.1


def with_equality_tests(estimates: list[Estimate]) -> list[Estimate]:
    """The extra `groups_equal_p` goes to each group's estimate, and to the one for all rows."""
    p_values = {}
    for family in families([each.key for each in estimates]):
        members = [estimates[index] for index in family]
        if all(each.group_covariances is not None and not each.unidentified for each in members):
            p_values[members[0].key[:-1]] = _wald_test(members)
    return [
        replace(each, extras={**each.extras, "groups_equal_p": p_values[each.key[:-1]]})
        if each.key[:-1] in p_values
        else each
        for each in estimates
    ]


def _wald_test(members: list[Estimate]) -> float:
    from scipy.special import chdtrc, fdtrc

    contrasts = np.diff(np.eye(len(members)), axis=0)
    differences = contrasts @ [each.estimate for each in members]
    covariance = np.array([each.group_covariances for each in members])
    statistic = differences @ np.linalg.lstsq(contrasts @ covariance @ contrasts.T, differences)[0]
    count, freedoms = len(differences), np.array([each.degrees_of_freedom for each in members])
    variances = covariance.diagonal()
    if np.isinf(freedoms).all() or not variances.all():
        return float(chdtrc(count, statistic))
    correlations = np.triu(covariance, 1) / np.sqrt(np.outer(variances, variances))
    if np.isinf(freedoms).any() or np.abs(correlations).max() < _UNCORRELATED:
        # Welch (1951): each variance rests on its own group's clusters or rows.
        shares = 1 / variances / np.sum(1 / variances)
        doubt = np.sum((1 - shares) ** 2 / freedoms) / (count * (count + 2))
        return float(
            fdtrc(count, 1 / (3 * doubt), statistic / count / (1 + 2 * (count - 1) * doubt))
        )
    # Hotelling's T², as the whole covariance rests on the same clusters.
    freedom = freedoms.mean()
    rest = max(freedom - count + 1, 1)
    return float(fdtrc(count, rest, statistic * rest / (freedom * count)))
