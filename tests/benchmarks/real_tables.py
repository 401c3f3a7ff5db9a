"""Estimators on real controls and real treatments, with planted outcomes whose effect is known.

    python tests/benchmarks/real_tables.py --methods dsl-plus double-selection dml-rf

The tables come with statsmodels, scikit-learn and causaldata. Errors are in units of the standard
error of least squares on the same draw. dsl-plus was developed on the `tuning` tables alone.
"""

import argparse
import time
from importlib import import_module
from zlib import crc32

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import KFold, cross_val_predict

import dmlsweep
from dmlsweep.errors import InfeasibleError

EFFECT = 0.5
MOST_ROWS = 800
# Past this out-of-fold R², the controls all but fix the treatment.
MOST_PREDICTABLE = 0.8

# By package and name: the treatments, then the further controls ("*" for all other columns).
TABLES = {
    "tuning": {
        "sklearn diabetes": ("sex bmi bp s4 s6", "*"),
        "sklearn wine": ("alcohol ash magnesium hue proline", "*"),
        "statsmodels fair": ("religious educ children yrs_married", "*"),
        "statsmodels statecrime": ("poverty single urban", "*"),
        "causaldata auto": ("foreign mpg price", "headroom trunk weight length turn gear_ratio"),
        "causaldata nsw_mixtape": ("treat educ marr re75", "age black hisp re74"),
        "causaldata black_politicians": ("leg_black leg_democrat south medianhhincom", "*"),
        "causaldata texas": ("alcohol ur poverty", "year income black perc1519 aidscapita"),
        "causaldata adult_services": (
            "unsafe bmi reg llength",
            "age age_cl appearance_cl schooling asian black hispanic hot massage_cl married cohab",
        ),
    },
    "reporting": {
        "sklearn breast_cancer": (
            "mean_texture mean_smoothness mean_symmetry texture_error symmetry_error "
            "smoothness_error worst_symmetry",
            "*",
        ),
        "sklearn digits": ("pixel_2_3 pixel_3_4 pixel_4_2 pixel_5_5 pixel_6_4", "*"),
        "statsmodels anes96": ("TVnews selfLR PID educ income vote age", "popul ClinLR DoleLR"),
        "statsmodels randhie": ("idp lpi physlm disea hlthg mdvis", "*"),
        "statsmodels star98": (
            "LOWINC PERASIAN PERBLACK AVYRSEXP AVSALK PTRATIO PCTAF",
            "PERHISP PERMINTE PERSPENK PCTCHRT PCTYRRND",
        ),
        "statsmodels macrodata": ("unemp infl tbilrate", "realgdp realinv realgovt m1 quarter"),
        "statsmodels ccard": ("AVGEXP OWNRENT AGE", "INCOME"),
        "causaldata nhefs_complete": (
            "qsmk sex wt71 smokeintensity smokeyrs sbp cholesterol",
            "age race school ht dbp exercise active alcoholfreq asthma bronch price71 tax71",
        ),
        "causaldata cps_mixtape": ("educ black marr re74 re78", "age hisp re75"),
        "causaldata Mroz": ("lfp wc k5 inc lwg", "k618 age hc"),
        "causaldata close_college": ("nearc4 educ black south smsa", "exper lwage"),
        "causaldata social_insure": (
            "takeup_survey intensive ricearea_2010 literacy pre_takeup_rate",
            "age agpop disaster_prob male default risk_averse",
        ),
        "causaldata castle": (
            "post unemployrt poverty l_police",
            "year homicide robbery assault burglary larceny motor blackm_15_24 whitem_15_24",
        ),
        "causaldata thornton_hiv": ("got distvct tinc", "age hiv2004"),
    },
}

# Each takes three standardised columns.
FORMS = (
    lambda a, b, c: a**2,
    lambda a, b, c: a * b,
    lambda a, b, c: a > np.median(a),
    lambda a, b, c: np.sin(2 * a),
    lambda a, b, c: np.log(a - a.min() + 0.2),
    lambda a, b, c: np.abs(a - b),
    lambda a, b, c: np.tanh(a + b - c),
    lambda a, b, c: np.maximum(a, np.maximum(b, c)),
    lambda a, b, c: (a > 0) * b,
    lambda a, b, c: (a > 0) & (b < 0.5),
)


def load(name):
    package, table = name.split()
    if package == "sklearn":
        frame = getattr(import_module("sklearn.datasets"), f"load_{table}")(as_frame=True).data
    else:
        module = "statsmodels.datasets" if package == "statsmodels" else package
        frame = getattr(import_module(module), table).load_pandas().data
    return frame.rename(columns=lambda column: column.replace(" ", "_"))


