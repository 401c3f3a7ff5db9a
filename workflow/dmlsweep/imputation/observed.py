"""The variables that are never missing, in the form that the imputation's equations use."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.core.data import Data
from dmlsweep.core.levels import is_constant_within, is_two_valued, means_within
from dmlsweep.core.standardise import mean_and_sd, standardised
from dmlsweep.imputation.posterior import SharedEffects

# More instruments or arms than this predict the control, and get no equations of their own.
_MOST_EQUATIONS = 8
# A value this many SDs from the mean is on one side of it whatever the rounding.
_CLEAR_DEVIATION = 0.01


class RegressorKind(Enum):
    """What a column of an equation is, which decides the products that it may enter."""

    INSTRUMENT = auto()
    TREATMENT = auto()
    OUTCOME = auto()
    # A column with which the treatment's effect may vary.
    MODIFIER = auto()
    # The other controls, and columns that enter no product, such as their squares.
    CONTROL = auto()
    ADDITIVE = auto()
    # The control that is being imputed, and its nonlinear terms.
    IMPUTED = auto()
    IMPUTED_NONLINEAR = auto()


def mean_and_signed_sd(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both are (k, 1). An SD has the sign of the column's first clear deviation from its mean.

    So a column and its negative standardise to the same values, and lead to the same draws.
    """
    mean, sd = mean_and_sd(columns)
    first = np.argmax(np.abs(columns - mean) > _CLEAR_DEVIATION * sd, axis=1, keepdims=True)
    return mean, np.copysign(sd, np.take_along_axis(columns, first, axis=1) - mean)


def sign_standardised(columns: np.ndarray) -> np.ndarray:
    """Columns (k, n), freed of their offsets, units and signs."""
    mean, signed_sd = mean_and_signed_sd(columns)
    return (columns - mean) / signed_sd


@dataclass(frozen=True, eq=False)
class ObservedVariable:
    """An instrument, the treatment or the outcome."""

    kind: RegressorKind
    # (1, n), or (arms − 1, n) for the dummies of several arms. They are standardised.
    columns: np.ndarray
    # A logit has no room for fixed effects, so with them even a binary variable gets a linear
    # model.
    always_linear: bool = False

    @cached_property
    def codes(self) -> np.ndarray | None:
        """(n,): each row's level, from 0, if the variable's equation is a logit."""
        if self.always_linear or not all(map(is_two_valued, self.columns)):
            return None
        return np.arange(1, len(self.columns) + 1) @ (self.columns > 0)


@dataclass(frozen=True, eq=False)
class ObservedVariables:
    # In their causal order: instruments, the treatment, the outcome.
    variables: list[ObservedVariable]
    # (k, n): the groups' dummies and the logarithm of the weights, with which the effect may vary.
    modifiers: np.ndarray
    effects: SharedEffects

    @classmethod
    def from_data(cls, data: Data) -> "ObservedVariables":
        modifiers = [np.empty((0, data.n))]
        if data.groups is not None:
            names, codes = data.group_levels
            modifiers.append(np.eye(len(names))[:, codes])
        if data.sample_weight is not None:
            modifiers.append(np.log(data.sample_weight / data.sample_weight.max())[None])

        by_kind = []
        if data.instruments is not None:
            for instrument in sign_standardised(data.instruments.T):
                by_kind.append((RegressorKind.INSTRUMENT, instrument[None]))
        if data.arms is None:
            treatment = sign_standardised(data.d[None])
        else:
            # The dummies keep their signs, from which `codes` tells the arm.
            treatment = standardised(data.d == np.arange(1, len(data.arms))[:, None])
        by_kind.append((RegressorKind.TREATMENT, treatment))
        by_kind.append((RegressorKind.OUTCOME, sign_standardised(data.y[None])))

        absorbs = data.absorb is not None
        return cls(
            [ObservedVariable(kind, columns, always_linear=absorbs) for kind, columns in by_kind],
            sign_standardised(np.vstack(modifiers)),
            SharedEffects(data.clustering, data.absorb),
        )

    def by_unit(self, units: np.ndarray) -> "ObservedVariables":
        """The means within units, as a table with one independent row for each unit."""
        variables = [
            ObservedVariable(variable.kind, means_within(variable.columns, units))
            for variable in self.variables
        ]
        no_effects = SharedEffects(Clustering(units.max() + 1))
        return ObservedVariables(variables, means_within(self.modifiers, units), no_effects)

    @cached_property
    def modelled(self) -> list[ObservedVariable]:
        """The variables that get an equation. The others are regressors in the control's."""
        return [variable for variable in self.variables if self._gets_equation(variable)]

    def _gets_equation(self, variable: ObservedVariable) -> bool:
        # Several columns need a multinomial logit.
        if len(variable.columns) > 1 and variable.codes is None:
            return False
        # The effects of a factor would explain all of a variable that is constant within its
        # levels.
        if any(is_constant_within(variable.columns, codes).all() for codes in self.effects.factors):
            return False
        same_kind_variables = [other for other in self.variables if other.kind is variable.kind]
        return sum(len(other.columns) for other in same_kind_variables) <= _MOST_EQUATIONS

    @cached_property
    def unit_means(self) -> np.ndarray:
        """(k, n): each discrete variable's mean over the row's unit.

        A logit has no effects of units, so these stand in for them, as in Mundlak (1978).
        """
        means = [self.modifiers[:0]]
        for variable in self.modelled:
            if variable.codes is not None:
                for units in self.effects.factors:
                    means.append(means_within(variable.columns, units)[:, units])
        return np.vstack(means)
