"""What tells the estimates of one fit apart. Every table takes its key columns from here."""

from typing import NamedTuple

from dmlsweep.core.estimands import THETA, Estimand, estimand_named

NO_SCORE = "none"


class Key(NamedTuple):
    # The moment condition that was solved, where a method offers several.
    score: str = NO_SCORE
    # An estimand's name, which for a plug-in may be any text.
    estimand: str = THETA.name
    # None stands for a treatment without arms, and for all rows.
    arm: str | None = None
    group: str | None = None

    @property
    def record(self) -> Estimand:
        """The estimand's record."""
        return estimand_named(self.estimand)

    @property
    def target(self) -> tuple[str | None, ...]:
        """The values of TARGET_COLUMNS. Keys that share them share a true effect."""
        return tuple(getattr(self, name) for name in TARGET_COLUMNS)


KEY_COLUMNS: tuple[str, ...] = Key._fields
# What is estimated, without how.
TARGET_COLUMNS = tuple(name for name in KEY_COLUMNS if name != "score")
# Those that name a level of a column of the data, and may be None.
LEVEL_COLUMNS = tuple(name for name, default in Key._field_defaults.items() if default is None)
