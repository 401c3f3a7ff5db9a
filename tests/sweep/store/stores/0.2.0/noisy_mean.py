from math import inf
from pathlib import Path

from dmlsweep import Estimate


def fit(data, rng):
    return Estimate(data.y.mean() + rng.normal(), 1.0)


def several(data, rng, level):
    centre = float(Path(__file__).with_name("centre.txt").read_text()) + rng.normal()
    return [
        Estimate(centre, 1.0, degrees_of_freedom=9, extras={"steps": 7.0}, warnings=("few",)),
        Estimate(-centre, ci=(-inf, inf), gap=(0, level), estimand="late", arm="b", group="g"),
    ]
