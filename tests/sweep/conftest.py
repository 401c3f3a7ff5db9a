import pytest
from sweep_project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project that is the working directory, for tests that stay in this process."""
    project = Project(tmp_path / "project")
    monkeypatch.chdir(project.folder)
    return project
