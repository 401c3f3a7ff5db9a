"""From a pandas table to a Data: choose the columns and rows, and code them as numbers."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import pandas as pd

from dmlsweep.core.data import Data, check_imputations, check_size
from dmlsweep.errors import InputError, unknown
from dmlsweep.estimators.checks import identification
from dmlsweep.tables.coding.coder import Coder
from dmlsweep.tables.coding.missing import without_codes
from dmlsweep.tables.coding.roles import Finder, Roles, row_names
from dmlsweep.tables.coding.steps import Coding
from dmlsweep.tables.columns import DECIMAL_MARK, Reader, tidy
from dmlsweep.tables.labels import VALUE_LABELS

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
    """Code a table's columns. `source` on the result says what was done.

    controls: all columns without another part, unless given. Text columns are categories.
    exclude: columns that are not to be controls.
    categorical: further controls to treat as categories, whatever they hold.
    cluster: the column that groups dependent rows, for folds and standard errors.
    absorb: columns whose levels are additive fixed effects, such as a panel's unit and period.
    instruments: columns that move the treatment, and the outcome only through it.
    weights: the column of sample weights. Rows of weight zero are dropped.
    by: the column in each of whose levels the effect is also estimated.
    baseline: the treatment's level against which each other one is set, as an arm.
    treated, event: the level of a two-valued treatment or outcome that is coded 1.
    missing: "drop" rows with a missing control, or "impute" them `imputations` times.
        By default they are dropped, unless that would lose over 30% of the rows.
    missing_codes: values that stand for a missing one, such as 999.
    decimal: the decimal mark of numbers written as text, where they leave it open.
    """
    if missing not in (None, "drop", "impute"):
        raise unknown("choice for missing values", missing, ("drop", "impute"))
    if missing == "impute":
        check_imputations(imputations)
    if baseline is not None and treated is not None:
        raise InputError("name either the treated level or the baseline, not both")
    frame, about = _tidied(frame)
    columns = frame.columns.tolist()
    find = Finder(columns)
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
    left_out = row_names(frame) if controls is None else {}
    names = roles.controls(find, columns, controls, {*excluded, *left_out})

    used = frame.columns.isin([*names, *(name for _, name in roles.parts)])
    table, coded_missing = without_codes(
        frame.loc[:, used], _listed(missing_codes), {roles.cluster, roles.weights, *roles.absorb}
    )
    value_labels = {tidy(name): each for name, each in about.get(VALUE_LABELS, {}).items()}
    coder = Coder(Reader(frame, decimal, about.get(DECIMAL_MARK)), roles.categorical, value_labels)
    coding = Coding(table, roles, coder, left_out, arms=baseline is not None)
    coding.read_controls([name for name in names if name != roles.cluster], controls is not None)
    coding.drop_incomplete(missing)
    coding.code_targets(treated, event, baseline)
    coding.absorb(with_cluster=roles.adjusts_for_cluster(names, excluded))
    data = coding.data(imputations, coded_missing)
    identification.check_table(data)
    return data


def _tidied(frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, Any]]:
    """With the names as people read them, and apart from that what its file said of it."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"expected a pandas DataFrame, not {type(frame).__name__}")
    check_size(*frame.shape)
    if len(frame) == 0:
        raise InputError("the table has no rows of data")
    about = frame.attrs
    if frame.shape[1] > _WIDE:
        # A copy joins the columns of one type, so that later steps take them all at once.
        frame = frame.copy()
    frame = frame.set_axis([tidy(name) for name in frame.columns.tolist()], axis="columns")
    # pandas would copy them at every step.
    frame.attrs = {}
    return frame, about


def _listed(values: Any) -> list[object]:
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return list(values) if several else [] if values is None else [values]
