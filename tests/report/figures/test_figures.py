import numpy as np

from dmlsweep.report.figures import catalogue, kinds, palette
from dmlsweep.report.figures.style import Looks
from dmlsweep.report.files import safe_names

DESIGN = {"design": "mine.py:make"}


def plots(analysis, kind):
    return [plot for plot in catalogue.plots(analysis) if plot.kind == kind]


def test_entries_that_form_one_grid_are_joined(analyse):
    grids = [{"n": [1, 2], "p": [3, 4]}, {"n": 1, "p": 5}, {"n": 2, "p": 5, "replications": 3}]
    (family,) = analyse(grids=[DESIGN | grid for grid in grids], replications=5).families
    assert family.axes == {"n": [1, 2], "p": [3, 4, 5]}
    assert len(family.scenarios) == 6


def test_sweeps_through_one_default_stay_apart_and_leave_out_its_extras(analyse):
    grids = [
        DESIGN | {"n": 2, "kind": "a", "estimators": ["a", "extra"]},
        DESIGN | {"n": [3, 1, 2], "kind": "a"},
        DESIGN | {"n": 2, "kind": ["b", "a"]},
    ]
    sweeps = plots(analyse(grids=grids, replications=5), kinds.SWEEP)
    assert sorted(plot.subject for plot in sweeps) == ["kind (n=2)", "n (kind=a)"]
    for plot in sweeps:
        (legend,) = plot.draw().figure.legends
        assert [text.get_text().strip() for text in legend.get_texts()] == ["a"]


def test_a_wild_cell_does_not_flatten_the_rest_and_an_infeasible_one_is_marked(analyse):
    def draw(parameters, name, shared, rng):
        if name == "e0" and parameters["k"] == 4:
            return {"estimate": shared * np.nan, "status": "infeasible"}
        shift = 500 if name == "e0" and parameters["k"] == 3 else parameters["k"] / 10
        return {"estimate": 0.5 + shift + (shared - shared.mean()) / 10, "se": 0.1}

    names = [f"e{i}" for i in range(15)]
    analysis = analyse(grids=[DESIGN | {"k": [1, 2, 3, 4]}], estimators=names, draw=draw)
    (sweep,) = plots(analysis, kinds.SWEEP)
    figure = sweep.draw().figure
    bias = figure.axes[0]
    assert len(figure.axes) == 6 * 3
    assert len({axes.get_ylim() for axes in figure.axes[:3]}) == 1
    assert 0.4 < bias.get_ylim()[1] < 0.6
    assert [text.get_text() for text in bias.texts] == ["500"]
    assert {"^", "x"} <= {line.get_marker() for line in bias.lines}
    np.testing.assert_allclose(bias.lines[1].get_ydata(), [0.1, 0.2, np.nan, np.nan])


def test_a_heat_map_puts_each_scenario_in_its_place(analyse):
    def draw(parameters, name, shared, rng):
        return {"estimate": 0.5 + 10 * parameters["a"] + parameters["b"] + 0 * shared}

    analysis = analyse(grids=[DESIGN | {"a": [2, 1], "b": [1, 2, 3]}], draw=draw, replications=3)
    axes = plots(analysis, kinds.HEAT_MAP)[0].draw().figure.axes[0]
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
    axes = first.draw().figure.axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("size", "Power")
    np.testing.assert_allclose(axes.lines[1].get_ydata(), [0.05, 0.52, 1], atol=0.1)


def test_a_varied_option_gets_a_figure(analyse):
    analysis = analyse(estimators=[{"method": "a", "vary": {"k": [1, 2]}}, "b"], replications=5)
    (plot,) = plots(analysis, kinds.OPTION)
    (legend,) = plot.draw().figure.legends
    assert [text.get_text().strip() for text in legend.get_texts()] == ["a", "b"]


def test_each_dot_of_coverage_lies_in_its_scenarios_named_row(analyse):
    def draw(parameters, *_):
        return {"estimate": 0.5 + (np.arange(10) < parameters["misses"]), "se": 0.1}

    analysis = analyse(grids=[DESIGN | {"misses": [7, 0, 5]}], draw=draw)
    (axes,) = plots(analysis, kinds.COVERAGE)[0].draw().figure.axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    dots = {names[int(y)]: x for line in axes.lines[:2] for x, y in line.get_xydata()}
    assert dots == {"misses=7": 0.3, "misses=0": 1, "misses=5": 0.5}


def test_a_large_study_draws_a_few_figures_of_every_kind():
    many = [kinds.Plot(kind, "", "", 5, None) for kind in kinds.KINDS for _ in range(50)]
    drawn, omitted = kinds.affordable(many, kinds.LARGE + 1)
    assert {plot.kind for plot in drawn} == set(kinds.KINDS)
    assert 5 * len(drawn) <= kinds.PANELS_IF_LARGE
    assert len(drawn) + omitted.total() == len(many)


def test_the_palette_keeps_common_colours_exactly_and_rare_ones_nearly():
    pixels = np.full((200, 256, 4), 255, np.uint8)
    pixels[:50, :, :3], pixels[50:70, :, :3] = (252, 243, 222), (235, 235, 235)
    pixels[100, :, :3], pixels[101, :, 0] = np.arange(256)[:, None], np.arange(256)
    error = np.abs(np.asarray(palette.indexed(pixels).convert("RGBA"), int) - pixels)
    assert not error[:100].any()
    assert 0 < error.max() < 55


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
    ticks = plots(analysis, kinds.SWEEP)[0].draw().figure.axes[-1].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["weighted=False", "weighted=True"]
