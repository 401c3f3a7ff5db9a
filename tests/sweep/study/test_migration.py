"""A store that release 0.1.0 wrote is kept, but for the cells whose rows would differ today."""

import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from scipy import stats

from dmlsweep.cli import main
from dmlsweep.errors import InputError
from dmlsweep.sweep.store import clean, file_format
from dmlsweep.sweep.study.plan import Plan
from dmlsweep.sweep.worker import audit
from dmlsweep.sweep.worker import job as worker

WRITTEN_BY_0_1_0 = Path(__file__).with_name("format_1")
RECOMPUTED = {"exact-t", "seeds-on-import", "reads-a-file", "clustered"}


@pytest.fixture
def old(project):
    shutil.copytree(WRITTEN_BY_0_1_0, project.folder, dirs_exist_ok=True)
    project.edit(**yaml.safe_load((project.folder / "config.yaml").read_text()))
    return project


def keep_only(project, name):
    first = project.values["scenarios"][0]
    project.edit(
        scenarios=[first], estimators=[e for e in project.values["estimators"] if e["name"] == name]
    )


def estimators_with_jobs(plan):
    folders = {job.cell.folder for job in plan.jobs}
    return {e.estimator.label for e in plan.study.entries if e.cell.folder in folders}


def assert_as_from_an_empty_store(project):
    # The store was written on another machine, whose last bits may differ.
    fresh = project.undisturbed()
    assert project.numbers() == {key: pytest.approx(pair, rel=1e-5) for key, pair in fresh.items()}


def test_only_cells_that_would_differ_are_computed_again(old):
    before = old.stored_bytes()
    assert estimators_with_jobs(Plan(old.study(), dry_run=True)) == RECOMPUTED
    assert main(["status"]) == 0
    assert old.stored_bytes() == before
    assert len(list(old.results.glob("cells/*"))) == len(old.study().entries)

    assert estimators_with_jobs(old.run_here()) == RECOMPUTED
    assert_as_from_an_empty_store(old)
    for row in old.rows():
        distribution = stats.t(9) if row["estimator"] in ("exact-t", "clustered") else stats.norm
        assert row["ci_upper"] - row["estimate"] == pytest.approx(
            distribution.ppf(0.975) * row["se"]
        )
    after = old.stored_bytes()
    assert all(after[path] == before[path] for path in before if path.suffix == ".parquet")
    unused = clean.find_unused(old.results, old.study().cells)
    assert ["0.1.0" in each.reason for each in unused] == [True] * len(RECOMPUTED)


def test_clean_keeps_an_old_store_that_was_moved_into_a_new_folder(old):
    """Release 0.1.0 left no record of an unfinished study there, so its study file must do."""
    before = old.stored_bytes()
    shutil.copy("config.yaml", "moved.yaml")
    old.edit(name="new", seed=99)
    assert main(["clean", "--yes"]) == 0
    assert old.stored_bytes() == before
    Path("moved.yaml").unlink()
    assert main(["clean", "--yes"]) == 0
    assert not old.stored_bytes()


def test_a_job_that_the_old_release_planned_adds_nothing(old):
    (folder,) = old.results.glob("cells/clustered_*")
    with pytest.raises(InputError, match="dmlsweep has changed"):
        worker.run_shard(folder / "000004-000005.parquet", 6, 1)


def test_a_verdict_is_reached_once(old, monkeypatch):
    old.run_here()
    monkeypatch.delattr(audit, "replay")
    assert Plan(old.study()).tables_are_current


@pytest.mark.parametrize("writes", [1, 6, 13, 16])
def test_a_migration_that_is_killed_goes_on(old, monkeypatch, writes):
    write = file_format._write
    left = iter(range(writes))

    def until_killed(path, content):
        if next(left, None) is None:
            raise KeyboardInterrupt
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(file_format, "_write", until_killed)
        with pytest.raises(KeyboardInterrupt):
            old.run_here()
    assert estimators_with_jobs(old.run_here()) <= RECOMPUTED
    (exact,) = (entry for entry in old.study().entries if entry.estimator.label == "exact-t")
    assert old.study().rows(exact).table["degrees_of_freedom"].to_pylist() == [9] * 4
    assert not old.described()["partial"]


def test_a_kept_cell_grows_and_survives_a_new_docstring(old):
    keep_only(old, "plain")
    old.write("mine.py", (old.folder / "mine.py").read_text().replace("A mean", "The mean"))
    old.edit(replications=6)
    assert [job.replications for job in old.run_here().jobs] == [2]
    assert_as_from_an_empty_store(old)


def test_a_broken_installation_decides_nothing(old, monkeypatch):
    keep_only(old, "plain")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "statistics", None)
        with pytest.raises(InputError, match=r"cannot check .* ModuleNotFoundError"):
            old.run_here()
    assert not old.run_here().jobs


def test_a_dry_run_leaves_long_replays_to_the_sweep(old, monkeypatch):
    monkeypatch.setattr(audit.ReplayBudget, "READ_ONLY_SECONDS", 0)
    monkeypatch.delattr(audit, "replay")
    assert "still to be checked: 6 cells" in Plan(old.study(), dry_run=True).summary()


def test_a_number_that_a_full_disk_changed_is_computed_again(old):
    keep_only(old, "least-squares")
    (shard,) = old.results.glob(f"cells/{old.study().entries[0].cell.folder}/*.parquet")
    table = pq.ParquetFile(shard).read()
    rows = table.to_pylist()
    rows[1].update(
        estimate=0.62, learner_failures="lasso: OSError: [Errno 122] Disk quota exceeded"
    )
    pq.write_table(pa.Table.from_pylist(rows, table.schema), shard)
    assert [job.replications for job in old.run_here().jobs] == [1]
    assert_as_from_an_empty_store(old)


def test_a_flipped_bit_in_an_old_footer_gives_no_other_rows():
    path = min(WRITTEN_BY_0_1_0.rglob("*.parquet"))
    intact = path.read_bytes()
    rows, _ = file_format.read_table(intact, path, range(4))
    footer = len(intact) - 8 - pq.read_metadata(path).serialized_size
    for position in range(8 * footer, 8 * intact.index(b'{"format"')):
        damaged = bytearray(intact)
        damaged[position // 8] ^= 1 << position % 8
        parsed = file_format.read_table(bytes(damaged), path, range(4))
        assert parsed is None or parsed[0].equals(rows)
