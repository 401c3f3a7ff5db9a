from io import BytesIO
from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image

from dmlsweep.report import figure as public_figure
from dmlsweep.report.figures import catalogue, export, kinds, style
from dmlsweep.report.figures.looks import Looks
from dmlsweep.report.files import safe_names

DESIGN = {"design": "mine.py:make"}


def plots(analysis, kind):
    return [plot for plot in catalogue.plots(analysis) if plot.kind == kind]


def test_entries_that_form_one_grid_are_joined(analyse):
    grids = [{"n": [1, 2], "p": [3, 4]}, {"n": 1, "p": 5}, {"n": 2, "p": 5, "replications": 3}]
    (grid,) = analyse(grids=[DESIGN | grid for grid in grids], replications=5).grids
    assert grid.axes == {"n": [1, 2], "p": [3, 4, 5]}
    assert len(grid.scenarios) == 6


def test_sweeps_through_one_default_stay_apart_and_leave_out_its_extras(analyse):
    grids = [
        DESIGN | {"n": 2, "kind": "a", "estimators": ["a", "extra"]},
        DESIGN | {"n": [3, 1, 2], "kind": "a"},
        DESIGN | {"n": 2, "kind": ["b", "a"]},
    ]
    sweeps = plots(analyse(grids=grids, replications=5), kinds.SWEEP)
    assert sorted(plot.subject for plot in sweeps) == ["kind (n=2)", "n (kind=a)"]
    for plot in sweeps:
        (legend,) = plot.draw().finish().legends
        assert [text.get_text().strip() for text in legend.get_texts()] == ["a"]


def test_an_outlier_does_not_flatten_the_others_and_an_infeasible_one_is_marked(analyse):
    def draw(parameters, name, shared, rng):
        if name == "e0" and parameters["k"] == 4:
            return {"estimate": shared * np.nan, "status": "infeasible"}
        shift = 500 if name == "e0" and parameters["k"] == 3 else parameters["k"] / 10
        return {"estimate": 0.5 + shift + (shared - shared.mean()) / 10, "se": 0.1}

    names = [f"e{i}" for i in range(15)]
    analysis = analyse(grids=[DESIGN | {"k": [1, 2, 3, 4]}], estimators=names, draw=draw)
    (sweep,) = plots(analysis, kinds.SWEEP)
    figure = sweep.draw().finish()
    bias = figure.axes[0]
    assert len(figure.axes) == 6 * 3
    assert len({axes.get_ylim() for axes in figure.axes[:3]}) == 1
    assert 0.4 < bias.get_ylim()[1] < 0.6
    assert [text.get_text() for text in bias.texts] == ["500"]
    assert {"^", "x"} <= {line.get_marker() for line in bias.lines}
    np.testing.assert_allclose(bias.lines[1].get_ydata(), [0.1, 0.2, np.nan, np.nan])


def test_a_heat_map_puts_each_scenario_in_its_square(analyse):
    def draw(parameters, name, shared, rng):
        return {"estimate": 0.5 + 10 * parameters["a"] + parameters["b"] + 0 * shared}

    analysis = analyse(grids=[DESIGN | {"a": [2, 1], "b": [1, 2, 3]}], draw=draw, replications=3)
    axes = plots(analysis, kinds.HEAT_MAP)[0].draw().finish().axes[0]
    assert axes.get_ylabel() == "a"
    assert [label.get_text() for label in axes.get_yticklabels()] == ["1", "2"]
    assert axes.collections[0].get_array().tolist() == [[11, 12, 13], [21, 22, 23]]


def test_histograms_come_raw_and_trimmed_for_each_p_and_score(analyse):
    listed = [{"method": "dsl", "score": ["s", "t"]}, "oracle-ols"]
    analysis = analyse(grids=[DESIGN | {"n": [1, 2], "p": [3, 4]}], estimators=listed)
    assert {plot.subject for plot in plots(analysis, kinds.HISTOGRAM)} == {
        f"p={p}, {score}{version}"
        for p in (3, 4)
        for score in "st"
        for version in ("", ", trimmed")
    }
    looks = Looks(analysis.results)
    assert looks["dsl (s)"].color == looks["dsl (t)"].color != looks["oracle-ols"].color


