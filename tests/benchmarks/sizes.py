"""The largest cells, and how time and memory grow with n and p."""

from measure import figure, label, ours, print_table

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


def _cell(method, shape):
    few = method == "dml-rf" and shape[0] >= MANY_ROWS
    measured = ours(method, METHODS[method] | ({"trees": FEW_TREES} if few else {}), shape)
    return f"{figure(measured.seconds)} s, {measured.mb:,.0f} MB" + f" ({FEW_TREES} trees)" * few


def run(only):
    rows = ([f"`{name}`", *(_cell(name, shape) for shape in SHAPES)] for name in only or METHODS)
    print_table(["Method", *map(label, SHAPES)], rows)
