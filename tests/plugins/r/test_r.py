import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import dmlsweep
from dmlsweep import InputError, plugins
from dmlsweep.core.files import file_hash
from dmlsweep.errors import InfeasibleError

needs_r = pytest.mark.skipif(shutil.which("Rscript") is None, reason="needs R")


@needs_r
def test_lm_agrees_with_least_squares_whatever_is_printed(jobs, data, capfd):
    jobs.write(
        "est.R",
        """
        rm(list = ls(all.names = TRUE)); c <- 3; print("loading")
        my.fit <- function(data, level, d = 1, labels = NULL) {
          cat("noise\\n"); message("more"); system("echo noise"); closeAllConnections()
          model <- lm(data$y ~ data$d + data$x)
          warning("careful, ", labels[2])
          list(estimate = coef(model)[2] * d, ci = confint(model, 2, level), extras = c(p = data$p))
        }
        """,
    )
    from scipy import stats

    fit = dmlsweep.estimate(data, "est.R:my.fit", level=0.9, d=1, labels=["a", "é"])
    design = np.column_stack([data.d, np.ones(30), data.x])
    slopes, squares, *_ = np.linalg.lstsq(design, data.y)
    se = np.sqrt(squares[0] / 25 * np.linalg.inv(design.T @ design)[0, 0])
    assert fit.ci == pytest.approx(stats.t.interval(0.9, 25, slopes[0], se))
    assert (fit.se, fit.extras, fit.warnings) == (None, {"p": 3}, ("careful, é",))
    assert not capfd.readouterr().out


@needs_r
def test_the_documented_example(jobs):
    page = (Path(__file__).parents[3] / "docs/plugins.md").read_text()
    jobs.write("mine.R", re.search(r"```r\n(.*?)```", page, re.DOTALL)[1])
    data = dmlsweep.simulate("mine.R:make", n=400, effect=2, seed=1)
    fit = dmlsweep.estimate(data, "mine.R:fit", level=0.999)
    assert fit.covers(data.true_effect(fit.estimand))
    assert fit.estimate == pytest.approx(dmlsweep.estimate(data, "naive-ols").estimate)


@needs_r
def test_every_field_crosses_both_ways_exactly(jobs):
    jobs.write(
        "both.R",
        """
        keep <- function(data) { kept <<- data; 0 }
        give <- function() {
          back <- kept[c("y", "x", "clusters", "instruments", "sample_weight", "absorb", "groups")]
          truth <- data.frame(estimand = "ate", arm = c("a", "c"), group = c(NA, 2), value = 1:2/3)
          c(back, list(d = factor(kept$arms[kept$d + 1]), baseline = "b", truth = truth))
        }
        """,
    )
    rng = np.random.default_rng(0)
    rows = np.arange(60)
    data = dmlsweep.Data(
        [5e-324, -0.0, 1e150, *rng.normal(size=57)],
        np.array(list("abc"))[rows % 3],
        rng.normal(size=(60, 2)),
        names=("âge", "size"),
        clusters=rows // 2,
        instruments=rng.normal(size=(60, 2)),
        sample_weight=rng.random(60),
        absorb=np.column_stack([rows % 4, rows % 5]),
        groups=rows % 2 + 1,
        baseline="b",
    )
    plugins.method("both.R:keep", {}).run(data, rng, 0.95)
    back = dmlsweep.simulate("both.R:give")
    for name in ("y", "d", "x", "clusters", "instruments", "sample_weight", "absorb"):
        assert getattr(back, name).tobytes() == getattr(data, name).tobytes()
    assert (back.names, back.arms) == (data.names, data.arms)
    assert np.array_equal(back.group_levels[1], data.group_levels[1])
    assert back.truth == {("ate", "a", None): 1 / 3, ("ate", "c", "2"): 2 / 3}


