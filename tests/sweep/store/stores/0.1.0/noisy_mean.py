from dmlsweep import Estimate


def fit(data, rng):
    return Estimate(data.y.mean() + rng.normal(), 1.0)
