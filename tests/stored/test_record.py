"""The releases of stored folders, and stored exports."""

import shutil
import sqlite3
from pathlib import Path

import pytest

import syftnode as sy
from syftnode.protocol.url import Link
from tests.node.console.clients import owner_calls
from tests.owner_questions import om
from tests.support import CommandFailed, cli, site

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


@pytest.mark.parametrize(("name", "releases"), [("record.csv", "5"), ("empty.csv", "0"), ("record.html", "5")])
def test_stored_exports(tmp_path, name, releases):
    state, _ = opened("7/state", tmp_path)
    assert cli("audit", "--verify", STORED / "7" / name, "--json", "--state", state)["releases"] == releases


def test_a_stored_steward_and_study_add_to_a_stored_record(tmp_path):
    state, before = opened("7/state", tmp_path)
    assert [(each["kind"], each["decided_by"]) for each in before] == [
        ("result", "Sam"),
        ("query", "budget"),
        ("opening", "owner"),
        ("download", "owner"),
        ("analysis", "Sam"),
    ]
    with site(state) as node:
        ada, sam = (
            Link.parse(node.link)._replace(token=(STORED / "7" / name).read_text().strip()).url()
            for name in ("token", "steward-token")
        )
        with sy.connect(ada) as ada, owner_calls(sam) as ask:
            result, study, _, held = ada.requests
            ada.requests[result].result(0)
            ask(om.Approve(held, ask(om.ShowRequest(held))["digest"]))
            assert sy.Study.open(ada, study).table("ward", 0).where("age < 30").count() == 2
    *earlier, repeat, waived = cli("releases", "--json", "--state", state)
    assert (earlier, repeat["kind"], repeat["version"]) == (before, "repeat", 1)
    assert waived["allowed"] == "Within the study, which Sam approved. It was held, and Sam waived the hold"
    assert "This node signed it" in cli("audit", "--verify", STORED / "7" / "record.csv", "--state", state)
