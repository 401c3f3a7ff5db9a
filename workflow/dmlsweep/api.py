"""What most Python users need: `Data`, `simulate` and `estimate`."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from dmlsweep import designs, plugins
from dmlsweep.core.data import Data
from dmlsweep.core.estimate import DEFAULT_LEVEL, Estimate
from dmlsweep.core.parallel import using_threads
from dmlsweep.errors import InputError
from dmlsweep.estimators.fit import fit
from dmlsweep.estimators.registry import DEFAULT_METHOD


class _FromFrame:
    """Gives `tables.frame.from_frame` on first use, so that only its users wait for pandas."""

    def __get__(self, instance: object, owner: type) -> Callable[..., Data]:
        from dmlsweep.tables.frame import from_frame

        return from_frame


Data.from_frame = _FromFrame()  # type: ignore[assignment]


def simulate(design: str, *, seed: int | None = None, **parameters: Any) -> Data:
    """Draw one data set with a known effect.

    Parameters
    ----------
    design : str
        A built-in design, such as "alanazi2022", or your own as "file.py:name" or "file.R:name".
    seed : int, optional
        Fixes the draw. By default each call gives other data.
    **parameters
        The design's parameters, such as `n` and `p`; see docs/designs.md.

    Returns
    -------
    Data
        With the true effects in `theta` and `truth`.

    Raises
    ------
    InputError
        If the design or a parameter is unknown, or a value is out of range.

    Examples
    --------
    >>> import dmlsweep
    >>> data = dmlsweep.simulate("alanazi2022", n=500, p=20, treatment="binary", seed=1)
    >>> data.x.shape, data.theta
    ((500, 20), 0.5)
    """
    plugins.check("design", design, parameters)
    return designs.draw(plugins.design(design, parameters), _generator(seed))


def estimate(
    data: Data,
    method: str = DEFAULT_METHOD,
    *,
    seed: int | None = 0,
    threads: int = 1,
    level: float = DEFAULT_LEVEL,
    **options: Any,
) -> Estimate:
    """Estimate the effect of the treatment on the outcome.

    Parameters
    ----------
    data : Data
        The outcome, treatment and controls, with any clusters, fixed effects, weights, groups or
        instruments.
    method : str, default "dsl-plus"
        A built-in method, or your own as "file.py:name" or "file.R:name".
    seed : int or None, default 0
        Fixes the folds and the learners' draws, and so the result, whatever `threads` is.
    threads : int, default 1
        How many threads share the folds, splits and imputations.
    level : float, default 0.95
        The confidence level.
    **options
        The method's options; see docs/methods.md. `estimand` is "theta" (the default), "ate",
        "att", "sample-att", "late" or a list of them. Cross-fitted methods also take `learners`,
        `folds` and `repeats`.

    Returns
    -------
    Estimate
        The first estimate, with any further scores, estimands, arms and groups in its `others`.
        Read its `warnings`: they are the ones that the command prints.

    Raises
    ------
    InputError
        If an option is unknown or would not be used. It is an `InfeasibleError` if the method
        cannot run on these data, or they do not identify the effect.

    Examples
    --------
    >>> import dmlsweep
    >>> data = dmlsweep.simulate("alanazi2022", n=500, p=20, treatment="binary", seed=1)
    >>> fit = dmlsweep.estimate(data, "dml-lasso", estimand=["ate", "att"])
    >>> [each.estimand for each in (fit, *fit.others)]
    ['ate', 'att']
    >>> fit.ci[0] < fit.estimate < fit.ci[1]
    True
    """
    if not isinstance(data, Data):
        raise InputError(
            f"estimate takes a dmlsweep.Data, not {type(data).__name__}; "
            "Data.from_frame makes one from a table"
        )
    if not isinstance(threads, Integral) or threads < 1:
        raise InputError(f"threads must be a whole number from 1, not {threads!r}")
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    plugins.check("method", method, options)
    with using_threads(threads):
        first, *others = fit(plugins.method(method, options), data, _generator(seed), level)
    return replace(first, others=tuple(others)) if others else first


def _generator(seed: int | None) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"the seed must be a whole number from 0, not {seed!r}") from None
