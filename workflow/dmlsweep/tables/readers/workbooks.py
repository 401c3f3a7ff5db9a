"""Read a table from a sheet of an Excel workbook.

A workbook stores each formula with the value that it last had. One that a program wrote may lack
those values, which would pass for missing cells or for zeros. Such cells are marked here, and
refused if their column is used.
"""

import re
import warnings
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import numpy as np
import pandas as pd

from dmlsweep.errors import InputError, unknown
from dmlsweep.tables.cells import MISSING, UNSAVED_FORMULA
from dmlsweep.tables.readers.header import HEAD_ROWS, apply_header, find_header, folded_names


def read_workbook(
    path: Path, file: IO[bytes], expected: set[str], sheet: str | None
) -> pd.DataFrame:
    with warnings.catch_warnings():
        # openpyxl warns about formatting that it cannot keep.
        warnings.simplefilter("ignore", UserWarning)
        with pd.ExcelFile(file, engine="openpyxl") as book:
            if sheet is None:
                sheet = _find_sheet(path, book, expected)
            elif sheet not in book.sheet_names:
                raise unknown("sheet", sheet, book.sheet_names)
            grid = _read_cells(book, sheet)
            if _has_formulas(file):
                _mark_unsaved_formulas(grid, file, book, sheet)
    header_index = find_header(path, grid.head(HEAD_ROWS).to_numpy().tolist(), expected)
    # A spreadsheet numbers its rows from 1.
    grid.index += 1
    return apply_header(grid.iloc[header_index + 1 :], list(grid.iloc[header_index]))


def _read_cells(book: pd.ExcelFile, sheet: str, rows: int | None = None) -> pd.DataFrame:
    return pd.read_excel(
        book, sheet, header=None, nrows=rows, dtype=object, na_values=MISSING, keep_default_na=False
    )


def _find_sheet(path: Path, book: pd.ExcelFile, expected: set[str]) -> str:
    """Find the one sheet that has a row with the expected names, or else take the fullest."""
    heads = {name: _read_cells(book, name, HEAD_ROWS) for name in book.sheet_names}
    matching = [
        name
        for name, head in heads.items()
        if any(expected <= set(folded_names(row)) for row in head.to_numpy())
    ]
    if len(matching) > 1:
        raise InputError(
            f"{path} has such a table on the sheets {', '.join(map(repr, matching))}; "
            "choose one with --sheet"
        )
    if matching:
        return matching[0]
    return max(heads, key=lambda name: heads[name].size)


def _has_formulas(file: IO[bytes]) -> bool:
    """Search the sheets' XML for a formula's tag, which is far faster than loading their cells."""
    with ZipFile(file) as archive:
        sheets = (name for name in archive.namelist() if "worksheets/" in name)
        return any(re.search(rb"[<:]f[ >]", archive.read(name)) for name in sheets)


def _mark_unsaved_formulas(
    grid: pd.DataFrame, file: IO[bytes], book: pd.ExcelFile, sheet: str
) -> None:
    """Write UNSAVED_FORMULA into `grid` wherever a formula's value was never computed."""
    from openpyxl import load_workbook

    # pandas has opened the workbook for its values. This opens it for its formulas.
    formula_sheet = load_workbook(file, read_only=True)[sheet]
    # The size that a sheet declares may be wrong.
    formula_sheet.reset_dimensions()
    value_sheet = book.book[sheet]
    is_formula = np.zeros(grid.shape, bool)
    lacks_value = np.zeros(grid.shape, bool)
    for i, (formulas, values) in enumerate(zip(formula_sheet.rows, value_sheet.rows, strict=False)):
        for j, (cell, saved) in enumerate(zip(formulas, values, strict=False)):
            if cell.data_type == "f" and i < grid.shape[0] and j < grid.shape[1]:
                is_formula[i, j] = True
                # A formula that came to "" is saved with the type of text, not of a number.
                lacks_value[i, j] = saved.value is None and saved.data_type == "n"
    # Some programs save 0 for every formula. That shows as a column of formulas that are all zero.
    mostly_formulas = is_formula.sum(axis=0) > grid.notna().sum().to_numpy() / 2
    formulas_all_zero = ((grid == 0).to_numpy() | ~is_formula).all(axis=0)
    grid[lacks_value | (is_formula & mostly_formulas & formulas_all_zero)] = UNSAVED_FORMULA
