"""How `Data.from_frame` codes a table's columns, and what it refuses."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import dmlsweep
from dmlsweep import Data, InputError


def code(frame, *controls, **options):
    return Data.from_frame(frame, "wage", "trained", *controls, **options)


def with_cell(column, value, row=4):
    return lambda frame: frame[column].astype(object).mask(frame.index == row, value)


def test_text_and_declared_categories_match_a_formula(frame):
    frame["job"] = frame.age % 4
    reference = smf.ols("wage ~ trained + age + savings + score + région + C(job)", frame).fit()
    data = code(frame, categorical=["job"])
    fit = dmlsweep.estimate(data, "naive-ols")
    assert fit.estimate == pytest.approx(reference.params["trained[T.yes]"])
    assert fit.se == pytest.approx(reference.HC3_se["trained[T.yes]"])
    assert data.names[3:6] == ("région=East side", "région=North", "région=Süd")


@pytest.mark.parametrize(
    ("untreated", "treated"),
    [
        (0, 1),
        (1, 2),
        (-1, 1),
        (0, 10),
        (False, True),
        ("No", "Yes"),
        ("untreated", "treated"),
        ("placebo", "drug"),
        ("None", "Aspirin"),
        ("not eligible", "eligible"),
        ("uninsured", "insured"),
        ("nonsmoker", "Smoker"),
        ("never married", "married"),
        ("usual care", "coaching"),
        ("A", "B"),
    ],
)
def test_the_treated_level_is_recognised_and_can_be_named(frame, untreated, treated):
    expected = frame.trained == "yes"
    frame["trained"] = [treated if value else untreated for value in expected]
    np.testing.assert_array_equal(code(frame).d, expected)
    np.testing.assert_array_equal(code(frame, treated=untreated).d, ~expected)
    np.testing.assert_array_equal(code(frame, treated=str(treated)).d, expected)


def test_a_treatment_declared_categorical(frame):
    treated = frame.trained == "yes"
    for levels in (("drug", "0"), (10, 5)):
        data = code(frame.assign(trained=np.where(treated, *levels)), categorical=["trained"])
        np.testing.assert_array_equal(data.d, treated)
    with pytest.raises(InputError, match="'trained' has 3 levels"):
        code(frame.assign(trained=frame.index % 3), categorical=["trained"])


def test_a_binary_outcome(frame):
    high = frame.wage > frame.wage.median()
    words = frame.assign(wage=np.where(high, "employed", "jobless"))
    assert code(words).source.levels["outcome"] == ("employed", "jobless")
    np.testing.assert_array_equal(code(words, event="employed").y, high)
    np.testing.assert_array_equal(code(frame.assign(wage=100 * high)).y, 100 * high)


def test_dropped_rows_and_columns_are_counted(frame):
    frame = frame.assign(one=1, nothing=np.nan)
    frame.loc[[0, 1], "wage"] = np.nan
    frame.loc[2, "trained"] = None
    frame.loc[[1, 5, 6], "score"] = np.nan
    frame.loc[[6, 7], "région"] = "NA"
    before = frame.copy()
    data = code(frame)
    assert data.source.without_outcome_or_treatment == 3
    assert data.source.missing == {"score": 2, "région": 2}
    assert data.source.incomplete_rows == 3
    assert data.source.left_out == {"nothing": "empty", "one": "constant"}
    assert data.source.rows.tolist() == [3, 4, *range(8, 120)]
    np.testing.assert_array_equal(data.y, frame.wage.iloc[data.source.rows])
    pd.testing.assert_frame_equal(frame, before)


def test_losing_many_rows_needs_a_choice(frame):
    frame.loc[:49, "score"] = np.nan
    with pytest.raises(InputError, match=r"50 of 120 rows \(42%\).*'score' in 50"):
        code(frame)
    assert code(frame, missing="drop").n == 70
    assert code(frame, missing="impute").n == code(frame, exclude=["score"]).n == 120


def test_dates_count_in_days_however_they_are_stored(frame):
    dates = pd.Timestamp("1970-01-01") + pd.to_timedelta(frame.savings // 10, "D")
    for stored in (
        dates,
        dates.dt.date,
        dates.dt.strftime("%Y-%m-%d"),
        dates.dt.tz_localize("UTC"),
        *map(dates.dt.strftime, ("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d%b%Y", "%B %d, %Y")),
        dates.dt.strftime("%d/%m/%Y 00:00"),
    ):
        np.testing.assert_array_equal(
            code(frame.assign(t=stored), "t").x[:, 0], frame.savings // 10
        )


def test_dates_that_leave_the_order_of_day_and_month_open_are_refused(frame):
    frame["t"] = [f"{1 + row % 12}/{1 + row % 7}/2024" for row in frame.index]
    with pytest.raises(InputError, match="'8/1/2024' in row 7, which could be day or month first"):
        code(frame)
    frame.loc[[0, 1], "t"] = "13/1/2024", "1/13/2024"
    with pytest.raises(InputError, match="'1/13/2024' in row 1, which is month first"):
        code(frame)


def test_missing_codes_are_emptied_and_counted_however_they_are_stored(frame):
    frame = frame.assign(site=frame.index // 4 + 990, savings=frame.savings.astype(str))
    frame.loc[0, "age"], frame.loc[1, "wage"] = 999, -99
    frame.loc[2, "savings"], frame.loc[3, "région"] = "999.0", "Unknown"
    data = code(frame, cluster="site", missing_codes=[999, "-99", "unknown"])
    assert data.source.coded_missing == {"wage": 1, "age": 1, "savings": 1, "région": 1}
    np.testing.assert_array_equal(data.x, code(frame[4:], cluster="site").x)


def test_kinds_of_missing_value_and_error_cells(frame):
    frame["age"] = frame.age.astype(str)
    frame.loc[:2, "age"] = ".a", ".Z", "#DIV/0!"
    assert code(frame).source.missing == {"age": 3}


def test_only_controls_are_imputed(frame):
    frame.loc[:1, "région"] = frame.loc[1:4, "score"] = np.nan
    data = code(frame, by="région", missing="impute")
    assert (data.n, np.isnan(data.x).sum(), data.source.dropped_rows) == (118, 3, 2)


def test_no_controls_and_numbered_columns(frame):
    data = Data.from_frame(frame.set_axis(range(6), axis=1), 0, 1, [])
    means = frame.groupby("trained").wage.mean()
    assert dmlsweep.estimate(data, "naive-ols").estimate == pytest.approx(means.yes - means.no)


def test_an_ambiguous_mark_is_settled_by_other_columns_or_by_the_user(frame):
    frame["savings"] = [f"{value:,}" for value in frame.savings]
    with pytest.raises(InputError, match=r"'savings'.*decimal"):
        code(frame)
    assert code(frame, "savings", decimal=".").x.max() > 80_000
    commas = frame.assign(score=frame.score.astype(str).str.replace(".", ","))
    assert code(commas, "savings").x.max() < 1000


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"controls": ["agee"]}, "unknown column 'agee'; did you mean 'age'"),
        ({}, {"controls": ["age", "wage"]}, "'wage' is the outcome"),
        ({}, {"cluster": "trained"}, "'trained' can be only one"),
        ({}, {"instruments": ["age"], "controls": ["age"]}, "'age' is an instrument"),
        ({}, {"instruments": ["age"], "absorb": ["age"]}, "'age' can be only one"),
        ({}, {"baseline": "no", "treated": "yes"}, "not both"),
        ({}, {"weights": "région"}, "'région' must hold numbers"),
        ({"one": 1}, {"by": "one"}, "'one' has 1"),
        ({"one": 1}, {"instruments": "one"}, "instrument 'one' is constant"),
        ({}, {"by": ["age", "score"]}, "one column"),
        ({"trained": lambda f: np.minimum(f.index, 115) // 57}, {"baseline": 0}, "'2' in only 6"),
        ({}, {"treated": "maybe"}, "no level 'maybe'"),
        ({}, {"missing": "mean"}, "unknown choice"),
        ({}, {"missing": "impute", "imputations": 0}, "once leaves confounding"),
        ({"trained": "yes"}, {}, "'trained' is constant"),
        ({"wage": 1.5}, {}, "'wage' is constant"),
        ({"wage": np.nan}, {}, "no row has both"),
        ({"trained": lambda f: f["région"]}, {}, "'trained' has 3 levels"),
        ({"trained": lambda f: f.index < 3}, {}, "too few treated rows.*'trained'"),
        ({"wage": lambda f: f.index < 3}, {}, "too few rows: the outcome 'wage'"),
        ({}, {"cluster": "région"}, "too few clusters in 'région'"),
        (
            {"site": lambda f: f.index // 10, "trained": lambda f: f.index < 20},
            {"cluster": "site"},
            "too few treated clusters",
        ),
        ({"age": with_cell("age", None)}, {"cluster": "age"}, "cluster 'age' is missing in row 4"),
        ({"age": with_cell("age", "unknown")}, {}, "'age'.*'unknown' in row 4"),
        ({"age": with_cell("age", "-")}, {}, "'age'.*'-' in row 4"),
        ({"age": with_cell("age", "12²")}, {}, "'age'.*row 4"),
        ({"score": with_cell("score", np.inf)}, {}, "'score' is infinite in row 4"),
        ({"age": lambda f: f.age.astype(str) + " years"}, {}, "'age'.*without units"),
        ({"région": with_cell("région", "NORTH")}, {}, "'NORTH' and 'North'"),
        ({"who": lambda f: "p" + f.index.astype(str)}, {}, "'who'.*identifier"),
        ({"copy": lambda f: f.trained}, {}, "reproduce the treatment 'trained'.*'copy=yes'"),
        ({"dose": lambda f: (f.trained == "yes") * f.age}, {}, "reproduce the treatment.*'dose'"),
        (
            {"site": lambda f: f.index // 3, "trained": lambda f: f.index // 3 % 2},
            {"categorical": ["site"]},
            "reproduce the treatment.*from 'site'\\.",
        ),
        ({"rest": lambda f: f.wage - f.savings}, {}, "reproduce the outcome 'wage'.*'rest'"),
        ({"log": lambda f: np.log(f.wage).round(3)}, {}, "reproduce the outcome.*'log'"),
        ({"tags": lambda f: [["a", "b"]] * len(f)}, {}, "'tags' holds neither"),
        ({" age": 1}, {}, "2 columns are named 'age'"),
        ({"wage": lambda f: [*f.wage[:-1], f.wage[:-1].sum()]}, {}, "row 119 holds the total"),
    ],
)
def test_refusals_name_the_cause(frame, columns, options, message):
    with pytest.raises(InputError, match=message):
        code(frame.assign(**columns), **options)


def test_only_what_holds_in_every_row_counts_as_reproducing(make_frame):
    frame = make_frame(n=5000)
    for copy in (np.log(frame.wage), frame.wage - frame.savings):
        with pytest.raises(InputError, match="reproduce the outcome"):
            code(frame.assign(copy=copy))
        assert code(frame.assign(copy=copy.mask(frame.index == 7, 0))).n == 5000


def test_more_controls_than_rows_do_not_count_as_reproducing():
    values = np.random.default_rng(0).normal(size=(24, 500))
    values[:, 1] = np.arange(24) < 10
    assert Data.from_frame(pd.DataFrame(values), 0, 1).p == 498


def test_all_columns_of_the_401k_table_reproduce_its_outcome(public_data):
    with pytest.raises(InputError, match=r"reproduce the outcome 'net_tfa'.*'net_nifa'"):
        Data.from_frame(pd.read_csv(public_data / "401k.csv"), "net_tfa", "e401")
