"""The page and its tables, on awkward names and degenerate results."""

import html
import re

import numpy as np
import pandas as pd
import pytest

from dmlsweep.report import write_report, write_summary

NAMES = [
    "<img src=x onerror=\"document.title='run'\">",
    r"_$\nope{$ 50% & #1",
    "=1+1",
    "../../双",
]
MESSAGE = "</td><script>document.title='run'</script>\n\\input{x}"


def draw(parameters, name, shared, rng):
    if name == NAMES[3]:
        return {"estimate": shared * np.nan, "status": "failed", "error": MESSAGE}
    return {"estimate": 0.5 + [10, -2, 9][NAMES.index(name)] + shared / 100, "se": 0.1}


@pytest.fixture
def awkward(make_results):
    grid = {"design": "mine.py:make", "$k/": ["../a", "$b^$", "<i>", "_d"]}
    return make_results(
        grids=[grid], estimators=NAMES, draw=draw, replications=10, name="</title>x", partial=True
    )


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text_and_every_figure_says_partial(awkward, without_rendering):
    write_report(awkward)
    assert len(without_rendering) == len(list(awkward.glob("figures/*.png"))) >= 5
    for figure in without_rendering:
        assert "Partial results" in figure.texts[-1].get_text()
        # A name that was taken for mathematics would fail here.
        figure.draw_without_rendering()
    page = (awkward / "report.html").read_text()
    assert "Partial results" in page
    assert html.escape(NAMES[1]) in page
    assert "<img src=x" not in page
    assert set(re.findall(r'(?:src|href)="(#|data:|[^"]*)', page)) == {"#", "data:"}
    assert "'=1+1" in set(pd.read_csv(awkward / "tables" / "accuracy.csv")["estimator"])
    assert {path.name for path in awkward.parent.rglob("*") if path.is_dir()} == {
        "study",
        "figures",
        "tables",
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "columns",
    [
        {"estimate": []},
        {"estimate": [0.4], "se": 0.1},
        {"estimate": [np.nan] * 3, "status": "failed", "error": "no"},
        {"estimate": [0.5] * 3, "se": 0.0},
        {"estimate": [0.1, 0.2, 0.4], "theta": np.nan},
        {"estimate": [0.1, 1e300, 0.4], "se": [1, np.inf, 1e300]},
        {"estimate": [1e308, -1e308, 1e308, 0.4], "se": [1, 1e308, 0, 1], "extra": 1e308},
        {"estimate": [1e308] * 3, "se": 1},
        {"estimate": [0.1, 0.2, 0.4], "ci_lower": -np.inf, "ci_upper": np.inf, "extra": np.inf},
    ],
    ids=[
        "empty",
        "single",
        "all-failed",
        "exact",
        "no-effect-or-se",
        "huge",
        "largest",
        "all-largest",
        "unbounded",
    ],
)
def test_degenerate_results_still_give_a_report(make_results, columns, without_rendering):
    grid = {"design": "alanazi2022", "n": [100, 500], "p": [20, 100]}
    with np.errstate(all="ignore"):
        folder = make_results(grids=[grid], estimators=["simple-ols"], draw=lambda *_: columns)
    write_summary(folder)
    write_report(folder)
    assert len(pd.read_csv(folder / "tables" / "accuracy.csv")) == 4
    assert not re.search(r">[^<]*\bnan\b", (folder / "report.html").read_text())


def test_the_page_says_what_was_studied(make_results, without_figures):
    ridge = {"method": "f.R:fit", "name": "ridge", "label": r"Ridge $\lambda$ <b>"}
    listed = [ridge | {"vary": {"k": [1, 2]}, "defaults_changed": {"c": 3}}, "oracle-ols"]
    write_report(folder := make_results(grids=[{"design": "d", "n": [20, 10]}], estimators=listed))
    section = re.search(r'id="study">(.*?)<details', (folder / "report.html").read_text(), re.S)[1]
    text = " ".join(re.sub("<.*?>", "", section).split())
    assert "d 2 scenarios: n = 10, 20." in text
    assert "What f.R:fit does (f.R:fit). Set: c=3. Varied: k = 1, 2." in text
    assert "An oracle" in text
    assert r'alt="Ridge $\lambda$ &lt;b&gt;"' in section


def test_weights_and_learner_failures_are_tabulated(make_results, without_figures):
    keys = {"scenario": "mine.py:make n=100", "estimator": "a", "nuisance": "outcome", "fits": 10}
    weights = [
        keys | {"learner": "lasso", "weight": 0.75, "best_count": 8},
        keys | {"learner": "knn", "weight": 0.25, "best_count": 2},
    ]
    columns = {"estimate": [1, 2, 3], "learner_failures": [None, "knn: no", "knn: no"]}
    columns |= {"warnings": ["weak", None, None], "steps": [1, 2, 6]}
    folder = make_results(weights=weights, draw=lambda *_: columns)
    write_report(folder)

    def row(name):
        return pd.read_csv(folder / "tables" / f"{name}.csv").iloc[0]

    assert list(row("weights")[["lasso_weight", "knn_weight"]]) == [0.75, 0.25]
    assert row("best-learners")["lasso_best_count"] == 8
    assert list(row("failures")[["kind", "count", "first"]]) == ["learner", 2, 1]
    assert list(pd.read_csv(folder / "tables" / "failures.csv")["message"]) == ["knn: no", "weak"]
    assert list(row("extras")[["extra", "mean"]]) == ["steps", 3]
    assert row("time")["total"] == 0.75
