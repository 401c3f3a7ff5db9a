"""The averages and the instrumental models beside DoubleML, with the same kind of learner."""

import warnings

from measure import figure, in_fresh_process, print_table, timed

import dmlsweep

# The design, its treatment if it has a choice, and the estimands that one of our fits gives.
MODELS = {
    "ATE and ATT": ("heterogeneous", {}, ["ate", "att"]),
    "Partially linear IV": ("instrumented", {}, ["theta"]),
    "LATE": ("instrumented", {"treatment": "binary"}, ["late"]),
}
# By learner and rows: the folds, and the trees that both sides grow.
SETTINGS = {
    ("glm", 500): (5, None),
    ("glm", 100_000): (5, None),
    ("random-forest", 500): (5, 100),
    ("random-forest", 100_000): (2, 10),
}


def _data(model, n):
    design, parameters, _ = MODELS[model]
    return dmlsweep.simulate(design, n=n, p=10, seed=n, **parameters)


def _ours(model, learner, n):
    folds, trees = SETTINGS[learner, n]
    options = {"learners": learner, "folds": folds, "trees": trees, "estimand": MODELS[model][2]}
    dmlsweep.estimate(_data(model, 200), "dml-rf", **options)
    data = _data(model, n)
    seconds, fit = timed(lambda: dmlsweep.estimate(data, "dml-rf", **options))
    return seconds, fit.estimate, fit.se


def _peer(model, learner, n):
    """Of the two averages, DoubleML is asked for the ATE alone."""
    import doubleml
    from peers import forest
    from sklearn.linear_model import LinearRegression, LogisticRegression

    warnings.simplefilter("ignore")
    (folds, trees), data = SETTINGS[learner, n], _data(model, n)
    mean, chance = LinearRegression(), LogisticRegression(C=1e4)
    if trees:
        mean, chance = forest(False, trees / 500), forest(True, trees / 500)
    kind, learners = {
        "ATE and ATT": (doubleml.DoubleMLIRM, (mean, chance)),
        "Partially linear IV": (doubleml.DoubleMLPLIV, (mean, mean, mean)),
        "LATE": (doubleml.DoubleMLIIVM, (mean, chance, chance)),
    }[model]
    table = doubleml.DoubleMLData.from_arrays(data.x, data.y, data.d, data.instruments)
    seconds, fit = timed(lambda: kind(table, *learners, n_folds=folds).fit())
    return seconds, fit.coef[0], fit.se[0]


def _rows(only):
    for model in MODELS:
        for learner, n in SETTINGS:
            if not only or learner in only:
                us, peer = (in_fresh_process(side, model, learner, n) for side in (_ours, _peer))
                times = figure(us[0]), figure(peer[0]), f"{figure(peer[0] / us[0])}×"
                fits = (f"{estimate:.3f} ({se:.3f})" for _, estimate, se in (us, peer))
                yield [model, f"`{learner}`", f"{n:,}", *times, *fits]


def run(only):
    header = ["Model", "Learner", "Rows", "Our s", "DoubleML's s", "Ratio"]
    print_table([*header, "Our estimate (SE)", "DoubleML's"], _rows(only))
