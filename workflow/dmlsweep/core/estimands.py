"""What can be estimated. Other code asks an estimand's record, and never compares its name."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class Feature(StrEnum):
    """What data may hold that not every method or estimand can honour.

    Clusters and missing controls are not listed, as all of them can.
    """

    ABSORB = "absorbed fixed effects"
    WEIGHTS = "sample weights"
    ARMS = "several arms"
    GROUPS = "groups"
    INSTRUMENTS = "instruments"


class Population(Enum):
    """Whose effects are averaged."""

    ALL = auto()
    TREATED = auto()
    COMPLIERS = auto()
    # All rows, each in proportion to Var(D | X).
    VARIANCE_WEIGHTED = auto()


class Scale(Enum):
    """How the treated outcome is compared with the untreated one."""

    DIFFERENCE = auto()


@dataclass(frozen=True)
class Estimand:
    # As users type it, and as it is stored.
    name: str
    # For a table's cell, a phrase, and a sentence.
    title: str
    meaning: str = ""
    definition: str = ""
    # Both are unknown for an estimand that a plug-in names.
    population: Population | None = None
    scale: Scale | None = None
    # Whether it is about the rows at hand, so that drawing other rows adds no variance.
    in_sample: bool = False
    # The features with which it is defined.
    allows: frozenset[Feature] = frozenset(Feature)
    # A treatment with two values, or with arms and a baseline.
    needs_arms: bool = False
    needs_binary_instrument: bool = False

    @property
    def is_coefficient(self) -> bool:
        """Whether it is the slope of D in a partially linear model."""
        return self.population is Population.VARIANCE_WEIGHTED

    @property
    def is_average(self) -> bool:
        """Whether it averages the difference of two arms' means, over all rows or the treated."""
        return self.population in (Population.ALL, Population.TREATED)

    @property
    def of_treated(self) -> bool:
        return self.population is Population.TREATED

    @property
    def of_compliers(self) -> bool:
        """Whether it is an instrument's average effect on Y, divided by that on D."""
        return self.population is Population.COMPLIERS

    @property
    def arm_names(self) -> tuple[str, str]:
        """What a message calls the two arms that are compared. For compliers, the instrument's."""
        return ("unassigned", "assigned") if self.of_compliers else ("untreated", "treated")


THETA = Estimand(
    name="theta",
    title="theta",
    meaning="θ of the partially linear model",
    population=Population.VARIANCE_WEIGHTED,
    scale=Scale.DIFFERENCE,
)
ATE = Estimand(
    name="ate",
    title="ATE",
    meaning="the average effect",
    definition="The average treatment effect, in the population that all rows come from.",
    population=Population.ALL,
    scale=Scale.DIFFERENCE,
    allows=frozenset({Feature.WEIGHTS, Feature.ARMS, Feature.GROUPS}),
    needs_arms=True,
)
ATT = Estimand(
    name="att",
    title="ATT",
    meaning="the average effect among the treated",
    definition="The average treatment effect on the treated, in the population that they come "
    "from.",
    population=Population.TREATED,
    scale=Scale.DIFFERENCE,
    allows=ATE.allows | {Feature.ABSORB},
    needs_arms=True,
)
SAMPLE_ATT = Estimand(
    name="sample-att",
    title="sample ATT",
    meaning="the average effect among the treated rows at hand",
    definition="The average treatment effect on the treated rows at hand.",
    population=Population.TREATED,
    scale=Scale.DIFFERENCE,
    in_sample=True,
    allows=ATT.allows,
    needs_arms=True,
)
LATE = Estimand(
    name="late",
    title="LATE",
    meaning="the average effect among compliers",
    definition="The average effect among compliers: those whose treatment the instrument changes.",
    population=Population.COMPLIERS,
    scale=Scale.DIFFERENCE,
    allows=frozenset({Feature.WEIGHTS, Feature.GROUPS, Feature.INSTRUMENTS}),
    needs_arms=True,
    needs_binary_instrument=True,
)

ESTIMANDS = {each.name: each for each in (THETA, ATE, ATT, SAMPLE_ATT, LATE)}


def estimand_named(name: str) -> Estimand:
    """A built-in estimand, or a record with no more than the name that a plug-in gave."""
    return ESTIMANDS.get(name) or Estimand(name, title=name)
