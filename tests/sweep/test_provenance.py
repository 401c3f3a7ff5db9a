"""Files that a plug-in reads count as its code does, and versions never mix unchecked."""

import shutil

import pytest

from dmlsweep.errors import InputError
from dmlsweep.sweep import provenance
from dmlsweep.sweep.study import failures
from dmlsweep.sweep.study.plan import Plan
from dmlsweep.sweep.worker import job as worker
from dmlsweep.sweep.worker.progress import Progress

READS = """
    def fit(data, rng):
        return Estimate(float(open("value.txt").read()), rng.random())
"""
# Python does not see this file being read.
READS_UNSEEN = READS.replace('open("value.txt").read()', 'subprocess.getoutput("cat value.txt")')


def computed(project):
    return sum(job.replications for job in project.run_here().jobs)


@pytest.mark.parametrize(
    ("text", "entry"),
    [(READS, {}), (READS_UNSEEN, {"depends": ["value.txt"]})],
    ids=["opened", "depends"],
)
def test_an_edited_file_counts_as_edited_code(project, monkeypatch, text, entry):
    project.use_estimator(text, **entry)
    for value, cost in [(1, 8), (1, 0), (2, 8), (1, 0)]:
        project.write("value.txt", str(value))
        assert computed(project) == cost
        assert project.column("estimate") == [value] * 8

    project.folder = project.folder.rename(project.folder.with_name("moved"))
    monkeypatch.chdir(project.folder)
    assert Plan(project.study()).tables_are_current
    project.folder = shutil.copytree(project.folder, project.folder.with_name("copied"), True)
    monkeypatch.chdir(project.folder)
    project.write("value.txt", "3")
    assert computed(project) == 8
    assert project.column("estimate") == [3] * 8


@pytest.mark.parametrize(
    ("text", "entry"),
    [(READS, {}), (READS_UNSEEN, {"depends": ["value.txt"]})],
    ids=["opened", "depends"],
)
def test_an_edit_between_two_jobs_mixes_nothing(project, text, entry):
    project.use_estimator(text, **entry)
    project.edit(shard_size=4)
    project.write("value.txt", "1")
    plan = Plan(project.study())
    plan.freeze()
    worker.run_shard(plan.jobs[0].output, 8, 1)
    project.write("value.txt", "2")
    if entry:
        with pytest.raises(InputError, match=r"value\.txt has changed"):
            worker.run_shard(plan.jobs[1].output, 8, 1)
    else:
        worker.run_shard(plan.jobs[1].output, 8, 1)
    for value in (2, 1):
        project.write("value.txt", str(value))
        project.run_here()
        assert project.column("estimate") == [value] * 8


def test_an_edit_within_a_job_ends_it(project):
    project.use_estimator("""
        VALUE = float(open("value.txt").read())

        def fit(data, rng):
            os.system("test -e edit && echo 2 > value.txt")
            return Estimate(VALUE, 1)
    """)
    project.write("value.txt", "1")
    project.write("edit", "")
    with pytest.raises(InputError, match=r"value\.txt has changed"):
        project.run_here()
    (project.folder / "edit").unlink()
    project.run_here()
    assert project.column("estimate") == [2] * 8


def test_a_file_that_the_plugin_keeps_for_itself_is_no_input(project):
    project.use_estimator("""
        def fit(data, rng):
            notes = open("notes.txt").read()
            if rng.random() < 0.3:
                open("notes.txt", "w").write(notes + ".")
            return Estimate(1, 1)
    """)
    project.write("notes.txt", "")
    assert [computed(project), computed(project)] == [8, 0]
    assert (project.folder / "notes.txt").read_text()


def test_a_file_that_was_missing_counts_once_it_is_there(project):
    project.use_estimator("""
        def fit(data, rng):
            try:
                return Estimate(float(open("value.txt").read()))
            except FileNotFoundError:
                return Estimate(0)
    """)
    assert [computed(project), computed(project)] == [8, 0]
    project.write("value.txt", "2")
    assert computed(project) == 8
    assert project.column("estimate") == [2] * 8


def test_a_designs_file_reaches_the_pilot_and_the_redrawn_data(project):
    project.use_estimator("""
        def make(rng):
            d, x = rng.normal(size=40), rng.normal(size=(40, 2))
            return Data(d + rng.normal(size=40), d, x, theta=float(open("value.txt").read()))
    """)
    estimator = {"method": "selected-dsl", "learners": ["ols", "zero"]}
    project.edit(replications=2, scenarios=["mine.py:make"], estimators=[estimator])
    project.write("value.txt", "1")
    (folder,) = project.run_here().pilots
    assert failures.redraw(project.results, folder, 1).theta == 1
    project.write("value.txt", "2")
    with pytest.raises(InputError, match="has changed since"):
        failures.redraw(project.results, folder, 1)
    assert len(project.run_here().pilots) == 1
    assert project.column("theta") == [2, 2]


