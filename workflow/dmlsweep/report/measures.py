"""Each cell's performance measures, and their Monte Carlo standard errors (MCSEs).

The standard measures and MCSEs are those of Morris, White and Crowther (2019), "Using simulation
studies to evaluate statistical methods", and are tested against the R package rsimsum. Each
function below gives its formulas, in these symbols:

    R           the number of the cell's replications that enter the measure
    θ̂, θ        a replication's estimate and its true value, which may vary between replications
    e           the error θ̂ − θ (the column `deviation`), or θ̂ itself where θ is unknown
    mean(x)     Σ xᵢ / R, over the replications
    SD(x)       √(Σ (xᵢ − mean(x))² / (R − 1)); pandas' `sem` is SD(x) / √R
    z           1.96, the normal distribution's 97.5% quantile

All cells are computed at once, by grouping the rows on their `cell`.
"""

from statistics import NormalDist

import numpy as np
import pandas as pd

from dmlsweep.report.collected import EXTRA, CollectedTables

# Monte Carlo intervals are at 95%, whatever the level of the estimators' intervals.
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
# The measures that are proportions of the replications with an interval.
RATES = ("coverage", "rejection", "be_coverage", "power", "unbounded")
# The measures that are left blank where the true value is unknown.
_NEED_TRUTH = ("bias", "median_bias", "mse", "rmse", "coverage", "rejection")


# An estimate may be so large that its square overflows. Such measures are left blank.
@np.errstate(all="ignore")
def summarise(results: CollectedTables, trimmed: bool) -> pd.DataFrame:
    """Return `results.cells` with each cell's counts, measures and MCSEs.

    Trimming affects only the measures of point estimates. It lowers even a normal variance, so
    standard errors and intervals are always judged on all replications.
    """
    usable = results.usable
    rows = results.rows
    is_dropped = usable["dropped"] & trimmed
    kept = usable[~is_dropped] if trimmed else usable

    def count_by_cell(cell: pd.Series) -> np.ndarray:
        return np.bincount(cell, minlength=len(results.cells))

    parts = [
        _point_measures(kept, usable),
        _standard_error_measures(usable),
        _interval_measures(usable),
        # The median, as a job's first replication also pays for its imports.
        rows.groupby("cell")["seconds"].median(),
        _extra_means(usable, results.study["extras"]),
    ]
    measures = pd.concat([part.reindex(results.cells.index) for part in parts], axis=1)
    # An infinite length means an unbounded set. Any other infinity is an overflow.
    set_lengths = measures[["length", "median_length"]]
    measures = measures.replace([np.inf, -np.inf], np.nan).assign(**set_lengths)
    without_truth = usable.loc[usable["theta"].isna(), "cell"].unique()
    measures.loc[without_truth, with_mcses(*_NEED_TRUTH)] = np.nan
    return results.cells.assign(
        theta=rows.groupby("cell")["theta"].mean(),
        trimmed=trimmed,
        replications=count_by_cell(kept["cell"]),
        failed=count_by_cell(rows["cell"][rows["status"] == "failed"]),
        infeasible=count_by_cell(rows["cell"][rows["status"] == "infeasible"]),
        dropped=count_by_cell(usable["cell"][is_dropped]),
        intervals=count_by_cell(usable["cell"][usable["ci_lower"].notna()]),
    ).join(measures)


