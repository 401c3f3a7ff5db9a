"""However a table was saved, it gives the clean table's numbers or a message that says why not."""

import csv
import io
import re
import sys
from functools import partial
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

from dmlsweep import Data, InputError
from dmlsweep.tables.readers import files, progress, text_files


def load(path, **options):
    table = files.read_table(path, ("wage", "trained"), **options)
    return Data.from_frame(table, "wage", "trained")


def assert_same(path, frame, **options):
    loaded = load(path, **options)
    clean = Data.from_frame(frame, "wage", "trained")
    for name in "ydx":
        np.testing.assert_allclose(getattr(loaded, name), getattr(clean, name), rtol=1e-14)
    return loaded


def plain(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def german(frame):
    swap = str.maketrans(",.", ".,")
    return frame.map(lambda cell: cell if isinstance(cell, str) else f"{cell:,}".translate(swap))


SAVED_AS = {
    "tabs": lambda f: plain(f, sep="\t"),
    "single spaces": lambda f: plain(f, sep=" ", na_rep="NA"),
    "aligned by spaces": lambda f: f.replace("East side", "East").to_string(index=False),
    "semicolons": lambda f: plain(f, sep=";"),
    "decimal commas": lambda f: plain(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: plain(german(f)),
    "thousands points": lambda f: plain(german(f), sep=";"),
    "currency": lambda f: plain(f.assign(wage=f.wage.map("${:,.2f}".format))),
    "title": lambda f: "Wage, trained or not\nExported,2024\n\n" + plain(f),
    "title and semicolons": lambda f: "Survey, 2024\nsep=;\n" + plain(f, sep=";", decimal=","),
    "semicolons in text": lambda f: plain(f).replace("North", "North; far").replace("ü", "ü;"),
    "empty rows": lambda f: plain(f).replace("\n", "\n\n  \n,,,,,\n", 3),
    "spaces": lambda f: plain(f).replace(",", " , "),
    "old line ends": lambda f: plain(f).replace("\n", "\r"),
    "trailing separators": lambda f: plain(f).replace("\n", ",\r\n"),
    "row names": lambda f: f.to_csv(),
    "row names without a heading": lambda f: f.to_csv(sep="\t", index_label=False),
    "capitals": lambda f: plain(f.rename(columns=str.upper)).replace("yes", "YES", 5),
    "typographic minus": lambda f: plain(f).replace("-", "−"),
    "decomposed accents": lambda f: plain(f).replace("ü", "u\u0308", 3),
}


@pytest.mark.parametrize("style", SAVED_AS)
def test_text_files_as_people_save_them(frame, tmp_path, style):
    frame.loc[3, "score"] = np.nan
    path = tmp_path / "table.CSV"
    path.write_bytes(SAVED_AS[style](frame).encode())
    assert_same(path, frame)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_usual_encodings(frame, tmp_path, encoding):
    frame.to_csv(path := tmp_path / "table.csv", index=False, encoding=encoding)
    assert "région=Süd" in assert_same(path, frame).names


def test_other_encodings_give_the_same_numbers_and_can_be_named(frame, tmp_path):
    frame = frame.rename(columns={"région": "регион"}).replace("Süd", "Юг")
    frame.to_csv(path := tmp_path / "table.csv", index=False, encoding="cp1251")
    assert_same(path, frame)
    assert "регион=Юг" in load(path, encoding="cp1251").names


def test_a_workbook_with_notes_and_an_offset_table(frame, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "table.xlsx") as book:
        pd.DataFrame({"Notes": ["wage is monthly"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Data", startrow=2, startcol=1)
    assert_same(path, frame)
    assert files.read_table(path, ["wage"]).index[0] == 4


def test_two_sheets_with_the_table_need_a_choice(frame, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "table.xlsx") as book:
        frame[:60].to_excel(book, sheet_name="2023")
        frame[60:].to_excel(book, sheet_name="2024")
    with pytest.raises(InputError, match="'2023', '2024'"):
        load(path)
    assert_same(path, frame[60:], sheet="2024")


def test_parquet_with_a_named_index(frame, tmp_path):
    frame.set_index("age").to_parquet(path := tmp_path / "table.parquet")
    assert_same(path, frame)


def test_stata_labels_say_which_level_is_treated(frame, tmp_path):
    coded = frame.assign(trained=np.where(frame.trained == "yes", 1, 2))
    labels = {"trained": {1: "yes", 2: "no"}}
    coded.to_stata(path := tmp_path / "t.dta", write_index=False, version=118, value_labels=labels)
    assert_same(path, frame)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.bz2", "t.txt.xz", "t.csv.zip", "t.dat"])
def test_packed_files_and_other_suffixes(frame, tmp_path, name):
    frame.to_csv(path := tmp_path / name, index=False, sep="\t")
    assert_same(path, frame)


def test_a_packed_file_past_the_limit_is_refused(frame, tmp_path, monkeypatch):
    frame.to_csv(path := tmp_path / "t.csv.gz")
    monkeypatch.setattr(files, "MAX_BYTES", path.stat().st_size)
    with pytest.raises(InputError, match="size limit"):
        load(path)


def test_a_given_decimal_mark_overrules_the_usual_one(frame, tmp_path):
    frame = frame[["wage", "trained", "savings"]].assign(wage=frame.wage.astype(int))
    (path := tmp_path / "t.tsv").write_text(plain(german(frame), sep="\t"))
    table = files.read_table(path, decimal=",")
    np.testing.assert_array_equal(
        Data.from_frame(table, "wage", "trained", decimal=",").y, frame.wage
    )


@pytest.mark.parametrize("saved", ["<v />", "<v>0</v>"])
def test_formulas_without_saved_values_are_refused_where_used(frame, tmp_path, saved):
    formulas = frame.assign(twice=[f"=2*C{row + 2}" for row in frame.index])
    formulas.to_excel(written := tmp_path / "written.xlsx", index=False)
    with ZipFile(written) as before, ZipFile(path := tmp_path / "t.xlsx", "w") as after:
        for name in before.namelist():
            after.writestr(name, re.sub(rb"<v ?/>|<v></v>", saved.encode(), before.read(name)))
    with pytest.raises(InputError, match=r"'twice' holds formulas with no saved values.* row 2"):
        load(path)
    assert Data.from_frame(files.read_table(path), "wage", "trained", exclude=["twice"]).p == 6


@pytest.mark.parametrize("style", ["plain", "quoted text", "a separator in text", "padded"])
def test_a_wide_table_reads_like_a_narrow_one(frame, tmp_path, monkeypatch, style):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 30)).round(3)).add_prefix("x")
    frame = frame.join(noise).replace("North", "N, far" if "separator" in style else "North")
    frame.loc[3, "score"] = frame.loc[4, "région"] = np.nan
    quoting = csv.QUOTE_NONNUMERIC if style == "quoted text" else csv.QUOTE_MINIMAL
    text = plain(frame, quoting=quoting, na_rep="NA").replace('"NA"', "NA")
    text = text.replace("\n", "\n\n", 2)
    if style == "padded":
        text = text.replace(",", " ,", 2000)
    (path := tmp_path / "t.csv").write_text(text, encoding="utf-8")
    narrow = files.read_table(path)
    monkeypatch.setattr(text_files, "_MAX_NARROW_COLUMNS", 10)
    if style in ("plain", "quoted text"):
        monkeypatch.delattr(text_files, "_parse_with_pandas")
    pd.testing.assert_frame_equal(files.read_table(path), narrow, check_dtype=False)


@pytest.mark.parametrize("kind", ["csv", "excel", "parquet", "stata"])
def test_reading_a_large_file_shows_progress_on_a_terminal(frame, tmp_path, monkeypatch, kind):
    path = tmp_path / f"t.{ {'excel': 'xlsx', 'stata': 'dta'}.get(kind, kind) }"
    getattr(frame.drop(columns="région"), f"to_{kind}")(path)
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "_MIN_BYTES", 1000)
    monkeypatch.setattr(progress, "tqdm", partial(progress.tqdm, mininterval=0))
    load(path)
    assert re.search(r"reading: +[1-9]\d*%", terminal.getvalue())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", lambda f: "", "is empty"),
        ("t.csv", lambda f: plain(f[:0]), "no rows"),
        (
            "t.csv",
            lambda f: "Title\n" + plain(f).replace("\n", "\nEUR,,,,,\n", 1),
            "'EUR' in row 3",
        ),
        ("t.csv", lambda f: plain(f).replace("East side", "East, far"), "more fields"),
        ("t.csv", lambda f: plain(f, decimal=",").replace('"', ""), "more fields"),
        ("t.csv", lambda f: plain(f) + "1,no,3,4,5,North,7,8,9\n", "line 122"),
        ("t.csv", lambda f: plain(f) + '1,"no,3\n', "cannot read"),
        ("t.csv", lambda f: plain(f) + plain(f), "'wage' in row 122"),
        ("t.txt", lambda f: plain(f, sep=" ").replace(" yes ", "  ", 1), "5 fields for 6 columns"),
        ("t.csv.gz", plain, "cannot read"),
        ("t.csv.bz2", plain, "cannot read"),
        ("t.sav", plain, "cannot read"),
        ("t.sas7bdat", plain, "cannot read"),
        ("t.xlsx", plain, "cannot read"),
        ("t.parquet", plain, "cannot read"),
        ("t.dta", plain, "cannot read"),
        ("t.xls", plain, "save .* as CSV"),
    ],
)
def test_unreadable_files_name_the_cause(frame, tmp_path, name, content, message):
    (path := tmp_path / name).write_text(content(frame), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        load(path)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "huge.csv").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(InputError, match="size limit"):
        load(path)
