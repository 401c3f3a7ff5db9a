"""Performance measures and their Monte Carlo SEs (Morris, White and Crowther, 2019)."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from dmlsweep.report.collected import EXTRA, CollectedTables

# Monte Carlo intervals are at 95%, whatever the level of the estimators' own.
Z95 = NormalDist().inv_cdf(0.975)
HEADINGS = {
    "replications": "Replications",
    "failed": "Failed",
    "infeasible": "Infeasible",
    "theta": "True effect",
    "mean": "Mean",
    "bias": "Bias",
    "median_bias": "Median bias",
    "variance": "Variance",
    "sd": "SD",
    "mse": "MSE",
    "rmse": "RMSE",
    "spread_lower": "Spread from",
    "spread_upper": "Spread to",
    "model_se": "Model SE",
    "model_se_error": "Error of the SE (%)",
    "coverage": "Coverage",
    "rejection": "Non-coverage",
    "be_coverage": "Bias-eliminated coverage",
    "power": "Power",
    "length": "Mean length",
    "median_length": "Median length",
    "unbounded": "Unbounded",
    "seconds": "CPU seconds",
}
# The shares of the replications that have an interval.
RATES = ("coverage", "rejection", "be_coverage", "power", "unbounded")
_NEED_THETA = ["bias", "median_bias", "mse", "rmse", "coverage", "rejection"]


# An estimate may be so large that its square overflows. Such measures are left blank.
@np.errstate(all="ignore")
def summarise(results: CollectedTables, trimmed: bool) -> pd.DataFrame:
    """`results.cells` with its counts and measures. Intervals are judged on all replications."""
    usable, rows = results.usable, results.rows
    kept = usable[~usable["dropped"]] if trimmed else usable
    counted = {
        "replications": kept["cell"],
        "failed": rows["cell"][rows["status"] == "failed"],
        "infeasible": rows["cell"][rows["status"] == "infeasible"],
        "dropped": usable["cell"][usable["dropped"] & trimmed],
        "intervals": usable["cell"][usable["ci_lower"].notna()],
    }
    counts = {
        name: np.bincount(cell, minlength=len(results.cells)) for name, cell in counted.items()
    }
    parts = [_of_estimates(kept, usable), _of_standard_errors(usable), _of_intervals(usable)]
    # The median, as a job's first replication also pays for its imports.
    parts += [rows.groupby("cell")["seconds"].median(), _of_extras(usable, results.study["extras"])]
    measures = pd.concat([part.reindex(results.cells.index) for part in parts], axis=1)
    lengths = measures[["length", "median_length"]]
    measures = measures.replace([np.inf, -np.inf], np.nan).assign(**lengths)
    unknown = usable.loc[usable["theta"].isna(), "cell"].unique()
    measures.loc[unknown, [name + end for name in _NEED_THETA for end in ("", "_mcse")]] = np.nan
    theta = rows.groupby("cell")["theta"].mean()
    return results.cells.assign(theta=theta, trimmed=trimmed, **counts).join(measures)


def holds(rows: pd.DataFrame, value: pd.Series | float) -> pd.Series:
    """Whether each row's confidence set, an interval or two rays, holds `value`."""
    in_gap = (rows["gap_lower"] < value) & (value < rows["gap_upper"])
    return (rows["ci_lower"] <= value) & (value <= rows["ci_upper"]) & ~in_gap


def lengths(rows: pd.DataFrame) -> pd.Series:
    """Of each row's confidence set: infinite if it is unbounded, and blank if there is none."""
    whole = rows["ci_upper"] - rows["ci_lower"]
    return whole - (rows["gap_upper"] - rows["gap_lower"]).where(np.isfinite(whole)).fillna(0)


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
            "median_bias_mcse": _median_mcse(usable["deviation"], cell),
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


def _median_mcse(ordered: pd.Series, cell: pd.Series) -> pd.Series:
    """From the order statistics around the median, so it holds for any shape of distribution."""
    if ordered.empty:
        return pd.Series(dtype=float)
    count = ordered.groupby(cell).size()
    middle = count.cumsum() - (count + 1) / 2
    # The median's rank has SD √R / 2.
    reach = np.minimum(Z95 * np.sqrt(count) / 2, (count - 1) / 2)
    low, high = np.interp([middle - reach, middle + reach], np.arange(len(ordered)), ordered)
    return (high - low) * np.sqrt(count) / (4 * reach)


def _of_standard_errors(usable: pd.DataFrame) -> pd.DataFrame:
    """These use the replications that have a standard error."""
    rows = usable.loc[usable["se"].notna(), ["cell", "se", "deviation"]]
    by_cell, squares = rows.groupby("cell")["deviation"], (rows["se"] ** 2).groupby(rows["cell"])
    model_se = np.sqrt(squares.mean())
    model_se_mcse = squares.sem() / (2 * model_se)
    ratio = 100 * model_se / by_cell.std().replace(np.inf, np.nan)
    relative_error = np.sqrt((model_se_mcse / model_se) ** 2 + 0.5 / (by_cell.size() - 1))
    return pd.DataFrame(
        {
            "model_se": model_se,
            "model_se_mcse": model_se_mcse,
            "model_se_error": ratio - 100,
            "model_se_error_mcse": ratio * relative_error,
        }
    )


def _of_intervals(usable: pd.DataFrame) -> pd.DataFrame:
    """These use the replications that have an interval."""
    rows = usable[usable["ci_lower"].notna()]
    cell, length, covers = rows["cell"], lengths(rows), holds(rows, rows["theta"])
    count = cell.groupby(cell).size()
    bias = rows["deviation"].groupby(cell).transform("mean")
    events = {
        "coverage": covers,
        "rejection": ~covers,
        "be_coverage": holds(rows, rows["theta"].fillna(0) + bias),
        "power": ~holds(rows, 0),
        "unbounded": np.isinf(rows["ci_lower"]) | np.isinf(rows["ci_upper"]),
    }
    measures = {}
    for name, event in events.items():
        share = measures[name] = event.groupby(cell).mean()
        measures[f"{name}_mcse"] = np.sqrt(share * (1 - share) / count).where(count > 1)
    order, by_cell = np.lexsort((length, cell)), length.groupby(cell)
    return pd.DataFrame(
        measures
        | {
            "length": by_cell.mean().mask(measures["unbounded"] > 0, np.inf),
            "length_mcse": by_cell.sem(),
            "median_length": by_cell.median(),
            "median_length_mcse": _median_mcse(length.iloc[order], cell.iloc[order]),
        }
    )


def _of_extras(usable: pd.DataFrame, extras: list[str]) -> pd.DataFrame:
    """Each extra's mean, over the replications that have it."""
    measures: dict[str, pd.Series] = {}
    for name in (EXTRA + name for name in extras):
        by_cell = usable.groupby("cell")[name]
        measures |= {name: by_cell.mean(), mcse_of(name): by_cell.sem()}
    return pd.DataFrame(measures)


def mcse_of(measure: str) -> str:
    """The column of a measure's Monte Carlo SE. An extra's own name may end in "_mcse"."""
    return f"mcse:{measure}" if measure.startswith(EXTRA) else f"{measure}_mcse"