def test_rmse_goes_against_n_and_power_against_whatever_moves_the_effect(analyse):
    def draw(parameters, name, shared, rng):
        effect = parameters["size"]
        return {"theta": effect, "estimate": effect + shared / 10, "se": 0.1}

    grid = DESIGN | {"n": [10, 20], "size": [0, 0.2, 0.5], "idle": [1, 2]}
    analysis = analyse(grids=[grid], draw=draw)
    assert [plot.subject for plot in plots(analysis, kinds.RMSE)] == ["n (idle=1)", "n (idle=2)"]
    first, _ = plots(analysis, kinds.POWER)
    axes = first.draw().finish().axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("size", "Power")
    np.testing.assert_allclose(axes.lines[1].get_ydata(), [0.05, 0.52, 1], atol=0.1)


def test_a_varied_option_gets_a_figure(analyse):
    analysis = analyse(estimators=[{"method": "a", "vary": {"k": [1, 2]}}, "b"], replications=5)
    (plot,) = plots(analysis, kinds.OPTION)
    (legend,) = plot.draw().finish().legends
    assert [text.get_text().strip() for text in legend.get_texts()] == ["a", "b"]


def test_each_dot_of_coverage_lies_in_its_scenarios_named_row(analyse):
    def draw(parameters, *_):
        return {"estimate": 0.5 + (np.arange(10) < parameters["misses"]), "se": 0.1}

    analysis = analyse(grids=[DESIGN | {"misses": [7, 0, 5]}], draw=draw)
    (axes,) = plots(analysis, kinds.COVERAGE)[0].draw().finish().axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    dots = {names[int(y)]: x for line in axes.lines[:-1] for x, y in line.get_xydata()}
    assert dots == {"misses=7": 0.3, "misses=0": 1, "misses=5": 0.5}


def test_a_large_study_draws_a_few_figures_of_every_kind():
    many = [kinds.PlannedFigure(kind, "", "", 5, None) for kind in kinds.KINDS for _ in range(50)]
    drawn, omitted = kinds.within_budget(many, kinds.LARGE_STUDY + 1)
    assert {plot.kind for plot in drawn} == set(kinds.KINDS)
    assert 5 * len(drawn) <= kinds.PANELS_IF_LARGE
    assert len(drawn) + omitted.total() == len(many)


def test_the_palette_keeps_white_exactly_and_every_estimators_band_visible(analyse):
    names = [f"e{i}" for i in range(12)] + [f"oracle-{i}" for i in range(4)]
    looks = Looks(analyse(estimators=names, replications=2).results)
    colours = np.array([to_rgb(looks[name].color) for name in names])
    bands = np.round(255 * (1 - style.BAND["alpha"] * (1 - colours)))
    pixels = np.full((40, 16, 3), 255, np.uint8)
    pixels[10:20] = 245
    pixels[20:] = bands
    reduced = np.asarray(export.with_palette(Image.fromarray(pixels)).convert("RGB"), int)
    assert (reduced[:10] == 255).all()
    assert np.abs(reduced[-1] - bands).max() < 16
    assert (reduced[-1].min(axis=1) < 240).all()


def test_only_a_heat_map_is_in_full_colour_and_each_figure_is_laid_out_once(analyse, monkeypatch):
    layouts = []
    monkeypatch.setattr(
        ConstrainedLayoutEngine, "execute", lambda _, figure: layouts.append(figure)
    )
    analysis = analyse(grids=[DESIGN | {"n": [1, 2], "p": [3, 4]}], replications=3)
    for kind, mode in ((kinds.HEAT_MAP, "RGB"), (kinds.RMSE, "P")):
        with style.applied():
            figure = plots(analysis, kind)[0].draw().finish()
            png, pdf = export.render(figure, kind)
        assert Image.open(BytesIO(png)).mode == mode
        assert pdf.startswith(b"%PDF")
        assert layouts.count(figure) == 1


