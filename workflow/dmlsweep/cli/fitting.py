"""Fit one method to a table, and keep whatever of its result can be had."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from threading import Lock

import numpy as np
from tqdm import tqdm

from dmlsweep import plugins
from dmlsweep.cli import inputs
from dmlsweep.cli.method_options import Options, with_estimands
from dmlsweep.core import parallel
from dmlsweep.core.data import Data
from dmlsweep.core.estimands import ATE, ATT, THETA
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.key import LEVEL_COLUMNS, Key
from dmlsweep.errors import InputError
from dmlsweep.estimators.fit import NotIdentifiedError, fit


@dataclass(frozen=True)
class MethodResult:
    """What one method gave."""

    method: str
    # As they were resolved, with the defaults filled in.
    options: Options
    estimates: list[Estimate] = field(default_factory=list)
    # Why each effect that was asked for has no estimate.
    refusals: dict[Key, str] = field(default_factory=dict)
    # Why an effect that is usually shown unasked is not.
    remarks: tuple[str, ...] = ()

    @property
    def reasons(self) -> tuple[str, ...]:
        return _reasons(self.refusals)


@dataclass(frozen=True)
class Fitter:
    data: Data
    seed: int
    level: float

    def result(self, name: str, options: Options, estimands: Sequence[str] = ()) -> MethodResult:
        """A refusal is part of the result, and costs no other method or estimand its own."""
        if len(estimands) < 2 or plugins.is_reference(name):
            return self._fit_together(name, options, estimands)
        objections = {e: why for e in estimands if (why := self._objection(name, options, e))}
        offered = [each for each in estimands if each not in objections]
        parts = [self._fit_together(name, options, offered)] if offered else []
        if len(offered) > 1 and not parts[0].estimates:
            parts = [self._fit_together(name, options, [each]) for each in offered]
        refusals = {Key(estimand=estimand): why for estimand, why in objections.items()}
        return MethodResult(
            name,
            parts[0].options if parts else plugins.method(name, options).options,
            [each for part in parts for each in part.estimates],
            refusals | {key: why for part in parts for key, why in part.refusals.items()},
        )

    def _fit_together(self, name: str, options: Options, estimands: Sequence[str]) -> MethodResult:
        result = MethodResult(name, plugins.method(name, options).options)
        planned = [Key(estimand=estimand) for estimand in estimands or [THETA.name]]
        learners = [each for value in options.values() for each in _as_list(value)]
        try:
            method = plugins.method(name, with_estimands(name, options, estimands))
            result = replace(result, options=method.options)
            steps = max(method.splits, 1) * max(self.data.imputations, 1)
            with _progress(name, steps), inputs.plain_plugin_errors(name, *learners):
                estimates = fit(method, self.data, np.random.default_rng(self.seed), self.level)
        except NotIdentifiedError as error:
            return replace(result, estimates=error.identified, refusals=error.reasons)
        except InputError as error:
            return replace(result, refusals=dict.fromkeys(planned, str(error)))
        if not estimands:
            return replace(result, estimates=estimates)
        returned = dict.fromkeys(each.estimand for each in estimates)
        reason = f"it estimates only {', '.join(returned)}"
        return replace(
            result,
            estimates=[each for each in estimates if each.estimand in estimands],
            refusals={key: reason for key in planned if key.estimand not in returned},
        )

    def with_averages(self, name: str, options: Options) -> MethodResult:
        """θ, with the ATE and the ATT where they can be had. Their failure never costs θ."""
        averages = [
            each.name for each in (ATE, ATT) if not self._objection(name, options, each.name)
        ]
        if not averages:
            return self.result(name, options)
        try:
            result = self.result(name, options, [THETA.name, *averages])
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            remark = f"{' and '.join(averages)} could not be estimated: {cause}"
            return replace(self.result(name, options), remarks=(remark,))
        asked = {key: why for key, why in result.refusals.items() if key.record.is_coefficient}
        unasked = {key: why for key, why in result.refusals.items() if key not in asked}
        return replace(result, refusals=asked, remarks=_reasons(unasked))

    def _objection(self, name: str, options: Options, estimand: str) -> str | None:
        """Why a built-in method has no such estimand on these data."""
        used = plugins.used_options(name, options | {"estimand": estimand})
        try:
            plugins.method(name, used | {"estimand": estimand}).check(self.data)
        except InputError as error:
            return str(error).removeprefix(name).lstrip(": ")
        return None


def _reasons(refusals: dict[Key, str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_with_levels(*refusal) for refusal in refusals.items()))


def _with_levels(key: Key, reason: str) -> str:
    levels = [f"{kind} {name!r}" for kind in LEVEL_COLUMNS if (name := getattr(key, kind))]
    return f"{' in '.join(levels)}: {reason}" if levels else reason


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


@contextmanager
def _progress(label: str, steps: int) -> Iterator[None]:
    """A bar on standard error, if that is a terminal."""
    lock = Lock()

    def advance() -> None:
        with lock:
            bar.update()

    bar = tqdm(total=steps, desc=label, unit="split", leave=False, disable=None)
    with bar, parallel.on_step(advance):
        yield
