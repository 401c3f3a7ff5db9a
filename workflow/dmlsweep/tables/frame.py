"""From a pandas table to a Data: choose the columns and rows, and code them as numbers."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import pandas as pd

from dmlsweep.core.data import Data, check_imputations, check_size
from dmlsweep.errors import InputError, unknown
from dmlsweep.estimators.checks import identification
from dmlsweep.tables.cells import tidy
from dmlsweep.tables.coding.coder import RoleCoder
from dmlsweep.tables.coding.missing import blank_missing_codes
from dmlsweep.tables.coding.roles import ColumnFinder, Roles, row_name_column
from dmlsweep.tables.coding.steps import CodingSteps
from dmlsweep.tables.columns import DECIMAL_MARK, ColumnReader
from dmlsweep.tables.labels import VALUE_LABELS

# Past this many columns, pandas' cost for each column outweighs that of a copy.
_WIDE = 2000


def from_frame(
    frame: pd.DataFrame,
    outcome: str = "y",
    treatment: str = "d",
    controls: Sequence[str] | None = None,
    *,
    exclude: Sequence[str] = (),
    categorical: Sequence[str] = (),
    cluster: str | None = None,
    absorb: Sequence[str] = (),
    instruments: Sequence[str] = (),
    weights: str | None = None,
    by: str | None = None,
    baseline: object = None,
    treated: object = None,
    event: object = None,
    missing: Literal["drop", "impute"] | None = None,
    missing_codes: Sequence[object] = (),
    imputations: int = 20,
    decimal: Literal[".", ","] | None = None,
) -> Data:
    """Code a table's columns as numbers, as `dmlsweep estimate` does.

    Parameters
    ----------
    frame : pandas.DataFrame
        It is not changed. Text columns become categories, and dates become days.
    outcome, treatment : str, default "y" and "d"
        The columns of Y and D.
    controls : sequence of str, optional
        By default, all columns that have no other role.
    exclude : sequence of str, optional
        Columns that are not to be controls.
    categorical : sequence of str, optional
        Further controls to treat as categories, whatever they hold.
    cluster : str, optional
        The column that groups dependent rows, for folds and standard errors.
    absorb : sequence of str, optional
        Columns whose levels are additive fixed effects, such as a panel's unit and period.
    instruments : sequence of str, optional
        Columns that move the treatment, and the outcome only through it.
    weights : str, optional
        The column of sample weights. Rows of weight zero are dropped.
    by : str, optional
        The column in each of whose levels the effect is also estimated.
    baseline : optional
        The treatment's level against which each other one is set, as an arm.
    treated, event : optional
        The level of a two-valued treatment, or outcome, that is coded 1.
    missing : {"drop", "impute"}, optional
        What to do with rows that lack a control. By default they are dropped, unless that would
        lose over 30% of the rows.
    missing_codes : sequence, optional
        Values that stand for a missing one, such as 999.
    imputations : int, default 20
        How many completed copies are pooled, with `missing="impute"`.
    decimal : {".", ","}, optional
        The decimal mark of numbers written as text, where they leave it open.

    Returns
    -------
    Data
        Its `source` says which rows and columns were used, and how they were coded.

    Raises
    ------
    InputError
        If a column is unknown or ambiguous, or the table leaves nothing to estimate.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from dmlsweep import Data
    >>> rng = np.random.default_rng(0)
    >>> frame = pd.DataFrame({"wage": rng.normal(size=90), "age": rng.integers(20, 60, 90)})
    >>> frame["trained"] = rng.choice(["yes", "no"], 90)
    >>> data = Data.from_frame(frame, outcome="wage", treatment="trained")
    >>> data.source.controls, data.source.levels["treatment"]
    (('age',), ('no', 'yes'))
    """
    if missing not in (None, "drop", "impute"):
        raise unknown("choice for missing values", missing, ("drop", "impute"))
    if missing == "impute":
        check_imputations(imputations)
    if baseline is not None and treated is not None:
        raise InputError("name either the treated level or the baseline, not both")
    frame, file_attributes = _tidied(frame)
    columns = frame.columns.tolist()
    find = ColumnFinder(columns)
    roles = Roles(
        find.one(outcome),
        find.one(treatment),
        find.optional(cluster),
        find.several(absorb),
        find.several(instruments),
        find.optional(weights),
        find.optional(by),
        set(find.several(categorical)),
    )
    excluded = find.several(exclude)
    left_out = row_name_column(frame) if controls is None else {}
    names = roles.controls(find, columns, controls, {*excluded, *left_out})

    used = frame.columns.isin([*names, *(name for _, name in roles.assignments)])
    table, coded_missing = blank_missing_codes(
        frame.loc[:, used], _listed(missing_codes), {roles.cluster, roles.weights, *roles.absorb}
    )
    value_labels = {
        tidy(name): each for name, each in file_attributes.get(VALUE_LABELS, {}).items()
    }
    coder = RoleCoder(
        ColumnReader(frame, decimal, file_attributes.get(DECIMAL_MARK)),
        roles.categorical,
        value_labels,
    )
    coding = CodingSteps(table, roles, coder, left_out, arms=baseline is not None)
    coding.read_controls([name for name in names if name != roles.cluster], controls is not None)
    coding.drop_incomplete(missing)
    coding.code_targets(treated, event, baseline)
    coding.absorb(with_cluster=roles.adjusts_for_cluster(names, excluded))
    data = coding.data(imputations, coded_missing)
    identification.check_table(data)
    return data


def _tidied(frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The frame with tidy column names, and the attributes that its file's reader left on it."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"expected a pandas DataFrame, not {type(frame).__name__}")
    check_size(*frame.shape)
    if len(frame) == 0:
        raise InputError("the table has no rows of data")
    file_attributes = frame.attrs
    if frame.shape[1] > _WIDE:
        # A copy joins the columns of one type, so that later steps take them all at once.
        frame = frame.copy()
    frame = frame.set_axis([tidy(name) for name in frame.columns.tolist()], axis="columns")
    # pandas would copy them at every step.
    frame.attrs = {}
    return frame, file_attributes


def _listed(values: Any) -> list[object]:
    if values is None:
        return []
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(values)
    return [values]