def _point_measures(kept: pd.DataFrame, usable: pd.DataFrame) -> pd.DataFrame:
    """Measure the point estimates, on the R replications that trimming has `kept`.

        measure       definition          MCSE
        mean          mean(θ̂)             that of the bias
        bias          mean(e)             SD(e) / √R
        median_bias   median(e)           see `_median_mcse`
        sd            SD(e)               sd / √(2(R − 1)), which assumes normal errors
        variance      sd²                 2 · sd · MCSE(sd), by the delta method
        mse           mean(e²)            SD(e²) / √R
        rmse          √mse                MCSE(mse) / (2 · rmse), by the delta method
        spread_*      mean ± z · sd       none

    After trimming, SD(e) / √R would understate the error of the bias. Its MCSE is then
    SD(w) · √N / R (Tukey and McLaughlin, 1963), where w are all N `usable` errors, winsorised:
    clipped to the range of the kept ones. Without trimming the two formulas are the same.
    """
    by_cell = kept.groupby("cell")
    errors = by_cell["deviation"]
    count = by_cell.size()
    mean = by_cell["estimate"].mean()
    sd = errors.std()
    sd_mcse = sd / np.sqrt(2 * (count - 1))

    squared_errors = (kept["deviation"] ** 2).groupby(kept["cell"])
    mse = squared_errors.mean()
    mse_mcse = squared_errors.sem()

    cell = usable["cell"]
    clipped = usable["deviation"].clip(cell.map(errors.min()), cell.map(errors.max()))
    winsorised = clipped.groupby(cell)
    bias_mcse = winsorised.sem() * winsorised.size() / count
    return pd.DataFrame(
        {
            "mean": mean,
            "mean_mcse": bias_mcse,
            "bias": errors.mean(),
            "bias_mcse": bias_mcse,
            "median_bias": errors.median(),
            # Trimming does not move the median, so its MCSE comes from all replications.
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


def _median_mcse(values: pd.Series, cell: pd.Series) -> pd.Series:
    """Return the MCSE of each cell's median. `values` are sorted by cell, and then ascending.

    The number of values below the true median is Binomial(R, ½), with SD √R / 2. That SD is turned
    into the values' units by the slope of the order statistics x(·) around the middle rank m:

        MCSE = (x(m + h) − x(m − h)) / (2h) · √R / 2,    h = min(z · √R / 2, (R − 1) / 2).

    This is the width of the distribution-free 95% interval for a median over 2z, so it assumes no
    shape of distribution. Fractional ranks are interpolated.
    """
    if values.empty:
        return pd.Series(dtype=float)
    count = values.groupby(cell).size()
    middle = count.cumsum() - (count + 1) / 2
    half_span = np.minimum(Z95 * np.sqrt(count) / 2, (count - 1) / 2)
    low, high = np.interp([middle - half_span, middle + half_span], np.arange(len(values)), values)
    return (high - low) * np.sqrt(count) / (4 * half_span)


def _standard_error_measures(usable: pd.DataFrame) -> pd.DataFrame:
    """Measure the estimator's standard errors s, on the R replications that have one.

        measure          definition               MCSE, by the delta method
        model_se         M = √mean(s²)            SD(s²) / (2M · √R)
        model_se_error   100 (M / SD(e) − 1)      100 M / SD(e) · √(MCSE(M)² / M² + 1 / (2(R − 1)))

    The last assumes normal errors, and that M and SD(e) are independent.
    """
    rows = usable.loc[usable["se"].notna(), ["cell", "se", "deviation"]]
    errors = rows.groupby("cell")["deviation"]
    variances = (rows["se"] ** 2).groupby(rows["cell"])
    model_se = np.sqrt(variances.mean())
    model_se_mcse = variances.sem() / (2 * model_se)
    percent = 100 * model_se / errors.std().replace(np.inf, np.nan)
    relative_mcse = np.sqrt((model_se_mcse / model_se) ** 2 + 0.5 / (errors.size() - 1))
    return pd.DataFrame(
        {
            "model_se": model_se,
            "model_se_mcse": model_se_mcse,
            "model_se_error": percent - 100,
            "model_se_error_mcse": percent * relative_mcse,
        }
    )


def _interval_measures(usable: pd.DataFrame) -> pd.DataFrame:
    """Measure the confidence sets C, of length L, on the R replications that have one.

        measure         definition                      MCSE
        coverage        p = mean(θ ∈ C)                 √(p (1 − p) / R)
        rejection       p = mean(θ ∉ C)                 likewise
        be_coverage     p = mean(θ + mean(e) ∈ C)       likewise
        power           p = mean(0 ∉ C)                 likewise
        unbounded       p = mean(L = ∞)                 likewise
        length          mean(L)                         SD(L) / √R
        median_length   median(L)                       see `_median_mcse`

    `be_coverage` is bias-eliminated: it shows whether the sets would cover if there were no bias.
    """
    rows = usable[usable["ci_lower"].notna()]
    cell = rows["cell"]
    count = cell.groupby(cell).size()
    bias = rows["deviation"].groupby(cell).transform("mean")
    covers = set_contains(rows, rows["theta"])
    events = {
        "coverage": covers,
        "rejection": ~covers,
        "be_coverage": set_contains(rows, rows["theta"].fillna(0) + bias),
        "power": ~set_contains(rows, 0),
        "unbounded": np.isinf(rows["ci_lower"]) | np.isinf(rows["ci_upper"]),
    }
    measures = {}
    for name, event in events.items():
        proportion = event.groupby(cell).mean()
        measures[name] = proportion
        measures[mcse_of(name)] = np.sqrt(proportion * (1 - proportion) / count).where(count > 1)

    length = lengths(rows)
    by_cell = length.groupby(cell)
    order = np.lexsort((length, cell))
    measures["length"] = by_cell.mean().mask(measures["unbounded"] > 0, np.inf)
    measures["length_mcse"] = by_cell.sem()
    measures["median_length"] = by_cell.median()
    measures["median_length_mcse"] = _median_mcse(length.iloc[order], cell.iloc[order])
    return pd.DataFrame(measures)


def _extra_means(usable: pd.DataFrame, extras: list[str]) -> pd.DataFrame:
    """Give each extra x as mean(x), with MCSE SD(x) / √R, on the R replications that have it."""
    measures: dict[str, pd.Series] = {}
    for name in extras:
        column = EXTRA + name
        by_cell = usable.groupby("cell")[column]
        measures[column] = by_cell.mean()
        measures[mcse_of(column)] = by_cell.sem()
    return pd.DataFrame(measures)


def set_contains(rows: pd.DataFrame, value: pd.Series | float) -> pd.Series:
    """Whether each row's confidence set, an interval or two rays, contains `value`."""
    in_gap = (rows["gap_lower"] < value) & (value < rows["gap_upper"])
    return (rows["ci_lower"] <= value) & (value <= rows["ci_upper"]) & ~in_gap


def lengths(rows: pd.DataFrame) -> pd.Series:
    """Return the length of each row's confidence set: ∞ if it is unbounded, NaN if it is absent."""
    outer = rows["ci_upper"] - rows["ci_lower"]
    gap = rows["gap_upper"] - rows["gap_lower"]
    return outer - gap.where(np.isfinite(outer)).fillna(0)


def wilson_interval(share: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Wilson's (1927) 95% score interval for a proportion p of R trials.

    It is (Rp + z²/2 ± z √(Rp(1 − p) + z²/4)) / (R + z²). Unlike p ± z · MCSE, it does not shrink to
    a point at p = 0 or 1.
    """
    centre = count * share + Z95**2 / 2
    half_width = Z95 * np.sqrt(count * share * (1 - share) + Z95**2 / 4)
    return (centre - half_width) / (count + Z95**2), (centre + half_width) / (count + Z95**2)


def mcse_of(measure: str) -> str:
    """Name the column of a measure's MCSE. Extras get a prefix, as they may end in "_mcse"."""
    return f"mcse:{measure}" if measure.startswith(EXTRA) else f"{measure}_mcse"


def with_mcses(*measures: str) -> list[str]:
    """List the columns of these measures, each followed by that of its MCSE."""
    columns = []
    for measure in measures:
        columns += [measure, mcse_of(measure)]
    return columns
