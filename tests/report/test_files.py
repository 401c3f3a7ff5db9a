"""The report follows the tables' content, and touches no file of the user's."""

import os
import subprocess
import sys

import pytest

from dmlsweep.report import discard, files, is_current, page, write_report, write_summary

pytestmark = pytest.mark.usefixtures("without_rendering")


@pytest.fixture
def folder(make_results, without_rendering):
    write_report(folder := make_results(replications=5))
    return folder


def listing(folder):
    return {path.name for name in files.FOLDERS for path in (folder / name).iterdir()}


def test_a_report_is_current_by_content_whatever_the_clocks_say(folder, make_results):
    os.utime(folder / "report.html", (0, 0))
    assert is_current(folder)
    for name in files.SOURCES:
        before = (folder / name).read_bytes()
        (folder / name).write_bytes(before + b" ")
        os.utime(folder / name, (0, 0))
        assert not is_current(folder)
        (folder / name).write_bytes(before)
        assert is_current(folder)
    (folder / "figures" / "coverage.png").unlink()
    assert not is_current(folder)
    assert not is_current(folder / "absent")


def test_an_old_report_does_not_outlast_new_tables(folder, make_results, monkeypatch):
    write_summary(folder)
    assert is_current(folder)
    write_summary(make_results(replications=6))
    assert not (folder / "report.html").exists()
    write_report(folder)
    monkeypatch.setattr(page, "write", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_report(make_results(replications=7))
    assert not (folder / "report.html").exists()
    assert not listing(folder)


def test_only_what_we_wrote_is_removed(folder):
    (folder / "figures" / "mine.png").write_text("mine")
    (folder / "tables" / "accuracy.tex").write_text("edited")
    with (folder / "tables" / ".generated").open("a") as record:
        record.write("../study.json\n")
    discard(folder)
    discard(folder)
    assert listing(folder) == {"mine.png", "accuracy.tex"}
    assert (folder / "study.json").exists()


def test_a_users_file_in_the_way_is_renamed(folder):
    for text in ("first", "second"):
        (folder / "tables" / "accuracy.tex").write_text(text)
        write_report(folder)
    kept = sorted(folder.glob("tables/accuracy.kept-*.tex"))
    assert [path.read_text() for path in kept] == ["first", "second"]
    assert "toprule" in (folder / "tables" / "accuracy.tex").read_text()


def test_files_that_the_first_release_recorded_are_ours(make_results):
    (figures := make_results(replications=5) / "figures").mkdir()
    (figures / ".generated").write_text("old.png\ncoverage.png")
    for name in ("old.png", "coverage.png", "mine.png"):
        (figures / name).touch()
    write_report(figures.parent)
    assert {name for name in listing(figures.parent) if "old" in name or "kept" in name} == set()
    assert (figures / "mine.png").exists()


def test_the_check_loads_no_heavy_library():
    code = "import sys, dmlsweep.report as r; r.is_current('.'); r.discard('absent');"
    code += "print({'pandas', 'matplotlib', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
