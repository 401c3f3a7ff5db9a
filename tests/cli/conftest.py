import json

import pytest

from dmlsweep.cli import main


@pytest.fixture
def estimate(tmp_path, monkeypatch, capsys):
    """Run `estimate` on a frame or a file. Gives its objects, its text, or its error message."""
    monkeypatch.chdir(tmp_path)

    def refuse(constant):
        raise AssertionError(f"{constant} is no JSON")

    def estimate(table, options="", status=0):
        if hasattr(table, "to_csv"):
            table.to_csv("table.csv", index=False)
        file = "table.csv" if hasattr(table, "to_csv") else str(table)
        command = ["estimate", file, "--outcome", "y", "--treatment", "d", *options.split()]
        assert main(command) == status
        printed = capsys.readouterr()
        if "--json" in options and printed.out:
            return json.loads(printed.out, parse_constant=refuse)
        return " ".join(printed[status].split())

    return estimate
