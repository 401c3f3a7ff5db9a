"""Learners predict one column from X. Importing this loads no numerical library."""

from collections.abc import Iterable
from typing import Any


def checked(learner: Any) -> Any:
    return learner


def revisions(learners: Iterable[Any]) -> dict[str, int]:
    return {}
