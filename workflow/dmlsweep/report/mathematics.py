"""The mathematics in an estimator's label: what stands between dollar signs."""

import re
from functools import cache

_FORMULA = re.compile(r"((?<!\\)\$(?:\\.|[^$\\])+\$)")


@cache
def pieces(label: str) -> tuple[str, ...]:
    """Text and formulas by turns, the text first.

    A label counts as plain text unless Matplotlib can draw all of its formulas. So figures and
    tables agree, and no label can make LaTeX run a command.
    """
    label = " ".join(label.split())
    found = _FORMULA.split(label)
    return tuple(found) if all(map(_drawable, found[1::2])) else (label,)


def _drawable(formula: str) -> bool:
    from matplotlib.mathtext import MathTextParser

    # Matplotlib takes these for characters, and TeX does not.
    if re.search(r"(?<!\\)[%#&]|\^\^", formula):
        return False
    try:
        MathTextParser("path").parse(formula)
    except (ValueError, RecursionError):
        return False
    return True
