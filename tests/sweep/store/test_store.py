"""The store keeps every bit, notices any damage, and opens what each release wrote."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sweep_project import Project

from dmlsweep import designs
from dmlsweep.errors import InputError
from dmlsweep.sweep.store import file_format
from dmlsweep.sweep.store.rows import SCHEMA, Rows, combine, to_table
from dmlsweep.sweep.study.plan import Plan

RELEASED = sorted(Path(__file__).with_name("stores").glob("*"))


def rows(*triples):
    listed = [
        {"replication": r, "status": status, "estimate": value} for r, status, value in triples
    ]
    return Rows(to_table(listed), {})


def test_every_float_and_any_text_is_stored_exactly():
    bits = np.random.default_rng(0).integers(0, 2**64, 5000, dtype=np.uint64).view(float)
    values = [*bits[np.isfinite(bits)].tolist(), 5e-324, 0.1, np.inf, -np.inf, None]
    table = to_table([{"estimate": value, "error": 'é\n"\0\udcff'} for value in values])
    assert table["estimate"].to_pylist() == values
    assert table["error"][0].as_py() == 'é\n"\0?'


def test_a_table_built_from_buffers_equals_pyarrows():
    weight = {"nuisance": "y", "learner": "é", "weight": None, "best_count": 2}
    listed = [
        {"replication": 0, "arm": "", "extras": [{"name": "a", "value": 1.5}], "weights": []},
        {"replication": 1, "estimate": -2.0},
        {"arm": "b", "extras": [], "weights": [weight, {**weight, "weight": 0.25}]},
    ] * 3
    table = to_table(listed)
    table.validate(full=True)
    assert table.equals(pa.Table.from_pylist(listed, SCHEMA))


def test_a_shard_job_does_not_import_pandas(project):
    project.edit(estimators=["simple-ols"])
    plan = Plan(project.study())
    plan.freeze()
    command = [sys.executable, "-X", "importtime", "-m", "dmlsweep", "job", "shard"]
    job = subprocess.run(
        [*command, plan.jobs[0].output], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in job.stderr.splitlines()}
    assert "pyarrow" in imported
    assert "pandas" not in imported


def test_duplicates_are_dropped_and_a_result_beats_a_failure():
    first = rows((2, "failed", None), (2, "failed", None), (3, "ok", 0.3), (3, "ok", 3.0))
    second = rows(*((r, "ok", value) for r in range(5) for value in (r / 10, float(r))))
    table = combine([first, second], range(1, 4)).table
    assert table["estimate"].to_pylist() == [0.1, 1.0, 0.2, 2.0, 0.3, 3.0]


def test_a_flipped_bit_in_the_numbers_is_noticed(project):
    (job,) = project.run_here().jobs
    content = bytearray(job.output.read_bytes())
    content[content.index(np.float64(project.rows()[3]["estimate"]).tobytes())] ^= 1
    job.output.write_bytes(content)
    assert len(project.run_here().jobs) == 1
    project.assert_recovered(project.saved(), redone=0)


def test_no_flipped_bit_passes_for_a_result(project):
    project.edit(replications=2)
    (job,) = project.run_here().jobs
    intact = job.output.read_bytes()
    assert file_format.read_table(intact, job.output, range(2))
    # Every bit of the format's digit and of the file's end, and one of each other byte.
    digit = intact.index(b'"format": 2') + 10
    for position in range(len(intact)):
        every_bit = position == digit or position > len(intact) - 30
        for bit in range(8) if every_bit else [position % 8]:
            damaged = bytearray(intact)
            damaged[position] ^= 1 << bit
            assert file_format.read_table(bytes(damaged), job.output, range(2)) is None


def test_no_flipped_bit_passes_for_a_pilots_choice(tmp_path):
    path = tmp_path / "pilot.json"
    file_format.write_record(path, {"options": {"learners": ["lasso"]}})
    intact = path.read_bytes()
    assert file_format.read_record(path)["options"] == {"learners": ["lasso"]}
    for position in range(8 * len(intact)):
        damaged = bytearray(intact)
        damaged[position // 8] ^= 1 << position % 8
        path.write_bytes(damaged)
        assert file_format.read_record(path) is None


def test_each_file_says_what_wrote_it(project):
    (job,) = project.run_here().jobs
    header = json.loads(pq.read_metadata(job.output).metadata[b"dmlsweep"])
    assert header["format"] == file_format.FORMAT
    assert (
        header["cell"]["parameters"]
        == designs.built_in_design("alanazi2022", {"n": 40, "p": 3}).parameters
    )
    assert (
        header["versions"]["numpy"] == project.described()["versions"]["numpy"] == [np.__version__]
    )


def test_a_later_format_is_refused_rather_than_overwritten(project):
    (job,) = project.run_here().jobs
    table = pq.ParquetFile(job.output).read()
    pq.write_table(table.replace_schema_metadata({"dmlsweep": '{"format": 3}'}), job.output)
    with pytest.raises(InputError, match="later dmlsweep"):
        Plan(project.study())


@pytest.mark.parametrize("released", RELEASED, ids=lambda path: path.name)
def test_a_store_from_each_release_opens_and_resumes(tmp_path, released):
    values = json.loads((released / "study.json").read_text())
    project = Project(tmp_path, **values)
    shutil.copytree(released, tmp_path, dirs_exist_ok=True)
    saved = project.saved()
    cells = len(values["estimators"])
    assert len(saved) >= cells * 6
    assert sum(job.replications for job in project.run_here().jobs) == cells * 2
    numbers = project.numbers()
    fresh = project.undisturbed()
    assert not project.described()["partial"]
    assert saved < {estimate for estimate, _ in numbers.values()}
    # The store was written on another machine, whose last bits may differ.
    assert numbers.keys() == fresh.keys()
    stored, expected = (np.array([each[key] for key in fresh], float) for each in (numbers, fresh))
    np.testing.assert_allclose(stored, expected, rtol=1e-5)
