import numpy as np
import pandas as pd
import pytest

from dmlsweep import Data, InputError
from dmlsweep.tables import files


def load(path, **options):
    table = files.read_table(path, ("wage", "trained"), **options)
    return Data.from_frame(table, "wage", "trained")


def assert_same(path, frame, **options):
    found, clean = load(path, **options), Data.from_frame(frame, "wage", "trained")
    for name in "ydx":
        np.testing.assert_allclose(getattr(found, name), getattr(clean, name), rtol=1e-14)
    return found


def plain(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def german(frame):
    swap = str.maketrans(",.", ".,")
    return frame.map(lambda cell: cell if isinstance(cell, str) else f"{cell:,}".translate(swap))


SAVED_AS = {
    "tabs": lambda f: plain(f, sep="\t"),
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


def test_a_stata_quantity_with_one_label_is_not_made_categorical(frame, tmp_path):
    frame.loc[4, "age"] = 99
    labels = {"age": {99: "refused"}}
    frame.to_stata(path := tmp_path / "t.dta", write_index=False, version=118, value_labels=labels)
    with pytest.raises(InputError, match=r"'age' has 99 \('refused'\).*--missing-codes 99"):
        load(path)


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
