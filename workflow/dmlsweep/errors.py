"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The command shows the message without a traceback.

    Parameters
    ----------
    message : str
        Names the cause and, where there is one, the way on.

    Examples
    --------
    >>> import dmlsweep
    >>> try:
    ...     dmlsweep.simulate("alanazi2020")
    ... except dmlsweep.InputError as error:
    ...     print(error)
    unknown design 'alanazi2020'; did you mean 'alanazi2022'?
    """


class InfeasibleError(InputError):
    """An estimator cannot run on these data. A sweep stores the reason in a row, and goes on.

    Parameters
    ----------
    message : str
        The reason. A plug-in estimator may raise this too.

    Examples
    --------
    >>> import dmlsweep
    >>> from dmlsweep.errors import InfeasibleError
    >>> try:
    ...     dmlsweep.estimate(dmlsweep.simulate("alanazi2022", n=30, p=50, seed=1), "naive-ols")
    ... except InfeasibleError as error:
    ...     print(error)
    least squares on 50 controls and 30 rows has no residual degrees of freedom
    """


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0)
    suggestion = f"; did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    return InputError(f"unknown {kind} {name!r}{suggestion}")
