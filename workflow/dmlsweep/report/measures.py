"""Performance measures and their Monte Carlo SEs (Morris, White and Crowther, 2019)."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from dmlsweep.report.collected import Results

Z95 = NormalDist().inv_cdf(0.975)
_NEED_THETA = ["bias", "median_bias", "mse", "rmse", "coverage", "rejection"]


def summarise(results: Results, trimmed: bool) -> pd.DataFrame:
    """`results.cells` with its counts and measures. Intervals are judged on all replications."""
    usable, rows = results.usable, results.rows
    kept = usable[~usable["dropped"]] if trimmed else usable
    counted = {
        "replications": kept["cell"],
        "failed": rows["cell"][rows["status"] == "failed"],
        "infeasible": rows["cell"][rows["status"] == "infeasible"],
        "dropped": usable["cell"][usable["dropped"] & trimmed],
    }
    counts = {
        name: np.bincount(cell, minlength=len(results.cells)) for name, cell in counted.items()
    }
    measures = pd.concat([_of_estimates(kept, usable), _of_intervals(usable)], axis=1)
    measures = measures.replace([np.inf, -np.inf], np.nan)
    unknown = usable["theta"].isna().groupby(usable["cell"]).any()
    measures.loc[unknown, [name + end for name in _NEED_THETA for end in ("", "_mcse")]] = np.nan
    by_cell = rows.groupby("cell")
    # The median, as a job's first replication also pays for its imports.
    measures = measures.join(by_cell["seconds"].median(), how="outer")
    cells = results.cells.assign(theta=by_cell["theta"].mean(), trimmed=trimmed, **counts)
    return cells.join(measures)


def wilson(share: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A 95% interval for a proportion that keeps its width at 0 and 1."""
    middle = count * share + Z95**2 / 2
    reach = Z95 * np.sqrt(count * share * (1 - share) + Z95**2 / 4)
    return (middle - reach) / (count + Z95**2), (middle + reach) / (count + Z95**2)


def _of_estimates(kept: pd.DataFrame, usable: pd.DataFrame) -> pd.DataFrame:
    by_cell = kept.groupby("cell")
    deviation, count = by_cell["deviation"], by_cell.size()
    mean, sd = by_cell["estimate"].mean(), deviation.std()
    squares = (kept["deviation"] ** 2).groupby(kept["cell"])
    mse, mse_mcse = squares.mean(), squares.sem()
    # The SD of what trimming keeps understates a trimmed mean's error; the winsorised SD does
    # not (Tukey and McLaughlin, 1963). Without trimming this is the usual SD / √R.
    cell = usable["cell"]
    winsorised = usable["deviation"].clip(cell.map(deviation.min()), cell.map(deviation.max()))
    whole = winsorised.groupby(cell)
    bias_mcse = whole.sem() * whole.size() / count
    sd_mcse = sd / np.sqrt(2 * (count - 1))
    return pd.DataFrame(
        {
            "mean": mean,
            "mean_mcse": bias_mcse,
            "bias": deviation.mean(),
            "bias_mcse": bias_mcse,
            "median_bias": deviation.median(),
            "median_bias_mcse": _median_mcse(usable),
            "variance": sd**2,
            "variance_mcse": 2 * sd * sd_mcse,
            "sd": sd,
            "sd_mcse": sd_mcse,
            "mse": mse,
            "mse_mcse": mse_mcse,
            "rmse": np.sqrt(mse),
            "rmse_mcse": (mse_mcse / (2 * np.sqrt(mse))).mask(mse_mcse == 0, 0),
            "spread_lower": mean - Z95 * sd,
            "spread_upper": mean + Z95 * sd,
        }
    )


def _median_mcse(usable: pd.DataFrame) -> pd.Series:
    """From the order statistics around the median, so it holds for any shape of distribution."""
    if usable.empty:
        return pd.Series(dtype=float)
    count = usable.groupby("cell").size()
    middle = count.cumsum() - (count + 1) / 2
    # The median's rank has SD √R / 2.
    reach = np.minimum(Z95 * np.sqrt(count) / 2, (count - 1) / 2)
    low, high = np.interp(
        [middle - reach, middle + reach], np.arange(len(usable)), usable["deviation"]
    )
    return (high - low) * np.sqrt(count) / (4 * reach)


def _of_intervals(usable: pd.DataFrame) -> pd.DataFrame:
    """These use the replications that have a standard error."""
    rows = usable[usable["se"].notna()]
    cell, deviation, reach = rows["cell"], rows["deviation"], Z95 * rows["se"]
    by_cell = deviation.groupby(cell)
    count, squares = by_cell.size(), (rows["se"] ** 2).groupby(cell)
    model_se = np.sqrt(squares.mean())
    model_se_mcse = squares.sem() / (2 * model_se)
    ratio = 100 * model_se / by_cell.std()
    measures = {
        "model_se": model_se,
        "model_se_mcse": model_se_mcse,
        "model_se_error": ratio - 100,
        "model_se_error_mcse": ratio * np.sqrt((model_se_mcse / model_se) ** 2 + 0.5 / (count - 1)),
    }
    events = {
        "coverage": deviation.abs() <= reach,
        "rejection": deviation.abs() > reach,
        "be_coverage": (deviation - by_cell.transform("mean")).abs() <= reach,
        "power": rows["estimate"].abs() > reach,
    }
    for name, event in events.items():
        share = measures[name] = event.groupby(cell).mean()
        measures[f"{name}_mcse"] = np.sqrt(share * (1 - share) / count).where(count > 1)
    return pd.DataFrame(measures)
