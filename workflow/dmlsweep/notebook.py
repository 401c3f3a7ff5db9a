"""Running a study from Python and reading its results: `dmlsweep.run`, `load` and `Results`."""

import io
import random
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dmlsweep import plugins, report
from dmlsweep.core.data import Data
from dmlsweep.errors import InputError, unknown
from dmlsweep.pipeline import launch
from dmlsweep.sweep.store.file_format import crc32, read_record
from dmlsweep.sweep.study import failures

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HOW_TO_GET_TABLES = "run the study, or `dmlsweep report` for what has finished of it"


def run(
    study: str | Path = "config.yaml",
    *,
    cores: int | str | None = None,
    profile: str | Path | None = None,
    **overrides: Any,
) -> "Results":
    """Run or resume a study through Snakemake, and load its results.

    Snakemake starts in the working directory, which needs no Snakefile, and its progress goes to
    the standard error. Only the replications that are not yet stored are computed, so the same
    call resumes a run that was interrupted.

    Parameters
    ----------
    study : str or Path, default "config.yaml"
        The study file.
    cores : int or "all", optional
        How many cores to use. The default is all of them, or what the profile says.
    profile : str or Path, optional
        A Snakemake profile, such as "slurm" in a folder made by `dmlsweep init`.
    **overrides
        Keys of the study file to replace, as in `max_replications=8`.

    Returns
    -------
    Results
        The study's tables, from the folder `<results>/<name>`.

    Raises
    ------
    InputError
        If the study is faulty, or the sweep ends with a failed job.

    Examples
    --------
    >>> from pathlib import Path
    >>> import dmlsweep
    >>> study = '''
    ... name: demo
    ... replications: 20
    ... scenarios:
    ...   - {design: alanazi2022, n: [100, 200], p: 5}
    ... estimators: [simple-ols, naive-ols]
    ... '''
    >>> _ = Path("demo.yaml").write_text(study)
    >>> dmlsweep.run("demo.yaml", cores=1)
    <Results of demo: 2 scenarios, 4 cells, 80 rows>
    >>> Path("results/demo/report.html").exists()
    True
    """
    if cores not in (None, "all") and (not isinstance(cores, Integral) or cores < 1):
        raise InputError(f"cores must be a whole number from 1, or 'all', not {cores!r}")
    return load(launch.run(Path(study).expanduser(), overrides, cores, profile))


def load(folder: str | Path) -> "Results":
    """Read the results of a study that has run. Nothing is computed.

    To load a study that has not finished, run `dmlsweep report` first.

    Parameters
    ----------
    folder : str or Path
        The study's folder, `<results>/<name>`.

    Returns
    -------
    Results
        The study's tables.

    Raises
    ------
    InputError
        If a table is missing or damaged.

    Examples
    --------
    >>> import dmlsweep
    >>> results = dmlsweep.load("results/demo")
    >>> results
    <Results of demo: 2 scenarios, 4 cells, 80 rows>
    >>> sorted(set(results.summary["estimator"]))
    ['naive-ols', 'simple-ols']
    """
    return Results(Path(folder).expanduser())


