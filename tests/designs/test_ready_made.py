"""The design `files`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dmlsweep import InputError, designs

ACIC = Path(__file__).parents[3] / "shared/acic2016"
RUNS = (1, 2, 10)


def table(run):
    y, d, age = np.random.default_rng(run).normal(size=(3, 60))
    return pd.DataFrame({"y": y, "d": d, "age": age, "town": ["None", "b", "c"] * 20})


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sets").mkdir()
    for run in RUNS:
        table(run).assign(ATE=run / 10).to_csv(f"sets/run{run}.csv")
    # Rows of the data sets alternate.
    stacked = pd.concat([table(run).assign(run=run) for run in RUNS[::-1]]).sort_index(
        kind="stable"
    )
    stacked.to_parquet("all.parquet", row_group_size=50)
    pd.DataFrame({"run": RUNS, "ate": [0.1, 0.2, 1.0]}).to_csv("truth.csv", index=False)


def read(replication, **parameters):
    return designs.draw(designs.built_in_design("files", parameters), None, replication)


@pytest.mark.parametrize(
    "parameters", [{"data": "sets"}, {"data": "all.parquet", "truth": "truth.csv"}]
)
def test_replication_k_reads_data_set_k_exactly(parameters):
    for k, run in enumerate(RUNS):
        data = read(k, **parameters)
        written = table(run)
        assert data.truth == {"ate": run / 10}
        assert data.source.controls == ("age", "town")
        assert np.array_equal(data.y, written["y"])
        assert np.array_equal(data.x[:, 0], written["age"])
        assert len(np.unique(data.x[:, 1:], axis=0)) == 3


def test_no_other_file_is_read():
    Path("sets/run1.csv").write_text("broken")
    assert read(1, data="sets", where={"file": ["run2", "run10"]}).truth == {"ate": 1.0}
    with pytest.raises(InputError, match=r"data set 0 \(file=run1\)"):
        read(0, data="sets")


def test_shared_controls_keep_other_columns_out():
    table(5)[["age"]].rename(columns={"age": "height"}).to_csv("controls.csv", index=False)
    data = read(1, data="all.parquet", truth="truth.csv", controls="controls.csv")
    assert data.names == ("height",)
    assert np.array_equal(data.d, table(2)["d"])


def test_a_truth_table_gives_the_order_and_the_groups():
    rows = ["file,group,sample_att", "run10.csv,,1", "run1.csv,,2", "run1.csv,b,3"]
    Path("sets/truth.csv").write_text("\n".join(rows))
    data = read(1, data="sets", truth="sets/truth.csv")
    assert data.truth == {"ate": 0.1, "sample-att": 2, ("sample-att", None, "b"): 3}


@pytest.mark.parametrize(
    ("truth", "parameters", "message"),
    [
        (None, {"data": "absent"}, "absent does not exist"),
        (None, {"data": "truth.csv"}, "a folder or a .parquet file"),
        (None, {"truth": None}, "which columns tell its data sets apart"),
        (None, {"truth": None, "id": "run"}, "no true effect"),
        (None, {"where": {"run": [1, 3]}}, "no data set has run=3"),
        (None, {"where": {"rum": 1}}, "did you mean 'run'"),
        (None, {"columns": {"outcom": "y"}}, "did you mean 'outcome'"),
        (None, {"columns": {"outcome": "wage"}}, "unknown column 'wage'"),
        (None, {"controls": "truth.csv"}, "60 rows, but `controls` has 3"),
        ("run,ate\n1,0\n7,0", {}, "run=7, which is not in `data`"),
        ("run,ate\n1,0\n1,1", {}, "run=1 twice"),
        ("run,ate\n1,high", {}, "'ate' must hold numbers"),
    ],
)
def test_a_mistake_is_named(truth, parameters, message):
    if truth:
        Path("truth.csv").write_text(truth)
    with pytest.raises(InputError, match=message):
        read(0, **{"data": "all.parquet", "truth": "truth.csv"} | parameters)


def test_rows_are_not_dropped_unasked():
    table(1).assign(ate=0, age=[np.nan, *range(59)]).to_csv("sets/run1.csv", index=False)
    with pytest.raises(InputError, match="1 rows have a missing value"):
        read(0, data="sets")
    assert read(0, data="sets", columns={"missing": "drop"}).n == 59


def test_more_replications_than_data_sets_are_refused():
    design = designs.built_in_design("files", {"data": "sets"})
    designs.check_replications(design, 3)
    with pytest.raises(InputError, match="3 data sets, too few for 4"):
        designs.check_replications(design, 4)


@pytest.mark.skipif(not ACIC.exists(), reason="needs the competition's data")
def test_acic_2016():
    names = {"data": "outcomes.parquet", "controls": "controls.parquet", "truth": "truth.csv"}
    data = read(1, where={"simulation": 1}, **{key: ACIC / name for key, name in names.items()})
    assert (data.n, len(data.source.controls)) == (4802, 58)
    assert data.y.std(ddof=1) == pytest.approx(data.truth["sd_y"], rel=1e-3)
