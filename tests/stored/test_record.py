"""The releases of folders that earlier formats wrote."""

import shutil
import sqlite3
from pathlib import Path

import pytest

from tests.support import CommandFailed, cli

STORED = Path(__file__).parent
KINDS = {
    "1/state": "query result round",
    "2/state": "query result round round",
    "2/budgets/state": "query query round",
    "3/histories/state": "query result result" + " round" * 7,
    "4/histories/state": "query result result" + " round" * 6,
    "5/tables/state": "",
    "6/study/state": "analysis analysis",
    "6/training/state": "evaluation evaluation round round",
}


def opened(folder, tmp_path):
    state = shutil.copytree(STORED / folder, tmp_path / "state")
    return state, cli("releases", "--json", "--state", state)


@pytest.mark.parametrize("folder", KINDS)
def test_earlier_releases_are_listed_and_signed(tmp_path, folder):
    state, record = opened(folder, tmp_path)
    assert sorted(each["kind"] for each in record) == KINDS[folder].split()
    assert all((each["user"], each["version"]) == ("ada", 1) for each in record)
    assert {each["decided_by"] for each in record} <= {"owner", "budget"}
    (path := tmp_path / "record.csv").write_text(cli("releases", "--csv", "--state", state))
    said = cli("audit", "--verify", path, "--json", "--state", state)
    assert "did not record public downloads" in said["gaps"]
    assert ("repeated downloads" in said["gaps"]) == (folder < "4")


@pytest.mark.parametrize(
    ("folder", "what"),
    [
        ("2/budgets/state", "A noised query, whose kind and column were not kept (epsilon 0.75)"),
        ("4/histories/state", "A noised count of rows (epsilon 0.5)"),
        ("6/study/state", "The count, mean, deviation and quartiles of bp and log(age), among all rows."),
    ],
)
def test_they_are_in_words_and_sealed(tmp_path, folder, what):
    state, record = opened(folder, tmp_path)
    assert what in [each["what"] for each in record]
    with sqlite3.connect(state / "node.db") as db:
        db.execute("DELETE FROM releases WHERE number = 1")
    db.close()
    with pytest.raises(CommandFailed, match="altered"):
        cli("releases", "--csv", "--state", state)
