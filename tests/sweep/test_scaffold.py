"""`dmlsweep init` adds what a folder lacks, and never changes a file that is there."""

import pytest

from dmlsweep.cli import main

FOREIGN_SNAKEFILES = {
    "another workflow": "rule other:\n    shell: 'true'\n",
    "release 0.1.0": "from dmlsweep.sweep.session import Session\nsweep = Session(workflow)\n",
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_init_never_overwrites(tmp_path, capsys):
    command = ["init", str(tmp_path), "--study", "quick"]
    assert main(command) == main(command) == 0
    assert (tmp_path / "slurm/config.yaml").samefile(tmp_path / "profiles/slurm/config.yaml")
    assert not list(tmp_path.rglob("*.smk"))
    for name in ("config.yaml", "profiles/slurm/config.yaml", "workflow/studies/quick.yaml"):
        (tmp_path / name).write_text("mine")
    with (tmp_path / "Snakefile").open("a") as snakefile:
        snakefile.write("rule mine:\n    shell: 'true'\n")
    before = contents(tmp_path)
    assert main(command) == 1
    assert "config.yaml exists" in capsys.readouterr().err
    assert main(["init", str(tmp_path)]) == 0
    assert contents(tmp_path) == before


@pytest.mark.parametrize("origin", FOREIGN_SNAKEFILES)
def test_init_leaves_a_folder_with_a_foreign_snakefile_alone(tmp_path, capsys, origin):
    (tmp_path / "Snakefile").write_text(FOREIGN_SNAKEFILES[origin])
    before = contents(tmp_path)
    assert main(["init", str(tmp_path)]) == 1
    assert "is not dmlsweep's" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["Snakefile"]
    assert contents(tmp_path) == before


def test_init_names_the_nearest_study(tmp_path, capsys):
    assert main(["init", str(tmp_path / "new"), "--study", "quik"]) == 1
    assert "did you mean 'quick'?" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()
