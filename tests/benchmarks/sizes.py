"""The largest cells, and how time and memory grow with n and p."""

from measure import figure, label, ours, print_table

METHODS = {
    "dml-rf": {"folds": 2},
    "dsl": {},
    "selected-dsl": {},
    "dsl-plus": {},
    "double-selection": {},
    "oracle-ols": {},
}
SHAPES = [
    (5000, 10000, "continuous"),
    (10000, 50, "binary"),
    (100000, 50, "binary"),
    (200, 10000, "continuous"),
    (200, 100000, "continuous"),
]


def run(only):
    def row(method):
        results = (ours(method, METHODS[method], shape) for shape in SHAPES)
        return [f"`{method}`", *(f"{figure(r.seconds)} s, {r.mb:,.0f} MB" for r in results)]

    print_table(["Method", *map(label, SHAPES)], map(row, only or METHODS))
