"""Find one or two controls of which the treatment is a step function.

Least squares can still tell the effect from theirs, by taking them to be additive. A forest or a
search for interactions rebuilds the treatment from them, and leaves nothing of it.
"""

from itertools import permutations

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.levels import codes_of, crossed, is_constant_within
from dmlsweep.core.linear_algebra import correlations

# Steps count as few at this share of those in shuffled rows. A sample of the rows has more.
_FEW_STEPS, _FEW_STEPS_IN_SAMPLE = 0.1, 0.6
# With fewer steps than this to spare, the order of the rows may be chance.
_BEYOND_CHANCE = 25
_MOST_ALONE, _MOST_IN_PAIRS = 100, 12
_FIRST_ROWS, _SAMPLE_ROWS = 32, 3000


def rebuilding_controls(data: Data) -> list[str]:
    """Only categories and whole numbers are tried: identifiers, dates, groups and periods."""
    sample = np.random.default_rng(0).permutation(data.n)[:_SAMPLE_ROWS]
    if 2 * len(np.unique(data.d[sample])) > len(sample):
        return []
    units = _units(data)
    columns = _candidates(data, sample, units)
    # Folds keep a unit's rows together, so its repeats of a cell teach a learner nothing.
    d, alone = codes_of(data.d), np.zeros(data.n, int)
    units = np.arange(data.n) if units is None else units
    pairs = permutations(list(columns)[:_MOST_IN_PAIRS], 2)
    for names in (*((name,) for name in columns), *pairs):
        outer, inner = [alone, *(columns[name] for name in names)][-2:]
        if all(
            _has_few_steps(d[rows], outer[rows], inner[rows], units[rows], share)
            for rows, share in ((sample, _FEW_STEPS_IN_SAMPLE), (slice(None), _FEW_STEPS))
        ):
            return sorted(names, key=[name for name, _ in data.control_columns()].index)
    return []


def _units(data: Data) -> np.ndarray | None:
    if data.clusters is not None or data.absorb is None:
        return data.clusters
    return data.absorb[:, data.absorb.max(axis=0).argmax()]


def _candidates(data: Data, sample: np.ndarray, units: np.ndarray | None) -> dict[str, np.ndarray]:
    """Each control's codes, beginning with those that go most closely with the treatment."""
    whole = np.flatnonzero(np.all(data.x[sample[:_FIRST_ROWS]] % 1 == 0, axis=0))
    if len(whole) == 0:
        return {}
    strength = np.full(data.p, -1.0)
    strength[whole] = np.abs(correlations(data.x[np.ix_(sample, whole)], data.d[sample, None]))[
        :, 0
    ]
    controls = data.control_columns()
    strongest = np.maximum.reduceat(strength, [columns.start for _, columns in controls])
    found = {}
    for place in np.argsort(-strongest)[: min(_MOST_ALONE, np.sum(strongest >= 0))]:
        name, columns = controls[place]
        values = data.x[:, columns] @ np.arange(1, columns.stop - columns.start + 1)
        codes = codes_of(values)
        # What tells the units apart cannot be learnt from other units.
        tells_units = (
            units is not None and 2 * codes.max() > units.max() and is_constant_within(codes, units)
        )
        if not tells_units and not np.isnan(values).any():
            found[name] = codes
    return found


def _has_few_steps(
    d: np.ndarray, outer: np.ndarray, inner: np.ndarray, units: np.ndarray, share: float
) -> bool:
    """Whether `d` seldom changes along `inner`, within each level of `outer`."""
    cells = crossed(outer, inner)
    if not is_constant_within(d, cells):
        return False
    rows = np.unique(crossed(cells, units), return_index=True)[1]
    d, outer = d[rows], outer[rows]
    steps = np.bincount(outer[1:], (d[1:] != d[:-1]) & (outer[1:] == outer[:-1]), outer.max() + 1)
    expected = _expected_within(d, outer)
    few = steps.sum() <= share * expected or steps.max() <= 1
    return few and expected - steps.sum() >= _BEYOND_CHANCE


def _expected_within(d: np.ndarray, levels: np.ndarray) -> float:
    """The steps if each level's rows were shuffled."""
    cells = crossed(levels, d)
    return len(d) - np.sum(np.bincount(cells)[cells] / np.bincount(levels)[levels])
