"""The largest cells, and how time and memory grow with n and p."""

from functools import partial

from measure import figure, label, ours, ours_on, panel, print_table

METHODS = {
    "dsl-plus": {},
    "dsl": {},
    "dml-lasso": {},
    "dml-rf": {"folds": 2},
    "double-selection": {},
}
SHAPES = [
    (5000, 10_000, "continuous"),
    (200, 100_000, "continuous"),
    (100_000, 20, "binary"),
    (1_000_000, 20, "binary"),
]
# A forest's time goes with its trees, and 500 of them would take minutes on so many rows.
MANY_ROWS, FEW_TREES = 100_000, 10
UNITS = (10_000, 100_000)
PANEL_FITS = [("dsl-plus", "theta"), ("dsl-plus", "att"), ("naive-ols", "att")]


def _cost(measured):
    return f"{figure(measured.seconds)} s, {measured.mb:,.0f} MB"


def _cell(method, shape):
    few = method == "dml-rf" and shape[0] >= MANY_ROWS
    measured = ours(method, METHODS[method] | ({"trees": FEW_TREES} if few else {}), shape)
    return _cost(measured) + f" ({FEW_TREES} trees)" * few


def _panel_rows():
    for method, estimand in PANEL_FITS:
        costs = (ours_on(method, {"estimand": estimand}, partial(panel, units)) for units in UNITS)
        yield [f"`{method}`, `{estimand}`", *map(_cost, costs)]


def run(only):
    if names := [name for name in METHODS if not only or name in only]:
        rows = ([f"`{name}`", *(_cell(name, shape) for shape in SHAPES)] for name in names)
        print_table(["Method", *map(label, SHAPES)], rows)
    if not only or "panels" in only:
        print_table(["Method", *(f"{units:,} units × 10" for units in UNITS)], _panel_rows())
