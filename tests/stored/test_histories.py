"""Each way that a job can end reads the same whether it happens now, or was stored under an earlier format."""

import shutil
from pathlib import Path

import pytest

import syftnode as sy
from syftnode.node.state import StateFolder, format4
from syftnode.protocol.url import Link
from tests.stored.histories import DATA, EXPECTED, play, seen, train
from tests.support import cli, site

STORED = Path(__file__).parent
VERSIONS = ["2", "3", "4"]


def as_ada(node, copy):
    return sy.connect(Link.parse(node.link)._replace(token=(copy / "token").read_text().strip()).url())


def expected(version):
    """Before format 4 the log did not say whether a failed round's update had left, so it counts as if it had."""
    return EXPECTED if version == "4" else {**EXPECTED, "failed": (*EXPECTED["failed"][:-1], 1)}


def check(node, ada, folder, version="4"):
    assert seen(node, ada) == expected(version)
    ids = {each.reason: each.id for each in ada.requests.values()}
    for reason, told in {
        "collected": ["approved by the owner", "Left the node: the result, 1 time", "ada withdrew it"],
        "kept": ["ada can collect the result"],
        "denied": ["denied by the owner", "Nothing has left"],
        "orphaned": ["its dataset was removed or replaced"],
        "finished": ["allowed within the privacy budget", "in 3 of 3 rounds"],
        "failed": ["No round has left" if version == "4" else "unless its round failed first"],
        "never ran": ["closed by ada", "No round has left"],
        "stopped": ["approved by the owner", "stopped by the owner", "in 2 of 3 rounds"],
        "left": ["can take it up again", "in 1 of 3 rounds"],
    }.items():
        shown = node.run("requests", "show", ids[reason])
        assert [text for text in told if text not in shown] == [], shown
    queries = StateFolder(node.state).rows("SELECT user_name, decided_by FROM releases WHERE what = 'a noised answer'")
    assert [tuple(row) for row in queries] == [("ada", "budget")]
    assert 1.5 <= ada.datasets["ward"].budget < 1.7

    assert ada.requests[ids["kept"]].result(0).equal(DATA.sum(0))
    assert node.approve(ada.requests[ids["waiting"]]).equal(DATA.amax(0))
    assert len(train(ada, "left", folder).rounds) == 3
    after = seen(node, ada)
    assert (after["kept"][-1], after["left"]) == (2, ("training", "done", "done", "owner", 3))


def test_statuses_say_what_happened(tmp_path):
    with site(tmp_path / "state") as node, node.connect("ada") as ada:
        play(node, ada, tmp_path)
        check(node, ada, tmp_path)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_folder_gains_its_true_statuses(tmp_path, version):
    copy = shutil.copytree(STORED / version / "histories", tmp_path / "copy")
    with site(copy / "state") as node, as_ada(node, copy) as ada:
        check(node, ada, copy, version)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_back_up_opens_whole_but_for_its_approvals(tmp_path, version):
    copy = shutil.copytree(STORED / version / "histories", tmp_path / "copy")
    cli("restore", copy / "backup", "--state", tmp_path / "state")
    cli("data", "confirm", "ward", "--state", tmp_path / "state")
    with site(tmp_path / "state") as node, as_ada(node, copy) as ada:
        requests = {each.reason: each for each in ada.requests.values()}
        assert seen(node, ada) == {**expected(version), "left": ("training", "stopped", "denied", "owner", 1)}
        assert requests["kept"].result(0).equal(DATA.sum(0))
        assert node.approve(requests["waiting"]).equal(DATA.amax(0))


def test_a_private_run_that_crashed_and_was_then_withdrawn_has_failed():
    log = [("1", "node", "allow within budget"), ("2", "ada", "begin round"), ("3", "node", "fail round")]
    review = {"job": {"dp": {"epsilon": 1}, "rounds": 3}}
    columns, _ = format4._history({"status": "withdrawn"}, review, [*log, ("4", "ada", "withdraw request")])
    assert (columns["status"], columns["ended"], columns["withdrawn"]) == ("failed", "3", "4")
