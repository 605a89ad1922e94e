"""The state folder survives whatever happens to the node."""

import os
import resource
import sqlite3
import subprocess
import sys

import pytest
import torch

import syftnode as sy
from syftnode.node.state import StateFolder, audit
from tests.support import CommandFailed, cli, eventually, site, write_table


@pytest.fixture
def state(tmp_path):
    cli("data", "add", "t", write_table(tmp_path / "t.csv", torch.ones(50, 4)), "--state", tmp_path / "state")
    return tmp_path / "state"


def assert_whole(state):
    """Every file that the database names is there, no other is, and the audit chain holds."""
    opened = StateFolder(state)
    assert opened.rows("PRAGMA integrity_check")[0][0] == "ok"
    named = {file for (file,) in opened.rows("SELECT file FROM named_files") if file}
    assert {path.name for path in opened.files.iterdir()} == named
    return audit.entries(opened)


def test_it_is_for_its_owner_and_one_node_only(state):
    with site(state) as node:
        node.run("invite", "ann")
        assert {path.stat().st_mode & 0o777 for path in (state, *state.rglob("*"))} == {0o700, 0o600}
        with pytest.raises(CommandFailed, match="another node is running"):
            node.run("serve", "--port", "0")


def test_a_folder_that_is_not_ours_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(sy.StateError, match="holds other files"):
        StateFolder(tmp_path, create=True)
    with pytest.raises(CommandFailed, match="not a node's state folder"):
        cli("audit", "--state", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_git_does_not_pick_it_up(state):
    subprocess.run(["git", "init", "--quiet", state.parent], check=True)
    listed = subprocess.run(["git", "-C", state.parent, "status", "--porcelain"], capture_output=True, text=True)
    assert listed.stdout == "?? t.csv\n"


def test_a_later_format_is_refused(state):
    with sqlite3.connect(state / "node.db") as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(sy.VersionError, match="upgrade"):
        StateFolder(state)


def test_the_audit_log_cannot_be_changed_unseen(state):
    for number in range(3):
        audit.record(StateFolder(state), "owner", "test", number=number)
    db = sqlite3.connect(state / "node.db", isolation_level=None)
    for change in ("DELETE FROM audit WHERE number = 2", "UPDATE audit SET actor = 'x' WHERE number = 2"):
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            db.execute(change)
    db.execute("DROP TRIGGER audit_keeps_rows")
    db.execute("DELETE FROM audit WHERE number = 2")
    with pytest.raises(CommandFailed, match="altered at or just before entry 3"):
        cli("audit", "--state", state)


def limit_files_to(size):
    """A write past this size fails, as it does on a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_full_disk_leaves_nothing_half_written(state, tmp_path):
    large = write_table(tmp_path / "large.csv", torch.randn(20_000, 4))
    command = [sys.executable, "-m", "syftnode", "data", "add", "large", large, "--state", state]
    refused = subprocess.run(command, preexec_fn=limit_files_to(200_000), capture_output=True, text=True, timeout=60)
    assert "nothing was changed" in refused.stderr
    assert [each["name"] for each in cli("data", "list", "--json", "--state", state)] == ["t"]

    with site(state, stderr=subprocess.DEVNULL) as node, node.connect("ann") as worker:
        data = worker.datasets["t"].data
        request = data.repeat(1000, 1).request("a large result")
        for size in (0, 200_000):  # The database cannot be written, and then only a large file cannot.
            resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
            with pytest.raises(sy.StateError, match="disk"):
                (data.sum() * torch.randn(10**5).send(worker)).sum().request("a large program")
        node.run("requests", "approve", request.id)
        eventually(lambda: request.status == "running")
        with pytest.raises(TimeoutError):
            request.result(1)
        resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert request.result(60).equal(torch.ones(50_000, 4))
        assert len(worker.requests) == 1
    assert_whole(state)


def test_a_node_without_a_state_folder_leaves_nothing(tmp_path):
    with sy.launch_node(env={**os.environ, "TMPDIR": str(tmp_path)}) as node:
        assert node.link
        assert list(tmp_path.glob("syftnode-*"))
    assert not list(tmp_path.glob("syftnode-*"))
