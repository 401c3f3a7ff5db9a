"""The public `figure` and `table`, and whether LaTeX compiles the tables."""

import shutil
import subprocess
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from dmlsweep.errors import InputError
from dmlsweep.report import figure, table, write_report
from dmlsweep.report.tables import latex

LABEL = r"Ridge & $\hat\theta_{\lambda}$"
ESTIMATORS = [
    {"method": "f.R:fit", "name": "ridge", "label": LABEL, "vary": {"k": [1, 10, 100]}},
    {"method": "ols", "name": r"_$\nope{$ 50% θ"},
    {"method": "bad", "label": r"$\input{x}$"},
]
ERRORS = np.array([-0.01, 0.01])


def draw(parameters, name, *_):
    """The bias is 1 / n + p, and for ridge k more."""
    k = int(name.partition("=")[2] or 0)
    estimates = 0.5 + 1 / parameters["n"] + parameters["p"] + k + ERRORS
    return {"estimate": estimates, "se": 0.1, "steps": 10.0 * k + ERRORS}


@pytest.fixture(scope="module")
def folder(write_study, tmp_path_factory):
    grid = {"design": "d", "n": [100, 10, 1000], "p": [0, 1]}
    return write_study(tmp_path_factory.mktemp("study"), [grid], ESTIMATORS, 2, draw)


def curves(axes):
    return {
        line.get_label(): line.get_xydata()
        for line in axes.lines
        if "child" not in line.get_label()
    }


def test_a_figure_holds_the_measure_at_each_value_of_the_parameter(folder):
    made = figure(SimpleNamespace(folder=folder), "bias", "n", estimators="ridge", where={"k": 1})
    assert isinstance(made, Figure)
    assert [axes.get_title() for axes in made.axes] == ["p=0", "p=1"]
    assert made.axes[0].get_ylim() == made.axes[1].get_ylim()
    assert made.axes[0].get_xscale() == "log"
    expected = [[10, 2.1], [100, 2.01], [1000, 2.001]]
    np.testing.assert_allclose(curves(made.axes[1])[f"{LABEL} k=1"], expected)


def test_all_panels_of_a_measure_put_a_value_at_the_same_height(folder):
    first, second = figure(folder, "rmse", "n").axes
    assert first.get_yscale() == "log"
    heights = [axes.transData.transform([100, 5])[1] for axes in (first, second)]
    assert heights[0] == pytest.approx(heights[1])


def test_against_an_option_its_variants_join_and_other_estimators_are_horizontal(folder):
    made = figure(str(folder), ["bias", "steps"], "k", where={"n": 10, "p": 0})
    bias, steps = map(curves, made.axes)
    np.testing.assert_allclose(bias[LABEL], [[1, 1.1], [10, 10.1], [100, 100.1]])
    np.testing.assert_allclose(bias[r"\$\input{x}\$"], [[1, 0.1], [10, 0.1], [100, 0.1]])
    np.testing.assert_allclose(steps[LABEL][:, 1], [10, 100, 1000])
    made.savefig(pdf := BytesIO(), format="pdf")
    assert b"/Type3" not in pdf.getvalue()


def test_a_sweep_of_one_parameter_at_a_time_gives_one_panel(make_results):
    grids = [{"design": "d", "n": [1, 2], "p": 3}, {"design": "d", "n": 1, "p": [4, 5]}]
    assert len(figure(make_results(grids=grids, replications=3), "rmse", "n").axes) == 1


def test_a_ragged_grid_keeps_its_short_row(make_results):
    grids = [{"design": "d", "n": [1, 2], "p": 3}, {"design": "d", "n": 1, "p": 4}]
    assert "p=4" in table(make_results(grids=grids, replications=3), "rmse", "n")


def test_estimands_get_panels_and_can_be_chosen(make_results):
    def two(*_):
        return [{"estimate": ERRORS + i, "estimand": e} for i, e in enumerate(["ate", "att"])]

    folder = make_results(grids=[{"design": "d", "n": [1, 2]}], draw=two)
    titles = [axes.get_title() for axes in figure(folder, "mean", "n").axes]
    assert titles == ["estimand=ate", "estimand=att"]
    assert "a & 1.000 & 1.000" in table(folder, "mean", "n", where={"estimand": "att"}, mcse=False)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"measure": "rmes"}, "did you mean 'rmse'"),
        ({"against": "N"}, "did you mean 'n'"),
        ({"estimators": ["rigde k=1"]}, "did you mean 'ridge k=1'"),
        ({"estimators": []}, "empty"),
        ({"where": {"P": 1}}, "did you mean 'p'"),
        ({"where": {"p": 7}}, "no chosen cell has p=7; they have 0, 1"),
    ],
)
def test_a_mistaken_argument_is_named(folder, arguments, message):
    with pytest.raises(InputError, match=message):
        figure(folder, **{"measure": "rmse", "against": "n"} | arguments)


def test_a_table_has_the_measures_or_a_parameter_across(folder):
    lines = table(folder, ["bias", "coverage"], where={"n": 10, "p": 1, "k": 10}).splitlines()
    assert r"Estimator & Bias & Coverage \\" in lines
    assert r"Ridge \& $\hat\theta_{\lambda}$ k=10 & 11.100 (0.010) & 0.000 (0.000) \\" in lines
    text = table(folder, "bias", "n", estimators=["bad", "ridge k=1"], mcse=False, caption="$x$")
    assert r"Estimator & n=10 & n=100 & n=1000 \\" in text
    assert text.index("p=1; Bias") < text.index(r"\}\$ & 1.100 & 1.010 & 1.001 \\")
    assert r"\caption{$x$}" in text
    assert r"\input" not in text


def test_latex_escapes_every_special_character():
    assert latex.escape("[a_b] 5% & $x^2$ #{~}\n\\y --") == (
        r"{[}a\_b{]} 5\% \& \$x\textasciicircum{}2\$ \#\{\textasciitilde{}\} \textbackslash{}y -{}-"
    )


def compile_latex(folder, packages, body):
    if not (pdflatex := shutil.which("pdflatex")):
        pytest.skip("no pdflatex on PATH")
    preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}"
    (folder / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    command = [pdflatex, "-halt-on-error", "-interaction=nonstopmode", "paper"]
    run = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", timeout=300)
    assert run.returncode == 0, run.stdout
    return run.stdout


def test_compact_tables_compile_with_booktabs_alone_and_fit_the_page(folder, tmp_path):
    tables = [
        table(folder, caption="Long", label="tab:long", where={"p": 0}),
        table(folder, ["rmse", "steps"], "n"),
        table(folder, "length", "k"),
    ]
    assert "Overfull" not in compile_latex(tmp_path, "booktabs", "\n\\noindent ".join(tables))


def test_the_reports_tables_compile(make_results, without_figures):
    def awkward(parameters, name, shared, rng):
        status = np.where(np.arange(len(shared)) % 2, "ok", "failed")
        rows = {"status": status, "error": "</td>\n\\input{x}", "estimate": shared, "[x]_1": -1.0}
        return rows | {"ci_lower": -np.inf, "ci_upper": 9.0, "arm": "$a_"}

    grid = {"design": "mine.py:make", "$k/": ["../a", "$b^$", "<i>", "_d", "*", "[", "#", "~", "%"]}
    folder = make_results(grids=[grid], estimators=ESTIMATORS, draw=awkward, partial=True)
    write_report(folder)
    assert "longtable" in (folder / "tables" / "overview.tex").read_text()
    inputs = "".join(rf"\input{{tables/{path.name}}}" for path in folder.glob("tables/*.tex"))
    compile_latex(folder, "array,booktabs,longtable,lscape", inputs)