@needs_r
def test_the_forms_of_a_result_and_its_mistakes(jobs, data):
    jobs.write("est.R", "fit <- function(data, code) eval(str2lang(code))")

    def fit(code):
        first = dmlsweep.estimate(data, "est.R:fit", code=code)
        return [(each.estimand, each.estimate, each.se) for each in (first, *first.others)]

    assert fit("2") == [("theta", 2, None)]
    assert fit("c(estimate = 2, se = 1)") == [("theta", 2, 1)]
    for code in (
        "list(ate = list(estimate = 1, se = 3), att = c(estimate = 2, se = 4))",
        "lapply(1:2, \\(k) list(estimate = k, se = k + 2, estimand = c('ate', 'att')[k]))",
        "data.frame(estimand = c('ate', 'att'), estimate = 1:2, se = 3:4)",
    ):
        assert fit(code) == [("ate", 1, 3), ("att", 2, 4)]
    for code, message in {
        "NULL": "not nothing",
        "list(estimate = 1, SE = 2)": "did you mean 'se'",
        "list(estimate = 1:2, se = 1)": "estimate must be one value, not 2",
        "list(1, 2)": "needs a name",
        "list(estimate = NA, se = 1)": "the estimate is nan",
        "list(estimate = 1i)": "not complex",
        "list(estimate = 1, extras = list(f = sum))": "not function",
    }.items():
        with pytest.raises(Exception, match=message):
            fit(code)


@needs_r
def test_a_kept_vector_is_dropped_if_it_was_drawn_and_stays_if_it_was_not(jobs):
    text = """
        kept <- NULL
        fit <- function(data, drawn) {
          if (made <- is.null(kept)) kept <<- if (drawn) rnorm(3) else rep(1, 3)
          sum(kept) * made
        }
        """
    jobs.write("mine.R", text)
    assert all(jobs.shard("mine.R:fit", range(4), drawn=True))
    assert jobs.shard("mine.R:fit", range(4), drawn=False) == [3, 3, 0, 0]


@needs_r
def test_numbers_do_not_depend_on_shards_and_one_process_serves_both_files(jobs):
    jobs.write(
        "design.R",
        """
        set.seed(1); size <- 20; x <- NULL
        make <- function() {
          if (is.null(x)) x <<- rnorm(size)
          list(y = rnorm(size), d = runif(size), x = x, truth = c(ate = Sys.getpid()))
        }
        """,
    )
    jobs.write(
        "est.R",
        """
        size <- rnorm(1)
        fit <- function(data) {
          setwd(tempdir()); RNGkind(normal.kind = "Box-Muller")
          extras <- c(same = data$truth$ate == Sys.getpid(), pid = Sys.getpid())
          list(estimate = size + rnorm(1) + sum(data$y, data$x), extras = extras)
        }
        """,
    )
    jobs.start("est.R:fit", "design.R:make")
    fits = [jobs.replicate("est.R:fit", k, "design.R:make")[0] for k in range(4)]
    assert {(fit.extras["same"], fit.extras["pid"]) for fit in fits} == {(1, fits[0].extras["pid"])}
    assert len({fit.estimate for fit in fits}) == 4
    assert jobs.shard("est.R:fit", [2, 3], "design.R:make") == [fit.estimate for fit in fits[2:]]


@needs_r
def test_the_next_replication_goes_on_after_an_error_or_a_crash(jobs):
    jobs.write(
        "est.R",
        """
        fit <- function(data, code = "0") {
          eval(str2lang(code))
          rnorm(1)
        }
        """,
    )
    (expected,) = jobs.shard("est.R:fit", [0])
    for code, kind, message in [
        ("solve(matrix(0))", Exception, "est.R, line 2: Lapack .* singular"),
        ("stop(errorCondition('too few', class = 'infeasible'))", InfeasibleError, "^too few$"),
        ("numeric(2^50)", MemoryError, "cannot allocate"),
        ("quit(status = 3)", Exception, "R quit with status 3"),
        ("{system('sleep 600 &'); tools::pskill(Sys.getpid(), 11)}", Exception, "R crashed"),
        ("tools::pskill(Sys.getpid(), 9)", MemoryError, "killed"),
    ]:
        with pytest.raises(kind, match=message):
            jobs.replicate("est.R:fit", 1, code=code)
        assert jobs.replicate("est.R:fit", 0)[0].estimate == expected


