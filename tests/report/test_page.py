import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from dmlsweep.report import figures, latex, write_report, write_summary
from dmlsweep.report.figures import catalogue

NAMES = [
    "<img src=x onerror=\"document.title='run'\">",
    r"_$\nope{$ 50% & #1",
    "=1+1",
    "../../双",
]
MESSAGE = "</td><script>document.title='run'</script>\n\\input{x}"
PROBE = """<script>
const table = document.querySelector("#table-accuracy table");
const column = (i) => [...table.tBodies[0].rows]
  .filter((row) => !row.hidden).map((row) => row.cells[i].textContent);
const bias = [...table.querySelectorAll("button")].find((button) => button.textContent === "Bias");
const seen = {};
bias.click(); seen.ascending = column(1);
bias.click(); seen.descending = column(1);
const box = document.querySelector("#table-accuracy input");
box.value = "=1+1"; box.dispatchEvent(new Event("input")); seen.filtered = column(1);
for (const image of document.images) image.loading = "eager";
addEventListener("load", () => {
  seen.widths = [...document.images].map((image) => image.naturalWidth);
  seen.title = document.title;
  seen.failures = document.querySelector("#table-failures").textContent;
  seen.first = document.querySelector("section").id;
  document.body.textContent = JSON.stringify(seen);
});
</script>"""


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


@pytest.fixture
def without_figures(monkeypatch):
    monkeypatch.setattr(catalogue.Plan, "plots", lambda self: [])


def test_names_stay_text_and_every_figure_says_partial(awkward, monkeypatch):
    texts, save = [], Figure.savefig

    def spy(figure, *args, **options):
        texts.append(" ".join(text.get_text() for text in figure.texts))
        save(figure, *args, **options)

    monkeypatch.setattr(Figure, "savefig", spy)
    write_report(awkward)
    assert len(texts) == len(list(awkward.glob("figures/*.png"))) >= 5
    assert all("Partial results" in text for text in texts)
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


def test_the_page_works_in_chromium(awkward, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    write_report(awkward)
    probed = tmp_path / "probed.html"
    probed.write_text((awkward / "report.html").read_text().replace("</body>", PROBE))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    command = [chromium, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", probed.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))
    assert seen["ascending"][::4] == [NAMES[i] for i in (1, 2, 0, 3)]
    assert seen["descending"][::4] == [NAMES[i] for i in (0, 2, 1, 3)]
    assert seen["filtered"] == ["=1+1"] * 4
    assert len(seen["widths"]) == len(list(awkward.glob("figures/*.png")))
    assert min(seen["widths"]) > 500
    assert seen["title"].startswith("</title>x (partial)")
    assert MESSAGE in seen["failures"]
    assert seen["first"] == "answer"


def test_latex_escapes_every_special_character():
    assert latex.escape("[a_b] 5% & $x^2$ #{~}\n\\y --") == (
        r"{[}a\_b{]} 5\% \& \$x\textasciicircum{}2\$ \#\{\textasciitilde{}\} \textbackslash{}y -{}-"
    )


def test_latex_tables_compile(awkward, without_figures):
    if not (pdflatex := shutil.which("pdflatex")):
        pytest.skip("no pdflatex on PATH")
    write_report(awkward)
    inputs = "".join(rf"\input{{tables/{path.name}}}" for path in awkward.glob("tables/*.tex"))
    preamble = r"\documentclass{article}\usepackage{array,booktabs,longtable,lscape}"
    preamble += r"\DeclareUnicodeCharacter{53CC}{?}"
    (awkward / "paper.tex").write_text(rf"{preamble}\begin{{document}}{inputs}\end{{document}}")
    command = [pdflatex, "-halt-on-error", "-interaction=nonstopmode", "paper"]
    run = subprocess.run(command, cwd=awkward, capture_output=True, errors="replace", timeout=120)
    assert run.returncode == 0, run.stdout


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
    ],
    ids=["empty", "single", "all-failed", "exact", "no-effect-or-se", "huge"],
)
def test_degenerate_results_still_give_a_report(make_results, columns, monkeypatch):
    # Building a figure finds what depends on the data; writing it only takes time.
    monkeypatch.setattr(figures.sheet.Sheet, "save", lambda _, path, *__: path.touch())
    grid = {"design": "alanazi2022", "n": [100, 500], "p": [20, 100]}
    folder = make_results(grids=[grid], estimators=["a", "simple-ols"], draw=lambda *_: columns)
    write_summary(folder)
    write_report(folder)
    assert len(pd.read_csv(folder / "tables" / "accuracy.csv")) == 8
    assert not re.search(r">[^<]*\bnan\b", (folder / "report.html").read_text())


def test_stale_files_go_and_a_users_own_stay(make_results, monkeypatch):
    monkeypatch.setattr(figures.sheet.Sheet, "save", lambda _, path, *__: path.touch())
    folder = make_results(grids=[{"design": "a.py:f", "n": [1, 2]}])
    write_report(folder)
    watched = [folder / "figures" / "sweep-n.png", folder / "tables" / "trimmed-values.tex"]
    watched.append(folder / "figures" / "mine.png")
    watched[-1].touch()
    assert all(path.exists() for path in watched)
    write_report(make_results(replications=5))
    assert [path.exists() for path in watched] == [False, False, True]


def test_weights_and_learner_failures_are_tabulated(make_results, without_figures):
    keys = {"scenario": "mine.py:make n=100", "estimator": "a", "nuisance": "outcome", "fits": 10}
    weights = [
        keys | {"learner": "lasso", "weight": 0.75, "best_count": 8},
        keys | {"learner": "knn", "weight": 0.25, "best_count": 2},
    ]
    columns = {"estimate": [1, 2, 3], "learner_failures": [None, "knn: no", "knn: no"]}
    folder = make_results(weights=weights, draw=lambda *_: columns)
    write_report(folder)

    def row(name):
        return pd.read_csv(folder / "tables" / f"{name}.csv").iloc[0]

    assert list(row("weights")[["lasso_weight", "knn_weight"]]) == [0.75, 0.25]
    assert row("best-learners")["lasso_best_count"] == 8
    assert list(row("failures")[["kind", "count", "first"]]) == ["learner", 2, 1]
    assert row("time")["total"] == 0.75