class Results:
    """The tables of a study, as `dmlsweep.run` and `dmlsweep.load` return them.

    Parameters
    ----------
    folder : Path
        The study's folder, `<results>/<name>`.

    Attributes
    ----------
    replications : pandas.DataFrame
        A row for each estimate of each replication, with its SE, its interval and the true effect,
        `theta`. A replication that failed has a row too.
    summary : pandas.DataFrame
        Bias, RMSE, coverage and the other measures, with their Monte Carlo SEs: a row for each
        scenario, estimator and estimand, and another if the study trims.
    weights : pandas.DataFrame
        Each learner's mean stacking weight, by cell and nuisance. It may be empty.
    scenarios : list of str
        The scenarios' names, as in the tables' `scenario` column.
    study : dict
        The content of study.json, which describes the scenarios, estimators and cells.
    folder : Path
        The absolute path of the study's folder.

    Examples
    --------
    >>> import dmlsweep
    >>> results = dmlsweep.load("results/demo")
    >>> results.study["name"]
    'demo'
    >>> results.replications.groupby(["estimator", "n"]).size().to_dict()
    {('naive-ols', 100): 20, ('naive-ols', 200): 20, ('simple-ols', 100): 20, ...}
    >>> {"bias", "rmse", "coverage"} <= set(results.summary.columns)
    True
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        study = read_record(folder / "study.json")
        if study is None:
            subfolders = sorted(str(path.parent) for path in folder.glob("*/study.json"))
            advice = f"load one of {', '.join(subfolders)}" if subfolders else _HOW_TO_GET_TABLES
            raise InputError(f"{folder} has no intact study.json; {advice}")
        self.study = study
        # All at once, so that a later run cannot leave this object with tables of two studies.
        self.replications = self._read_table("replications")
        self.summary = self._read_table("summary")
        self.weights = self._read_table("weights")

    def _read_table(self, name: str) -> pd.DataFrame:
        path = self.folder / f"{name}.parquet"
        if not path.is_file():
            raise InputError(f"{path} does not exist; {_HOW_TO_GET_TABLES}")
        content = path.read_bytes()
        checksum = self.study.get("checksums", {}).get(path.name)
        is_damaged = checksum is not None and checksum != crc32(content)
        if is_damaged or (name == "summary" and report.summary_is_damaged(self.folder)):
            raise InputError(f"{path} is damaged, or is being written; {_HOW_TO_GET_TABLES}")
        return pd.read_parquet(io.BytesIO(content))

    def __repr__(self) -> str:
        partial = ", partial" if self.study["partial"] else ""
        return (
            f"<Results of {self.study['name']}: {len(self.scenarios):,} scenarios,"
            f" {len(self.study['cells']):,} cells, {len(self.replications):,} rows{partial}>"
        )

    @cached_property
    def scenarios(self) -> list[str]:
        """The scenarios' names, as in the tables' `scenario` column."""
        return [each["scenario"] for each in self.study["scenarios"]]

    def data(self, scenario: str, replication: int) -> Data:
        """Draw again the data set that every estimator saw in one replication.

        This needs the folder `<results>/cells`. It runs the stored text of a plug-in design, so
        call it only on results that you trust.

        Parameters
        ----------
        scenario : str
            One of `scenarios`.
        replication : int
            The replication's number, from 0.

        Returns
        -------
        Data
            The data, from the same seed and from the design as it was when the study ran.

        Raises
        ------
        InputError
            If there is no such replication, or if an upgrade or an edited data file would give
            other numbers.

        Examples
        --------
        >>> import math
        >>> import dmlsweep
        >>> results = dmlsweep.load("results/demo")
        >>> row = results.replications.query("n == 200 and estimator == 'naive-ols'").iloc[7]
        >>> data = results.data(row["scenario"], row["replication"])
        >>> data.x.shape
        (200, 5)
        >>> math.isclose(dmlsweep.estimate(data, "naive-ols").estimate, row["estimate"])
        True
        """
        cells = [cell for cell in self.study["cells"] if cell["scenario"] == scenario]
        if not cells:
            raise unknown("scenario", scenario, self.scenarios)
        count = max(cell["planned"] for cell in cells)
        if not isinstance(replication, Integral) or not 0 <= replication < count:
            raise InputError(f"its replications are 0 to {count - 1}, not {replication!r}")

        # Any cell that has the replication will do. A built-in estimator's is preferred, as it
        # depends on no files of the user's that may have changed since.
        candidates = [cell for cell in cells if replication < cell["planned"]]
        built_in = [cell for cell in candidates if not plugins.is_reference(cell["method"])]
        cell = (built_in or candidates)[0]

        # A plug-in design seeds the global generators, which the caller may be using.
        numpy_state = np.random.get_state()  # noqa: NPY002
        python_state = random.getstate()
        try:
            return failures.redraw(self.folder.parent, cell["folder"], int(replication))
        finally:
            np.random.set_state(numpy_state)  # noqa: NPY002
            random.setstate(python_state)

    def figure(
        self,
        measure: str | Sequence[str],
        against: str,
        *,
        estimators: str | Sequence[str] | None = None,
        where: Mapping[str, Any] | None = None,
        trimmed: bool = False,
    ) -> "Figure":
        """Plot a measure against a parameter, with a line for each estimator.

        Whatever else varies in the study gets a panel for each of its values.

        Parameters
        ----------
        measure : str or list of str
            Measures or extras, such as "bias", "rmse" or "coverage".
        against : str
            A design's parameter, a varied option, or "design", "estimand", "arm" or "group".
        estimators : str or list of str, optional
            The estimators to show, in this order. The default is all of them.
        where : dict, optional
            The values to keep, as in `{"p": 20, "n": [100, 500], "estimand": "ate"}`. Its keys are
            those that `against` takes, "score" and "scenario".
        trimmed : bool, default False
            Whether to show the measures after trimming.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, which `savefig` writes to a file.

        Examples
        --------
        >>> from pathlib import Path
        >>> import dmlsweep
        >>> figure = dmlsweep.load("results/demo").figure("rmse", against="n")
        >>> figure.savefig("rmse.pdf")
        >>> Path("rmse.pdf").exists()
        True
        """
        self._check_unchanged()
        return report.figure(
            self.folder, measure, against, estimators=estimators, where=where, trimmed=trimmed
        )

    def table(
        self,
        measures: str | Sequence[str] = ("bias", "rmse", "coverage", "length"),
        against: str | None = None,
        *,
        estimators: str | Sequence[str] | None = None,
        where: Mapping[str, Any] | None = None,
        trimmed: bool = False,
        mcse: bool = True,
        caption: str | None = None,
        label: str | None = None,
    ) -> str:
        r"""Write measures as a LaTeX table, with a row for each estimator.

        Parameters
        ----------
        measures : str or list of str, default ("bias", "rmse", "coverage", "length")
            Measures or extras.
        against : str, optional
            As for `figure`. Its values are the columns. Without it, the measures are.
        estimators, where, trimmed
            As for `figure`.
        mcse : bool, default True
            Whether to give each Monte Carlo SE, in parentheses.
        caption, label : str, optional
            LaTeX, which is used as it is. With either, the table is a float.

        Returns
        -------
        str
            The table. It needs the package booktabs, and a long one also needs longtable.

        Examples
        --------
        >>> import dmlsweep
        >>> results = dmlsweep.load("results/demo")
        >>> latex = results.table("bias", against="n", caption="Bias by sample size")
        >>> r"\caption{Bias by sample size}" in latex
        True
        >>> "naive-ols" in latex
        True
        """
        self._check_unchanged()
        return report.table(
            self.folder,
            measures,
            against,
            estimators=estimators,
            where=where,
            trimmed=trimmed,
            mcse=mcse,
            caption=caption,
            label=label,
        )

    def _check_unchanged(self) -> None:
        """Figures and tables are made from the folder, which must still match this object."""
        if read_record(self.folder / "study.json") != self.study:
            raise InputError(f"{self.folder} has changed since it was loaded; load it again")