@needs_r
def test_sourced_files_are_frozen_and_other_reads_are_observed(jobs):
    jobs.write("lib/helpers.R", "value <- function() 1")
    jobs.write("lib/late.R", "late <- 10")
    jobs.write("table.csv", "v\n100\n")
    jobs.write(
        "lib/est.R",
        """
        source("helpers.R"); source(file.path("lib", "late.R"))
        fit <- function(data) {
          saveRDS(0, "own.rds")
          value() + late + read.csv("table.csv")$v + readRDS("own.rds")
        }
        """,
    )
    jobs.start("lib/est.R:fit")
    jobs.write("lib/helpers.R", "value <- function() 2")
    assert jobs.replicate("lib/est.R:fit", 0)[0].estimate == 111
    names = ("lib/late.R", "table.csv")
    assert plugins.dependencies().files == {name: file_hash(name) for name in names}


@needs_r
def test_glmnet_and_its_version(jobs):
    probe = ["Rscript", "-e", "cat(packageDescription('glmnet')$Version)"]
    if (installed := subprocess.run(probe, capture_output=True, text=True)).returncode:
        pytest.skip("needs glmnet")
    jobs.write(
        "est.R",
        """
        library(glmnet)
        fit <- function(data) {
          model <- glmnet(cbind(data$d, data$x), data$y, lambda = 0, thresh = 1e-14)
          list(estimate = coef(model)[2, , drop = FALSE])
        }
        """,
    )
    assert jobs.shard("est.R:fit", [0]) == pytest.approx(
        [jobs.replicate("naive-ols", 0)[0].estimate], abs=1e-5
    )
    versions = plugins.dependencies().versions
    assert versions["R:glmnet"] == installed.stdout
    assert plugins.current_versions([*versions, "R:absent"]) == versions | {"R:absent": None}


@needs_r
def test_r_ends_when_its_job_is_killed(jobs):
    jobs.write("hang.R", "make <- function() { writeLines(tempdir(), 'up'); Sys.sleep(600) }")
    code = "import dmlsweep; dmlsweep.simulate('hang.R:make')"
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True) as job:
        while not Path("up").exists() or not Path("up").read_text():
            assert job.poll() is None
            time.sleep(0.1)
        helpers = psutil.Process(job.pid).children(recursive=True)
        os.killpg(job.pid, signal.SIGKILL)

    def is_running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 120
    while any(map(is_running, helpers)):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert helpers
    assert not Path(Path("up").read_text().strip()).exists()


@needs_r
@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("fit <- function(data) {\n 1 +* 2 }", {}, r"not valid R: est.R:2"),
        ("fitt <- function(data) 1", {}, "did you mean 'fitt'"),
        ("fit = function(data, lambda = c(1, 2), k) 1", {"lam": 1}, "did you mean 'lambda'"),
        ("fit <- function() 1", {}, r"fit <- function\(data, ...\)"),
    ],
)
def test_a_mistake_is_refused_before_it_runs(jobs, text, options, message):
    jobs.write("est.R", text)
    with pytest.raises(InputError, match=message):
        plugins.check("method", "est.R:fit", options)


def test_without_r_the_check_says_so(jobs, data, monkeypatch):
    jobs.write("est.R", "fit <- function(data) 'without R'")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="needs R, but Rscript is not on the PATH"):
        dmlsweep.estimate(data, "est.R:fit")


def test_comments_and_layout_are_no_edit(jobs):
    def revision(text, helper="h <- 1"):
        jobs.write("est.R", f"source('h.R')\n{text}")
        jobs.write("h.R", helper)
        return plugins.revision(plugins.snapshot(Path("est.R")))

    text = "f <- function(a, b) { a - b + nchar('#1') }"
    laid_out = "# It's f.\nf<-function(a,\n b) {\n a -  # less\n b + nchar('#1')\n\n}\n"
    assert revision(text) == revision(laid_out)
    edits = [text.replace("#1", "#2"), text.replace("a - b", "a\n - b")]
    assert len({revision(text), revision(text, "h <- 2"), *map(revision, edits)}) == 4
