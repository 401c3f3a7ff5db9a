"""Tables on a sheet of an Excel workbook."""

import re
import warnings
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import numpy as np
import pandas as pd

from dmlsweep.errors import InputError, unknown
from dmlsweep.tables.columns import MISSING, UNSAVED_FORMULA
from dmlsweep.tables.readers.header import HEAD_ROWS, filled, header_row, named


def read_workbook(path: Path, file: IO[bytes], wanted: set[str], sheet: str | None) -> pd.DataFrame:
    with warnings.catch_warnings():
        # openpyxl warns about formatting that it cannot keep.
        warnings.simplefilter("ignore", UserWarning)
        with pd.ExcelFile(file, engine="openpyxl") as book:
            if sheet is None:
                sheet = _data_sheet(path, book, wanted)
            elif sheet not in book.sheet_names:
                raise unknown("sheet", sheet, book.sheet_names)
            grid = _cells(book, sheet)
            if _has_formulas(file):
                _mark_unsaved(grid, file, book, sheet)
    start = header_row(path, grid.head(HEAD_ROWS).to_numpy().tolist(), wanted)
    grid.index += 1
    return named(grid.iloc[start + 1 :], list(grid.iloc[start]))


def _cells(book: pd.ExcelFile, sheet: str, rows: int | None = None) -> pd.DataFrame:
    return pd.read_excel(
        book, sheet, header=None, nrows=rows, dtype=object, na_values=MISSING, keep_default_na=False
    )


def _data_sheet(path: Path, book: pd.ExcelFile, wanted: set[str]) -> str:
    """The one sheet that has a row with the expected names, or else the fullest."""
    heads = {name: _cells(book, name, HEAD_ROWS) for name in book.sheet_names}
    holding = [
        name
        for name, head in heads.items()
        if any(wanted <= set(filled(row)) for row in head.to_numpy())
    ]
    if len(holding) > 1:
        raise InputError(
            f"{path} has such a table on the sheets {', '.join(map(repr, holding))}; "
            "choose one with --sheet"
        )
    return holding[0] if holding else max(heads, key=lambda name: heads[name].size)


def _has_formulas(file: IO[bytes]) -> bool:
    with ZipFile(file) as archive:
        sheets = (name for name in archive.namelist() if "worksheets/" in name)
        return any(re.search(rb"[<:]f[ >]", archive.read(name)) for name in sheets)


def _mark_unsaved(grid: pd.DataFrame, file: IO[bytes], book: pd.ExcelFile, sheet: str) -> None:
    """A program that writes formulas leaves their values empty, or all zero."""
    from openpyxl import load_workbook

    written = load_workbook(file, read_only=True)[sheet]
    written.reset_dimensions()
    is_formula, is_empty = np.zeros((2, *grid.shape), bool)
    for row, pair in enumerate(zip(written.rows, book.book[sheet].rows, strict=False)):
        for column, (cell, saved) in enumerate(zip(*pair, strict=False)):
            if cell.data_type == "f" and row < grid.shape[0] and column < grid.shape[1]:
                is_formula[row, column] = True
                # A formula that came to "" is saved as text.
                is_empty[row, column] = saved.value is None and saved.data_type == "n"
    mostly_formulas = is_formula.sum(axis=0) > grid.notna().sum().to_numpy() / 2
    all_zero = ((grid == 0).to_numpy() | ~is_formula).all(axis=0)
    grid[is_empty | (is_formula & mostly_formulas & all_zero)] = UNSAVED_FORMULA
