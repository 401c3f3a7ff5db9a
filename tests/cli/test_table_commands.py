import io
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmlsweep
from dmlsweep.cli import main
from dmlsweep.sweep.study.grid import Study

ESTIMATE = "estimate data.csv --outcome y --treatment d"
CALIBRATE = "calibrate data.csv --outcome y --treatment d"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds data.csv. Gives its output, or its error message."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        assert main(command.split()) == status
        return capsys.readouterr()[status]

    run("simulate alanazi2022 --set n=150 p=4 --set treatment=binary --seed 1 -o data.csv")
    return run


def test_simulate_writes_what_python_draws(run):
    data = dmlsweep.simulate("alanazi2022", n=150, p=4, treatment="binary", seed=1)
    frame = pd.read_csv("data.csv")
    assert list(frame) == ["y", "d", "x1", "x2", "x3", "x4"]
    np.testing.assert_allclose(frame, np.column_stack([data.y, data.d, data.x]), rtol=1e-6)
    printed = run("simulate alanazi2022 --set n=150 p=4 treatment=binary --seed 1")
    assert printed == Path("data.csv").read_text()


def test_a_write_that_fails_leaves_the_earlier_file_whole(run):
    before = Path("data.csv").read_bytes()
    done = subprocess.run(
        [sys.executable, "-m", "dmlsweep", "simulate", "alanazi2022", "-o", "data.csv"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "could not write" in done.stderr) == (1, True)
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_writing_over_a_file_keeps_its_permissions_and_a_link_to_it(run):
    Path("data.csv").chmod(0o600)
    Path("link.csv").symlink_to("data.csv")
    run("simulate alanazi2022 --set n=7 -o link.csv")
    assert Path("link.csv").is_symlink()
    assert len(pd.read_csv("data.csv")) == 7
    assert Path("data.csv").stat().st_mode & 0o777 == 0o600


def test_a_named_pipe_is_written_to_and_not_replaced(run):
    os.mkfifo("pipe.csv")
    with os.fdopen(os.open("pipe.csv", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        run("simulate alanazi2022 --set n=7 -o pipe.csv")
        assert len(pd.read_csv(reader)) == 7


def test_json_agrees_with_python_and_settings_reach_the_methods_that_have_them(run):
    settings = "--set folds=2 pooling=average learners=lasso,ols --seed 3"
    ols, dml = json.loads(run(f"{ESTIMATE} --method naive-ols --method dsl {settings} --json"))
    data = dmlsweep.Data.from_frame(pd.read_csv("data.csv"))
    fit = dmlsweep.estimate(data, "dsl", seed=3, learners=["lasso", "ols"], repeats=10)
    assert [dml[key] for key in ("estimate", "se", "ci_lower", "ci_upper", "n")] == pytest.approx(
        [fit.estimate, fit.se, *fit.ci, 150]
    )
    assert len(set(dml["split_estimates"])) == 10
    assert dml["robustness_value"] == pytest.approx(fit.robustness_value)
    assert dml["out_of_fold_r2"]["outcome"] == pytest.approx(
        1 - np.mean(fit.residuals["outcome"] ** 2) / data.y.var()
    )
    assert (ols["method"], ols["controls"]) == ("naive-ols", ["x1", "x2", "x3", "x4"])


def test_the_seed_fixes_the_default_method_on_any_number_of_threads(run):
    one, three, other = (
        run(f"{ESTIMATE} --json --repeats 2 {more}")
        for more in ("--threads 1", "--threads 3", "--seed 1")
    )
    assert one == three
    assert json.loads(one)[0]["estimate"] != json.loads(other)[0]["estimate"]


def test_the_table_says_what_was_used(run):
    frame = pd.read_csv("data.csv")
    frame = frame.assign(d=frame.d.map({0: "no", 1: "yes"}), site=frame.index // 5, one=1)
    frame.loc[:2, "x2"] = frame.loc[9, "y"] = np.nan
    frame.to_csv("data.csv", index=False)
    command = f"{ESTIMATE} --method dsl,naive-ols --set learners=lasso,ols --cluster site"
    text, (record, _) = run(command), json.loads(run(f"{command} --json"))
    for part in (
        "treated: yes",
        "x1, x2, x3, x4",
        "one (constant)",
        "30, by site",
        "146 used; 1 dropped without outcome or treatment; 3 dropped for a missing control",
        "x2: 3",
        f"{record['ci_lower']:.3f} to {record['ci_upper']:.3f}",
        "dsl, weights for D",
    ):
        assert part in text
    assert "149 used" in run(f"{command} --missing impute --imputations 2")


def test_each_score_has_a_row(run):
    printed = run(f"{ESTIMATE} --method dml-lasso --set score=partialling-out,instrumented --json")
    assert [row["score"] for row in json.loads(printed)] == ["partialling-out", "instrumented"]


def test_residuals_line_up_with_the_rows_of_the_file(run):
    lines = Path("data.csv").read_text().splitlines()
    lines[3] = lines[3].rpartition(",")[0] + ",NA"
    Path("data.csv").write_text("\n".join(["A title", *lines[:6], "", *lines[6:]]))
    run(f"{ESTIMATE} --method dml-lasso --set learners=ols --residuals out/residuals.csv")
    residuals = pd.read_csv("out/residuals.csv")
    frame = pd.read_csv("data.csv", skiprows=1, skip_blank_lines=False)
    assert residuals.row.tolist() == list(range(3, 154))
    assert residuals.row[residuals.isna().any(axis=1)].tolist() == [5, 8]
    assert residuals["outcome_residual_dml-lasso"].corr(frame.y) > 0.8
    assert residuals["treatment_residual_dml-lasso"].corr(frame.d) > 0.8


def test_the_plot_shows_names_as_text(run):
    Path("data.csv").write_text(Path("data.csv").read_text().replace("y,", r"$\bad{$,", 1))
    run(r"estimate data.csv --outcome $\bad{$ --treatment d --method dml-lasso --plot plot.svg")
    assert r"on $\bad{$" in Path("plot.svg").read_text()


def test_a_terminal_gets_a_progress_bar(run, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    run(f"{ESTIMATE} --method dml-lasso")
    assert "0/10" in terminal.getvalue()


def test_one_refusal_does_not_cost_the_other_results(run, capsys):
    assert main(f"{ESTIMATE} --method oracle-ols,naive-ols --json".split()) == 1
    oracle, ols = json.loads(capsys.readouterr().out)
    assert oracle["estimate"] is None
    assert "true terms" in oracle["error"]
    assert ols["se"] > 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("estimate absent.csv --outcome y --treatment d", "absent.csv"),
        (f"{ESTIMATE} --controls x1,x22", "did you mean 'x2'"),
        (f"{ESTIMATE} --method dml-laso", "did you mean 'dml-lasso'"),
        (f"{ESTIMATE} --set fold=2", "did you mean 'folds'"),
        (f"{ESTIMATE} --set folds", "KEY=VALUE"),
        (f"{ESTIMATE} --residuals data.csv", "would be overwritten"),
        (f"{ESTIMATE} --method naive-ols --residuals r.csv", "cross-fitted"),
        (f"{ESTIMATE} --plot plot.doc", ".png"),
        (f"{CALIBRATE} --truth lazo", "did you mean 'lasso'"),
        ("simulate alanazi2022 --set n=1,000", "without a comma"),
        ("simulate alanazi2022 --set n=010", "leading zeros"),
        ("simulate alanazi2022 --set n=1:30", "expected a number"),
        ("simulate alanazi2022 --set n=[1", "cannot read"),
        ("simulate alanazi", "did you mean 'alanazi2022'"),
    ],
)
def test_bad_arguments_give_a_message(run, command, message):
    assert message in run(command, status=1)


PLUGINS = """from dmlsweep import Estimate
from sklearn.linear_model import Ridge
def rescales(data, rng, se=1.0):
    data.y[:] *= 100
    return Estimate(1.0, se)
def raises(rng, n):
    return 1 / 0
def no_rng(data): ...
ridge = Ridge(alpha=-1)
"""


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{ESTIMATE} --method mine.py", '"file.py:function"'),
        (f"{ESTIMATE} --method mine.py:rescales --set sd=1", "did you mean 'se'"),
        (f"{ESTIMATE} --method mine.py:rescales --set se=-1", "its standard error -1"),
        (f"{ESTIMATE} --method mine.py:raises", "mine.py, line 7: ZeroDivisionError"),
        (f"{ESTIMATE} --method mine.py:no_rng", "def no_rng(data, rng, ...)"),
        (f"{ESTIMATE} --method mine.py:ridge", "callable"),
        (f"{ESTIMATE} --method dml-lasso --set learners=mine.py:ridge", "'alpha'"),
        (f"{CALIBRATE} --method mine.py:rescale", "did you mean 'rescales'"),
        ("simulate mine.py:raises", "n is required"),
        ("simulate mine.py:raises --set n=5", "mine.py, line 7: ZeroDivisionError"),
    ],
)
def test_a_faulty_plugin_gives_a_message(run, command, message):
    Path("mine.py").write_text(PLUGINS)
    assert message in run(command, status=1)


def test_a_plugin_gets_neither_the_repeats_nor_the_data_of_other_methods(run):
    Path("mine.py").write_text(PLUGINS)
    command = f"{ESTIMATE} --json --repeats 2 --method"
    _, after = json.loads(run(f"{command} mine.py:rescales,naive-ols"))
    assert [after] == json.loads(run(f"{command} naive-ols"))


def test_a_plugin_gets_an_exponent_as_a_number(run):
    Path("mine.py").write_text(PLUGINS)
    (fit,) = json.loads(run(f"{ESTIMATE} --json --method mine.py:rescales --set se=1e-3"))
    assert fit["se"] == 0.001


def test_calibrate_writes_a_study_whose_cells_follow_the_tables_content(run):
    def folders(study):
        return {cell["folder"] for cell in Study.load([Path(study)], {}).description()["cells"]}

    options = "--theta 1 --method dml-lasso,oracle-ols -o"
    run(f"{CALIBRATE} {options} a/study.yaml")
    run(f"{CALIBRATE} {options} b/study.yaml")
    pd.read_csv("data.csv")[1:].to_csv("data.csv", index=False)
    run(f"{CALIBRATE} {options} c/study.yaml")
    assert len(folders("a/study.yaml")) == 4
    assert folders("a/study.yaml") == folders("b/study.yaml")
    assert not folders("a/study.yaml") & folders("c/study.yaml")
    assert "exists" in run(f"{CALIBRATE} {options} a/study.yaml", status=1)


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "dmlsweep", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "estimate" in done.stdout
    assert "numpy" not in done.stderr
    assert "pydantic" not in done.stderr
