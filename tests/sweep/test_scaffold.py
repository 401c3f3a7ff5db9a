import pytest

from dmlsweep.cli import main
from dmlsweep.sweep import scaffold

OLD_SNAKEFILE = "from dmlsweep.sweep.session import Session\n# My own edit.\n"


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


@pytest.mark.parametrize("earlier_upgrades", [0, 1])
def test_init_replaces_copied_rules_and_keeps_them(tmp_path, capsys, earlier_upgrades):
    scaffold.create(tmp_path, None)
    (tmp_path / "config.yaml").rename(tmp_path / "renamed.yaml")
    (tmp_path / "workflow/rules").mkdir()
    (tmp_path / "workflow/rules/mine.smk").write_text("mine")
    (tmp_path / "profiles/slurm/config.yaml").write_text("mine")
    for _ in range(earlier_upgrades):
        (tmp_path / "Snakefile").write_text(OLD_SNAKEFILE + "# Earlier.\n")
        scaffold.create(tmp_path, None)
    untouched = contents(tmp_path)
    (tmp_path / "Snakefile").write_text(OLD_SNAKEFILE)
    (tmp_path / "workflow/rules/reduce.smk").write_text("edited")

    assert main(["init", str(tmp_path)]) == 0
    kept = tmp_path / ("workflow/replaced-2" if earlier_upgrades else "workflow/replaced")
    assert str(kept) in capsys.readouterr().out
    replaced = {kept / "Snakefile": OLD_SNAKEFILE.encode(), kept / "reduce.smk": b"edited"}
    assert contents(tmp_path) == untouched | replaced


def test_init_leaves_another_workflow_alone(tmp_path, capsys):
    (tmp_path / "Snakefile").write_text("rule other:\n    shell: 'true'\n")
    before = contents(tmp_path)
    assert main(["init", str(tmp_path)]) == 1
    assert "is not dmlsweep's" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_init_names_the_nearest_study(tmp_path, capsys):
    assert main(["init", str(tmp_path / "new"), "--study", "quik"]) == 1
    assert "did you mean 'quick'?" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()
