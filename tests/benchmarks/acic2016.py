"""dsl-plus beside the entries of the ACIC 2016 competition. docs/acic2016.md describes DATA.

python tests/benchmarks/acic2016.py DATA WORK --simulations 4 5

This writes a study in the folder WORK, runs or resumes it through Snakemake, and prints its score.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import dmlsweep

DATA_SET = ["setting", "simulation"]


def write_study(data, work, simulations, count):
    scenario = {
        "design": "files",
        "data": str(data / "outcomes.parquet"),
        "controls": str(data / "controls.parquet"),
        "truth": str(data / "truth.csv"),
        "where": {"simulation": simulations},
    }
    study = {
        "name": "acic2016",
        "seed": 2016,
        "replications": count,
        "scenarios": [scenario],
        "estimators": [{"method": "dsl-plus", "estimand": "sample-att"}],
    }
    work.mkdir(parents=True, exist_ok=True)
    (work / "acic2016.yaml").write_text(yaml.safe_dump(study))
    return work / "acic2016.yaml"


def scored(answers, truth):
    """Errors and lengths in SDs of the outcome, by data set."""
    rows = answers.merge(truth, on=DATA_SET).set_index(DATA_SET)
    return pd.DataFrame(
        {
            "entry": rows.entry,
            "error": (rows.estimate - rows["sample-att"]) / rows.sd_y,
            "covered": rows["sample-att"].between(rows.ci_lower, rows.ci_upper),
            "length": (rows.ci_upper - rows.ci_lower) / rows.sd_y,
        }
    )


def report(scores):
    table = scores.groupby("entry").agg(
        data_sets=("error", "count"),
        bias=("error", "mean"),
        rmse=("error", lambda errors: np.sqrt(np.mean(errors**2))),
        coverage=("covered", "mean"),
        length=("length", "mean"),
    )
    table = table.sort_values("rmse")
    print(table.head(6).round(4).to_string())
    best = table.index.drop("dsl-plus")[0]
    squares = scores.pivot(columns="entry", values="error")[["dsl-plus", best]].dropna() ** 2
    ours, theirs = squares.to_numpy().T
    drawn = np.random.default_rng(0).integers(len(ours), size=(2000, len(ours)))
    low, high = np.quantile(ours[drawn].sum(axis=1) / theirs[drawn].sum(axis=1), [0.025, 0.975])
    ratio = ours.sum() / theirs.sum()
    print(f"MSE over {best}'s: {ratio:.2f} (paired bootstrap: {low:.2f} to {high:.2f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--simulations", type=int, nargs="+", required=True)
    parser.add_argument("--first", type=int, help="only this many data sets, for a trial")
    parser.add_argument("--cores", type=int, default=1)
    given = parser.parse_args()
    data = given.data.resolve()
    truth = pd.read_csv(data / "truth.csv")
    truth = truth[truth.simulation.isin(given.simulations)].reset_index(drop=True)[: given.first]
    study = write_study(data, given.work, given.simulations, len(truth))
    rows = dmlsweep.run(study, cores=given.cores).replications
    print(f"{rows.estimate.isna().sum()} failed; {rows.seconds.mean():.1f} seconds for each")
    ours = rows.set_index("replication")[["estimate", "ci_lower", "ci_upper"]].join(truth[DATA_SET])
    entries = pd.read_parquet(data / "entries.parquet")
    report(scored(pd.concat([ours.assign(entry="dsl-plus"), entries]), truth))
