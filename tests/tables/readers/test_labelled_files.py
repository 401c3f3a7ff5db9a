"""Stata, SPSS and SAS files: labels say what codes mean, but do not make a quantity a category."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from dmlsweep import Data, InputError
from dmlsweep.tables.readers.files import read_table

SCALE = {1: "poor", 2: "fair", 3: "good", 4: "very good", 5: "excellent"}


@pytest.fixture
def table(frame):
    return pd.DataFrame(
        {"y": frame.wage, "d": (frame.trained == "yes").astype(int), "age": frame.age}
    )


@pytest.fixture(params=["dta", "sav"])
def saved(request, tmp_path):
    def saved(table, labels, **options):
        path = tmp_path / f"table.{request.param}"
        getattr(pyreadstat, f"write_{request.param}")(table, path, variable_value_labels=labels)
        return Data.from_frame(read_table(path), **options)

    return saved


@pytest.mark.parametrize("kind", ["dta", "sav", "por", "xport"])
def test_each_format_gives_the_numbers_back(table, tmp_path, kind):
    table.loc[3, "age"] = np.nan
    path = tmp_path / f"table.{kind.replace('xport', 'xpt')}"
    getattr(pyreadstat, f"write_{kind}")(table, path)
    data = Data.from_frame(read_table(path))
    np.testing.assert_allclose(np.column_stack([data.y, data.d, data.x]), table.dropna())


@pytest.mark.parametrize("labels", [{999: "Refused"}, {59: "59 or older"}, {20: "youngest"}])
def test_a_quantity_with_an_unused_or_an_end_label_stays_a_quantity(table, saved, labels):
    data = saved(table, {"age": labels})
    np.testing.assert_array_equal(data.x[:, 0], table.age)
    assert any("'age' are used as numbers" in note for note in data.source.notes) != (999 in labels)


def test_pandas_own_reading_of_an_unused_label_stays_a_quantity(table, tmp_path):
    table.to_stata(tmp_path / "t.dta", write_index=False, value_labels={"age": {999: "Refused"}})
    assert Data.from_frame(pd.read_stata(tmp_path / "t.dta")).names == ("age",)


def test_a_control_is_a_category_if_every_value_has_a_label(table, saved):
    table["age"] = table.age % 3 + 1
    data = saved(table, {"age": {1: "other", 2: "other", 3: "city", 4: "unused"}})
    assert data.names == ("age=other (1)", "age=other (2)", "age=city")
    assert saved(table, {"age": {1: "low", 3: "high"}}).names == ("age",)


def test_a_labelled_outcome_is_a_scale(table, saved):
    table["y"] = table.age % 5 + 1
    data = saved(table, {"y": SCALE}, controls=[])
    np.testing.assert_array_equal(data.y, table.y)
    assert "1 = poor" in data.source.notes[0]
    table.loc[0, "y"] = 6
    with pytest.raises(InputError, match="--missing-codes 6"):
        saved(table, {"y": SCALE | {6: "Don't know"}}, controls=[])


@pytest.mark.parametrize(("code", "label"), [(999, "Refused"), (-1, "ukjent"), (98, "weiß nicht")])
def test_a_labelled_code_for_no_answer_needs_naming(table, saved, code, label):
    table.loc[:4, "age"] = code
    with pytest.raises(InputError, match=f"--missing-codes {code} "):
        saved(table, {"age": {code: label}})
    data = saved(table, {"age": {code: label}}, missing_codes=[code])
    np.testing.assert_array_equal(data.x[:, 0], table.age[5:])


def test_a_level_may_be_named_by_its_label_or_its_code(table, saved):
    table["d"] = table.age % 3
    labels = {"d": {0: "drug", 1: "none", 2: "diet"}}
    with pytest.raises(InputError, match="--baseline"):
        saved(table, labels)
    for baseline in (1, "1", "none"):
        assert saved(table, labels, baseline=baseline).arms == ("none", "drug", "diet")
