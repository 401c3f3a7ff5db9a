"""What is known of every row beside its controls. Each variable is a line of values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmlsweep.core.data import Data, is_two_valued
from dmlsweep.core.levels import is_constant_within, means_within
from dmlsweep.imputation.posterior import SharedEffects

# More instruments or arms than this predict the control, and get no equations of their own.
_MOST_EQUATIONS = 8


def scaling(lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centres and scales, signed so that each line's first clear departure is upwards."""
    centres, scales = lines.mean(axis=1, keepdims=True), lines.std(axis=1, keepdims=True)
    first = np.argmax(np.abs(lines - centres) > 0.01 * scales, axis=1, keepdims=True)
    scales = scales * np.sign(np.take_along_axis(lines, first, axis=1) - centres)
    return centres, np.where(np.abs(scales) > 1e-14 * np.abs(centres), scales, 1)


def standardised(lines: np.ndarray) -> np.ndarray:
    centres, scales = scaling(lines)
    return (lines - centres) / scales


@dataclass(frozen=True, eq=False)
class Variable:
    role: str
    # Standardised. Several lines are the dummies of arms.
    lines: np.ndarray
    # A logit has no room for fixed effects, so beside them two levels count as a quantity.
    linear: bool = False

    @cached_property
    def codes(self) -> np.ndarray | None:
        """Each row's level, if a logit is to explain it."""
        if self.linear or not all(map(is_two_valued, self.lines)):
            return None
        return np.arange(1, len(self.lines) + 1) @ (self.lines > 0)


@dataclass(frozen=True, eq=False)
class ObservedVariables:
    # In their causal order: instruments, the treatment, the outcome.
    variables: list[Variable]
    # The groups' dummies and the logarithm of the weights, with which the effect may vary.
    modifiers: np.ndarray
    effects: SharedEffects

    @classmethod
    def of(cls, data: Data) -> "ObservedVariables":
        modifiers = [np.empty((0, data.n))]
        if data.groups is not None:
            modifiers.append(np.eye(len(data.group_levels[0]))[:, data.group_levels[1]])
        if data.sample_weight is not None:
            modifiers.append(np.log(data.sample_weight / data.sample_weight.max())[None])
        instruments = () if data.instruments is None else standardised(data.instruments.T)
        treatment = standardised(data.d[None])
        if data.arms is not None:
            dummies = data.d == np.arange(1, len(data.arms))[:, None]
            treatment = (dummies - dummies.mean(axis=1)[:, None]) / dummies.std(axis=1)[:, None]
        roles = [("instrument", line[None]) for line in instruments]
        roles += [("treatment", treatment), ("outcome", standardised(data.y[None]))]
        variables = [Variable(role, lines, data.absorb is not None) for role, lines in roles]
        effects = SharedEffects(data.n, data.clusters, data.absorb)
        return cls(variables, standardised(np.vstack(modifiers)), effects)

    def by_unit(self, units: np.ndarray) -> "ObservedVariables":
        variables = [
            Variable(each.role, means_within(each.lines, units)) for each in self.variables
        ]
        return ObservedVariables(
            variables, means_within(self.modifiers, units), SharedEffects(units.max() + 1)
        )

    @cached_property
    def explained(self) -> list[Variable]:
        """The variables that get an equation. The others predict the control instead."""
        instruments = sum(each.role == "instrument" for each in self.variables)

        def has_equation(each: Variable) -> bool:
            count = instruments if each.role == "instrument" else len(each.lines)
            of_units = any(is_constant_within(each.lines, f).all() for f in self.effects.factors)
            modelled = len(each.lines) == 1 or each.codes is not None
            return modelled and count <= _MOST_EQUATIONS and not of_units

        return list(filter(has_equation, self.variables))

    @cached_property
    def unit_shares(self) -> np.ndarray:
        """The units' shares of each level, which stand in for their effects in a logit."""
        discrete = [each.lines for each in self.explained if each.codes is not None]
        shares = [means_within(v, f)[:, f] for v in discrete for f in self.effects.factors]
        return np.vstack([self.modifiers[:0], *shares])
