"""An estimate while it is being worked on. Users only ever see the finished `Estimate`."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from dmlsweep.core.estimate import CLUSTER_JACKKNIFE, Estimate

_PUBLIC_FIELDS = [each.name for each in fields(Estimate) if each.name not in ("ci", "_draft")]


class ReducedForm(NamedTuple):
    """The two estimates whose ratio is an instrumental estimate."""

    # (2,): the instrument's effects on the outcome and on the treatment.
    effects: np.ndarray
    # (2, 2).
    covariance: np.ndarray


@dataclass(frozen=True, eq=False)
class Draft(Estimate):
    """An Estimate, with what pooling and the joint tests still need."""

    reduced_form: ReducedForm | None = None
    # (groups,): for a group's estimate, its covariance with the same effect in each group.
    group_covariances: np.ndarray | None = None
    # The SE to report, where `se` is the cluster jackknife's larger one, on which intervals rest.
    sandwich_se: float | None = None
    # Why the data do not identify this effect, if they do not. It is then refused.
    unidentified: str | None = None

    @classmethod
    def resuming(cls, fit: Estimate) -> "Draft":
        """A draft of whatever a method returned.

        A plug-in may hand on the result of `dmlsweep.estimate`. Its working state is taken up
        again, so that it can be pooled over imputations, or given a set at another level.
        """
        if isinstance(fit, Draft):
            return fit
        state: dict[str, Any] = {}
        if isinstance(fit._draft, Draft):
            state["reduced_form"] = fit._draft.reduced_form
            state["group_covariances"] = fit._draft.group_covariances
        return cls(**_public_fields(fit), **state)

    def with_warnings(self, *warnings: str) -> "Draft":
        if not warnings:
            return self
        return replace(self, warnings=tuple(dict.fromkeys([*self.warnings, *warnings])))

    def finished(self) -> Estimate:
        public = _public_fields(self)
        if self.sandwich_se is not None:
            # The SE is the one that was asked for. The interval and p-value stay the jackknife's.
            public["se"] = self.sandwich_se
            public["ci"] = tuple(self.ci)
            public["own_p_value"] = self.p_value
            public["ci_methods"] = (*self.ci_methods, CLUSTER_JACKKNIFE)
        if self.reduced_form is not None or self.group_covariances is not None:
            public["_draft"] = self
        return Estimate(**public)


def _public_fields(fit: Estimate) -> dict[str, Any]:
    values = {name: getattr(fit, name) for name in _PUBLIC_FIELDS}
    if fit.has_own_interval:
        values["ci"] = fit.ci
    return values
