from dmlsweep.cli import main


def test_init_never_overwrites(tmp_path, capsys):
    command = ["init", str(tmp_path), "--study", "quick"]
    assert main(command) == main(command) == 0
    assert (tmp_path / "slurm/config.yaml").samefile(tmp_path / "profiles/slurm/config.yaml")
    (tmp_path / "config.yaml").write_text("mine")
    assert main(command) == 1
    assert "config.yaml exists" in capsys.readouterr().err
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_init_names_the_nearest_study(tmp_path, capsys):
    assert main(["init", str(tmp_path / "new"), "--study", "quik"]) == 1
    assert "did you mean 'quick'?" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()