def standardised(values):
    values = np.asarray(values, float)
    return (values - values.mean(axis=0)) / np.where(values.std(axis=0), values.std(axis=0), 1)


def predictability(d, x):
    forest = RandomForestRegressor(30, min_samples_leaf=3, max_features=0.5, random_state=0)
    predicted = cross_val_predict(forest, x, d, cv=KFold(5, shuffle=True, random_state=0))
    return 1 - np.mean((d - predicted) ** 2) / d.var()


def pairs(part):
    """The name, treatment and controls of each pair. A table's other treatments are controls."""
    for name, (treatments, further) in TABLES[part].items():
        frame = load(name)
        if further != "*":
            frame = frame[[*treatments.split(), *further.split()]]
        frame = pd.get_dummies(frame.dropna(), drop_first=True, prefix_sep=" ").astype(float)
        frame = frame.sample(min(len(frame), MOST_ROWS), random_state=0)
        frame = frame.loc[:, frame.nunique() > 1]
        for treatment in treatments.split():
            (column,) = (each for each in frame if each.split()[0] == treatment)
            d, x = standardised(frame[column]), frame.drop(columns=column).to_numpy()
            if predictability(d, x) <= MOST_PREDICTABLE:
                yield f"{name} {treatment}", d, x


def planted(name, d, x, kind, draw):
    """Even draws use all columns and odd ones four. Shapes favour those that go with D."""
    rng = np.random.default_rng([crc32(f"{name} {kind}".encode()), draw])
    z, p = standardised(x), x.shape[1]
    slopes = rng.standard_normal(p) * (rng.permutation(p) < (4 if draw % 2 else p))
    g, shapes = standardised(z @ slopes), []
    if kind == "nonlinear":
        chances = np.abs(d @ z) / len(d) + 0.05
        shapes = [
            FORMS[form](*z[:, rng.choice(p, 3, replace=False, p=chances / chances.sum())].T)
            for form in rng.choice(len(FORMS), 3, replace=False)
        ]
        g = 0.5 * g + standardised(standardised(np.transpose(shapes)) @ rng.choice([-1, 1], 3))
    y, terms = EFFECT * d + g + rng.standard_normal(len(d)), np.column_stack([z, *shapes])
    return dmlsweep.Data(y, d, x, outcome_terms=terms)


def measured(data, method, draw):
    unit, start = dmlsweep.estimate(data, "naive-ols").se, time.process_time()
    try:
        fit = dmlsweep.estimate(data, method, seed=draw)
    except InfeasibleError:
        return {"refused": True}
    return {
        "refused": False,
        "error": (fit.estimate - EFFECT) / unit,
        "se": fit.se / unit,
        "covered": float(fit.covers(EFFECT)),
        "seconds": time.process_time() - start,
    }


def summary(results):
    """`excess` is the mean squared error less the first method's, paired, with its SE by pair."""
    results = results.assign(square=results.error**2)
    first = results.groupby(["kind", "pair", "draw"]).square.transform("first")
    results["excess"] = results.square - first
    by_pair = results.groupby(["kind", "method", "pair"]).excess.mean().groupby(["kind", "method"])
    table = results.groupby(["kind", "method"], sort=False).agg(
        pairs=("pair", "nunique"),
        fits=("error", "count"),
        refused=("refused", "sum"),
        rmse=("square", lambda squares: squares.mean() ** 0.5),
        coverage=("covered", "mean"),
        largest_se=("se", "max"),
        seconds=("seconds", "mean"),
    )
    return table.assign(excess=by_pair.mean(), excess_se=by_pair.sem()).round(3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["dsl-plus", "naive-ols"])
    parser.add_argument("--tables", choices=TABLES, default="reporting")
    parser.add_argument("--kinds", nargs="+", default=["linear", "nonlinear"])
    parser.add_argument("--draws", type=int, default=10, help="outcomes of each kind for a pair")
    parser.add_argument("--save", help="a CSV file for the single fits")
    arguments = parser.parse_args()
    results = pd.DataFrame(
        {"kind": kind, "pair": name, "draw": draw, "method": method}
        | measured(planted(name, d, x, kind, draw), method, draw)
        for name, d, x in pairs(arguments.tables)
        for kind in arguments.kinds
        for draw in range(arguments.draws)
        for method in arguments.methods
    )
    if arguments.save:
        results.to_csv(arguments.save, index=False)
    print(summary(results).to_string())


if __name__ == "__main__":
    main()
