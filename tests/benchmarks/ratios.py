"""Each estimator against its nearest peer, in the same run."""

from functools import cache

from measure import figure, in_fresh_process, label, ours, print_table

C, B = "continuous", "binary"
TWO_FOLDS, PUBLISHED = {"folds": 2}, {"settings": "published"}

# Method, options and peer; then n, p, treatment and the share of trees that the peer grows.
CASES = [
    ("dml-rf", TWO_FOLDS, "forests", [(100, 20, C, 1), (500, 20, B, 1), (500, 100, C, 1)]),
    ("dml-rf", TWO_FOLDS, "forests", [(5000, 20, C, 0.2), (5000, 20, B, 0.2), (5000, 100, B, 0.1)]),
    ("dml-rf", TWO_FOLDS, "forests", [(500, 1000, C, 0.05), (1000, 1000, B, 0.04)]),
    ("dml-rf", TWO_FOLDS, "forests", [(1000, 10000, C, 0.006)]),
    ("dml-lasso", {}, "LassoCV", [(200, 1000, C, 1), (200, 1000, B, 1), (1000, 10000, C, 1)]),
    ("dsl", {}, "stack", [(500, 20, C, 1), (500, 20, B, 1), (500, 1000, C, 0.02)]),
    ("dsl", {}, "stack", [(500, 1000, B, 0.02), (1000, 10000, C, 0.004)]),
    ("dsl", PUBLISHED, "stack", [(500, 20, C, 1), (500, 20, B, 1), (500, 1000, C, 0.02)]),
    ("dsl-plus", {}, "LassoCV", [(1000, 10000, C, 1)]),
    ("selected-dsl", {}, "stack", [(500, 20, B, 1), (500, 1000, C, 0.02)]),
    ("dml-xgboost", {}, "xgboost", [(500, 20, B, 1), (500, 1000, C, 0.02)]),
    ("dml-rlasso", {}, "LassoCV", [(500, 20, B, 1), (200, 1000, C, 1)]),
    ("dml-rf-tuned", {}, "forest search", [(200, 20, C, 0.01)]),
    ("naive-ml", {}, "one forest", [(500, 20, C, 1)]),
    ("dml-oracle-ols", {}, "oracle regression", [(100, 20, C, 1), (50000, 20, B, 1)]),
    ("dml-oracle-lasso", {}, "oracle LassoCV", [(100, 20, C, 1), (50000, 20, C, 1)]),
    ("double-selection", {}, "two Lassos, OLS", [(100, 200, C, 1), (5000, 10000, B, 1)]),
    ("lasso", {}, "one Lasso, OLS", [(100, 200, C, 1), (5000, 1000, B, 1)]),
    ("post-lasso", {}, "one Lasso, OLS", [(100, 200, C, 1), (5000, 1000, B, 1)]),
    ("indirect-post-lasso", {}, "one Lasso, OLS", [(100, 200, C, 1), (5000, 1000, B, 1)]),
    ("naive-ols", {}, "OLS on X", [(100, 20, C, 1), (5000, 1000, B, 1), (100000, 50, C, 1)]),
    ("simple-ols", {}, "OLS on D", [(100, 20, C, 1), (100000, 50, B, 1)]),
    ("oracle-ols", {}, "OLS on true terms", [(100, 20, C, 1), (100000, 50, B, 1)]),
    ("double-selection-oracle", {}, "OLS on all true terms", [(100, 20, C, 1), (100000, 50, B, 1)]),
]


def _measure_peer(*arguments):
    # Imported in the fresh process alone, so that our own peak memory does not include it.
    from peers import measure_peer

    return measure_peer(*arguments)


@cache
def _peer(name, share, shape):
    return in_fresh_process(_measure_peer, name, share, shape)


def _rows(only):
    for method, options, name, sizes in CASES:
        for *shape, share in sizes if not only or method in only else ():
            us, peer = ours(method, options, tuple(shape)), _peer(name, share, tuple(shape))
            ratio, about = peer.seconds / us.seconds, "~" * peer.scaled_up
            yield [
                f"`{method}`" + ", published" * (options is PUBLISHED),
                name,
                label(shape),
                figure(us.seconds),
                about + figure(peer.seconds),
                f"{about}{figure(ratio)}×",
                f"{us.mb:,.0f} / {peer.mb:,.0f}",
                *(", ".join(f"{error:.3f}" for error in side.errors) for side in (us, peer)),
            ]


def run(only):
    header = ["Ours", "Peer", "Data", "Our s", "Peer's s", "Ratio", "MB, ours / peer"]
    print_table([*header, "Our errors", "Peer's errors"], _rows(only))
