"""Finding the mathematics in an estimator's label: what stands between dollar signs.

Figures and LaTeX tables both split a label here, so they agree on what is a formula.
"""

import re
from functools import cache

# From an unescaped dollar sign to the next.
_FORMULA = re.compile(r"((?<!\\)\$(?:\\.|[^$\\])+\$)")
# Matplotlib takes these for ordinary characters, and TeX does not.
_SPECIAL_IN_TEX = re.compile(r"(?<!\\)[%#&]|\^\^")


@cache
def split_label(label: str) -> tuple[str, ...]:
    """Split a label into text, at the even positions, and formulas, at the odd ones.

    The whole label is plain text unless Matplotlib can draw all of its formulas. So no label can
    make LaTeX run a command such as `\\input`.
    """
    label = " ".join(label.split())
    parts = _FORMULA.split(label)
    if all(_is_drawable(formula) for formula in parts[1::2]):
        return tuple(parts)
    return (label,)


def _is_drawable(formula: str) -> bool:
    from matplotlib.mathtext import MathTextParser

    if _SPECIAL_IN_TEX.search(formula):
        return False
    try:
        MathTextParser("path").parse(formula)
    except (ValueError, RecursionError):
        return False
    return True