@pytest.mark.parametrize("kind", [kinds.RMSE, kinds.COVERAGE, kinds.HEAT_MAP, kinds.COMPARISON])
def test_long_names_neither_overlap_nor_leave_the_figure(analyse, kind):
    names = [f"an-estimator-with-a-very-long-name-indeed-{i}" for i in range(9)]
    grid = DESIGN | {"n": [100, 10000], "shape": ["a rather long value", "b", "c"]}
    analysis = analyse(grids=[grid], estimators=names, replications=5)
    with style.applied():
        figure = plots(analysis, kind)[0].draw().finish("A long title " * 8, "Partial results")
        export.render(figure, kind)
        boxes = [part.get_tightbbox() for part in (*figure.axes, *figure.legends, *figure.texts)]
    for box in boxes:
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


@pytest.mark.parametrize("kind", [kinds.SWEEP, kinds.HEAT_MAP])
def test_long_slanted_labels_do_not_squeeze_the_panels(analyse, kind):
    names = [f"a value with a long name {i}" for i in range(3)]
    grid = DESIGN | {"first": names, "second": names}
    analysis = analyse(grids=[grid], estimators=list("abcd"), replications=3)
    with style.applied():
        figure = plots(analysis, kind)[0].draw().finish()
        figure.draw_without_rendering()
    assert figure.axes[0].bbox.width / figure.dpi > {kinds.SWEEP: 1.6, kinds.HEAT_MAP: 1.2}[kind]


def test_the_reports_curves_are_those_of_the_public_figure(analyse, tmp_path):
    analysis = analyse(grids=[DESIGN | {"n": [1, 2], "p": [3, 4]}], replications=5)
    with style.applied():
        in_report = plots(analysis, kinds.RMSE)[0].draw().finish()
        public = public_figure(tmp_path / "study", "rmse", "n")
        assert export.render(in_report, kinds.RMSE) == export.render(public, kinds.RMSE)


def test_the_measures_of_a_long_run_are_drawn_against_its_first_replications(analyse):
    def draw(*_):
        return {"estimate": 0.5 + np.arange(200.0), "se": 0.1}

    (plot,) = plots(analyse(draw=draw), kinds.PREFIXES)
    bias = plot.draw().finish().axes[0]
    assert (bias.get_xlabel(), bias.get_ylabel()) == ("Replications", "Bias")
    sizes = np.array([10, 20, 30, 50, 100, 200])
    np.testing.assert_allclose(bias.lines[1].get_xydata(), np.c_[sizes, (sizes - 1) / 2])


def test_file_names_are_plain_and_distinct():
    names = safe_names(["a ../B", "a b", "A;b", "a b 2", "a " + "x" * 999])
    assert names[:4] == ["a-b", "a-b_2", "a-b_3", "a-b-2"]
    assert len(names[4]) < 200


def test_every_estimand_gets_its_figures_before_any_group_does(analyse):
    def draw(parameters, name, shared, rng):
        return [{"estimate": shared, "se": 1, "group": group} for group in (None, *"abcd")]

    keys = [["none", "theta"], ["none", "ate"]]
    estimators = [{"method": "a", "keys": keys}, "b"]
    grids = [DESIGN | {"n": [1, 2]}]
    analysis = analyse(grids=grids, estimators=estimators, draw=draw, replications=5)
    first = [plot.subject for plot in plots(analysis, kinds.RMSE)[:3]]
    assert first == ["n (theta)", "n (ate)", "n (theta, group=a)"]
    assert len(plots(analysis, kinds.COVERAGE)) == 1


def test_values_that_do_not_explain_themselves_are_named(analyse):
    analysis = analyse(grids=[DESIGN | {"weighted": [False, True]}], replications=5)
    ticks = plots(analysis, kinds.SWEEP)[0].draw().finish().axes[-1].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["weighted=False", "weighted=True"]