def test_a_new_docstring_costs_nothing(project):
    project.run_here()
    for old, new in [
        ("A plug-in estimator", "An estimator"),
        ("    global fits", '    "Fit."\n    global fits'),
    ]:
        project.edit_probe(old, new)
        assert computed(project) == 0
    project.edit(replications=9)
    assert computed(project) == 1
    assert project.calls().total() == 9
    assert project.numbers() == project.undisturbed()


@pytest.fixture
def install(project, tmp_path, monkeypatch):
    """Gives a function that installs a version of a library, which the study's estimator uses."""
    site = tmp_path / "libraries"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    project.use_estimator("""
        import scaling, probe

        def fit(data, rng):
            extras = {"steps": scaling.STEPS, "clock": time.monotonic() * os.path.exists("timed")}
            extras["seconds"] = scaling.FACTOR - 1
            return Estimate(scaling.FACTOR * probe.fit(data, rng).estimate, 1, extras=extras)
    """)

    def install(version, factor, steps=3):
        shutil.rmtree(site)
        metadata = site / f"scaling-{version}.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: scaling\nVersion: {version}\n"
        )
        (metadata / "RECORD").write_text("scaling.py,,\n")
        (site / "scaling.py").write_text(f"FACTOR, STEPS = {factor}, {steps}\n")

    install("1.0", 1)
    project.run_here()
    assert project.described()["versions"]["scaling"] == ["1.0"]
    return install


def test_a_harmless_upgrade_costs_three_replays_once(project, install):
    install("2.0", 1 + 1e-8)
    project.edit(replications=12, shard_size=2)
    project.run_here()
    project.run_here()
    assert project.calls().total() == 12 + 3
    assert project.described()["versions"]["scaling"] == ["1.0", "2.0"]


@pytest.mark.parametrize("replications", [8, 12])
def test_an_upgrade_that_changes_numbers_is_refused(project, install, replications):
    install("2.0", 1 + 1e-5)
    project.edit(replications=replications)
    before = project.stored_bytes()
    with pytest.raises(InputError, match=r"scaling 1\.0 -> 2\.0.*install the earlier versions"):
        project.run_here()
    assert project.stored_bytes() == before
    install("1.0", 1)
    project.run_here()
    assert project.numbers() == project.undisturbed()


def test_an_extra_must_agree_too_unless_it_differs_in_every_run(project, install):
    project.write("timed", "")
    install("2.0", 1)
    assert computed(project) == 0
    install("3.0", 1, steps=4)
    with pytest.raises(InputError, match=r"extra steps 4\.0 in place of 3"):
        project.run_here()


def test_a_job_checks_an_upgrade_that_came_after_the_plan(project, install):
    project.edit(replications=12)
    plan = Plan(project.study())
    plan.freeze()
    install("2.0", 2)
    with pytest.raises(InputError, match="cannot be reproduced"):
        worker.run_shard(plan.jobs[0].output, 12, 1)
    assert len(project.saved()) == 8


def test_an_upgrade_within_a_job_ends_it(project, install, monkeypatch):
    project.edit(seed=8)
    project.edit_probe("    fits += 1", "    fits += 1\n    assert fits < 3 or os._exit(1)")
    add = Progress.add

    def add_and_upgrade(self, result):
        add(self, result)
        if result.failed:
            install("2.0", 2)

    monkeypatch.setattr(Progress, "add", add_and_upgrade)
    with pytest.raises(InputError, match="scaling has changed"):
        project.run_here()
    assert len(project.saved() - {None}) == 2


def test_a_built_in_cell_is_checked_when_it_grows(project, monkeypatch):
    project.edit(estimators=["simple-ols"])
    project.run_here()
    monkeypatch.setitem(provenance.base_versions(), "python", "9.9")
    project.edit(replications=9)
    project.run_here()
    assert project.numbers() == project.undisturbed()

    monkeypatch.setitem(provenance.base_versions(), "python", "10.0")
    monkeypatch.setattr("dmlsweep.estimators.linear.ols.simple_ols", "broken")
    assert not project.run_here().jobs
    project.edit(replications=10)
    with pytest.raises(InputError, match=r"python [\d.]+ -> 10\.0"):
        project.run_here()
