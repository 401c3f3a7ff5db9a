"""The test that an effect is the same in every group."""

from dataclasses import replace

import numpy as np

from dmlsweep.core.estimate import Estimate
from dmlsweep.inference.variance import families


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
    spread = contrasts @ np.array([each.group_covariances for each in members]) @ contrasts.T
    statistic = differences @ np.linalg.lstsq(spread, differences)[0]
    count, freedom = len(differences), float(np.mean([m.degrees_of_freedom for m in members]))
    if freedom == np.inf:
        return float(chdtrc(count, statistic))
    # Hotelling's T², as the covariance rests on few clusters.
    rest = max(freedom - count + 1, 1)
    return float(fdtrc(count, rest, statistic * rest / (freedom * count)))
