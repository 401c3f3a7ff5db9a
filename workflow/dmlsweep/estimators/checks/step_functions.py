"""Find one or two controls of which the treatment is a step function, as of group and period.

Least squares can still tell the effect from theirs, by taking them to be additive. A forest or a
search for interactions predicts the treatment from them exactly, and leaves no residual.

The test is a runs test. Sort the rows by the controls and count how often the treatment changes. A
step function changes far less often than the same values would in shuffled rows.
"""

from itertools import permutations

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.core.data import Data
from dmlsweep.core.levels import codes_of, crossed, is_constant_within
from dmlsweep.core.linear_algebra import correlations

# Steps count as few at this share of those expected in shuffled rows.
_FEW_STEPS = 0.1
# A sample of the rows is tested first. It has as many steps among fewer rows.
_SAMPLE_ROWS = 3000
_FEW_STEPS_IN_SAMPLE = 0.6
# The steps must also fall short of the expected number by this many, or it may be luck.
_LEAST_SHORTFALL = 25
# These bound the work: how many controls are tried alone, and how many in pairs.
_MOST_ALONE = 100
_MOST_IN_PAIRS = 12
# A column counts as whole numbers if it is so in this many random rows.
_SCREENING_ROWS = 32


def determining_controls(data: Data) -> list[str]:
    """Only categories and whole numbers are tried: identifiers, dates, groups and periods."""
    sample = np.random.default_rng(0).permutation(data.n)[:_SAMPLE_ROWS]
    # A treatment with so many values is no function with a few steps.
    if 2 * len(np.unique(data.d[sample])) > len(sample):
        return []
    codes = _candidate_codes(data, sample)
    d, units = codes_of(data.d), data.units.codes

    def is_step_function(outer: np.ndarray, inner: np.ndarray) -> bool:
        if not _has_few_steps(
            d[sample], outer[sample], inner[sample], units[sample], _FEW_STEPS_IN_SAMPLE
        ):
            return False
        return _has_few_steps(d, outer, inner, units, _FEW_STEPS)

    one_level = np.zeros(data.n, int)
    for name in codes:
        if is_step_function(one_level, codes[name]):
            return [name]
    for pair in permutations(list(codes)[:_MOST_IN_PAIRS], 2):
        if is_step_function(codes[pair[0]], codes[pair[1]]):
            return [name for name, _ in data.control_columns() if name in pair]
    return []


def _candidate_codes(data: Data, sample: np.ndarray) -> dict[str, np.ndarray]:
    """Each candidate's (n,) codes by its name, the most correlated with the treatment first."""
    whole = np.flatnonzero(np.all(data.x[sample[:_SCREENING_ROWS]] % 1 == 0, axis=0))
    if len(whole) == 0:
        return {}
    strength = np.full(data.p, -1.0)
    with_treatment = correlations(data.x[np.ix_(sample, whole)], data.d[sample, None])
    strength[whole] = np.abs(with_treatment[:, 0])
    controls = data.control_columns()
    by_control = np.maximum.reduceat(strength, [columns.start for _, columns in controls])
    candidates = {}
    for index in np.argsort(-by_control)[: min(_MOST_ALONE, np.sum(by_control >= 0))]:
        name, columns = controls[index]
        # A category's dummies become one number for each level.
        values = data.x[:, columns] @ np.arange(1, columns.stop - columns.start + 1)
        codes = codes_of(values)
        if not np.isnan(values).any() and not _identifies_units(codes, data.units):
            candidates[name] = codes
    return candidates


def _identifies_units(codes: np.ndarray, units: Clustering) -> bool:
    """Such a control is harmless: folds keep units whole, so no learner can use it."""
    if not units.is_clustered:
        return False
    return 2 * codes.max() >= units.count and is_constant_within(codes, units.codes)


def _has_few_steps(
    d: np.ndarray, outer: np.ndarray, inner: np.ndarray, units: np.ndarray, share: float
) -> bool:
    """Whether `d` seldom changes along `inner`, within each level of `outer`. All are codes."""
    cells = crossed(outer, inner)
    if not is_constant_within(d, cells):
        return False
    # One row for each unit in each cell, in the cells' order. A unit's repeats are no evidence.
    rows = np.unique(crossed(cells, units), return_index=True)[1]
    d, outer = d[rows], outer[rows]
    is_step = (d[1:] != d[:-1]) & (outer[1:] == outer[:-1])
    steps_by_level = np.bincount(outer[1:], is_step, outer.max() + 1)
    steps, expected = steps_by_level.sum(), _expected_steps(d, outer)
    are_few = steps <= share * expected or steps_by_level.max() <= 1
    return are_few and expected - steps >= _LEAST_SHORTFALL


def _expected_steps(d: np.ndarray, levels: np.ndarray) -> float:
    """If each level's m rows were shuffled: the sum over the levels of m − Σ count² / m."""
    cells = crossed(levels, d)
    return len(d) - np.sum(np.bincount(cells)[cells] / np.bincount(levels)[levels])
