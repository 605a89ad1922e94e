"""A state folder on a file system that is really full: a small tmpfs, which needs no privilege in a user namespace."""

import contextlib
import errno
import itertools
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import syftnode as sy
from syftnode.node import invitations
from syftnode.node.state import StateFolder, peers, reserve, users
from syftnode.protocol.url import Link
from tests.node.state.test_folder import assert_whole
from tests.support import CommandFailed, cli, eventually, site, write_table

UNSHARE = ("unshare", "--user", "--map-root-user", "--mount")
MOUNT = ("mount", "-t", "tmpfs", "-o", "size=16m,nr_inodes=200", "tmpfs")


def fill(disk, with_inodes=False):
    """Takes all that is free, as whatever filled the disk goes on doing."""
    with pytest.raises(OSError, match="No space"), (disk / "filler").open("ab", buffering=0) as file:
        any(file.write(bytes(4096)) < 0 for _ in itertools.count())
    if with_inodes:
        (disk / "filler").write_bytes(b"")
        with pytest.raises(OSError, match="No space"):
            any((disk / f"filler{os.urandom(8).hex()}").touch() for _ in itertools.count())


def empty(disk):
    for filler in disk.glob("filler*"):
        filler.unlink()


def a_node_on_a_full_disk(disk):
    state, table = disk / "state", write_table(disk / "t.csv", torch.randn(50, 4))
    cli("data", "add", "t", table, "--state", state)
    peers.add(StateFolder(state), "peer", "identity", "00", Link(False, "127.0.0.1", 1))
    with site(state) as node, node.connect("ada") as ada:
        first, second = (ada.datasets["t"].data.sum().request("why") for _ in range(2))
        node.run("invite", "ben")
        assert node.run("health") == "ok"
        fill(disk)
        with pytest.raises(CommandFailed, match="nothing was changed"):
            node.run("requests", "approve", first.id)
        for command in (
            ("requests", "deny", first.id),
            ("data", "set", "t", "--require", "dp"),
            ("peer", "remove", "peer"),
            ("revoke", "ada"),
            ("data", "remove", "t"),
        ):
            fill(disk)
            node.run(*command)
            with pytest.raises(CommandFailed, match="disk is full"):
                node.run("health")
        with pytest.raises(sy.SyftError):
            eventually(lambda: second.status is None)  # She is cut off.
        assert [each["status"] for each in node.run("requests", "list", "--json")] == ["denied", "denied"]
        assert node.run("data", "list", "--json") == node.run("peer", "list", "--json") == []
        with pytest.raises(CommandFailed, match="trouble is with the disk"):
            cli("doctor", node.link)

        fill(disk, with_inodes=True)
        with pytest.raises(CommandFailed, match="disk is full"):
            node.run("health")
        node.run("revoke", "ben")
        empty(disk)
        assert node.run("health") == "ok"
        eventually(lambda: (state / "reserve").exists() and (state / "reserve").stat().st_size == 2 * 2**20)
    fill(disk)
    cli("revoke", "owner", "--state", state)
    assert cli("link", "--state", state) != node.link
    assert_whole(state)

    empty(disk)
    with sy.launch_hub("--state", disk / "hub") as hub:
        assert hub.link
        cli("invite", "clinic", "--state", disk / "hub")
        fill(disk)
        cli("revoke", "clinic", "--state", disk / "hub")
        with pytest.raises(CommandFailed, match="disk is full"):
            cli("health", "--state", disk / "hub")


def test_access_can_be_taken_away_and_health_fails(tmp_path):
    """The mount is in a namespace of its own, so it ends with the process."""
    with contextlib.suppress(FileNotFoundError):
        if subprocess.run([*UNSHARE, *MOUNT, tmp_path], capture_output=True).returncode == 0:
            script = f'{" ".join(MOUNT)} "$1" && exec "$0" -m tests.node.state.test_reserve "$1"'
            command = [*UNSHARE, "sh", "-c", script, sys.executable, tmp_path]
            subprocess.run(command, cwd=Path(__file__).parents[3], check=True, timeout=150)
            return
    pytest.skip("this system lets a test mount no tmpfs")


def test_the_same_where_nothing_can_be_mounted(tmp_path, monkeypatch):
    """SQLite's own limit on pages stands for the disk, which has room for as many as the reserve has given back."""
    state = StateFolder(tmp_path / "state", create=True)
    users.invite(state, "ada")
    ((pages,),), release = state.rows("PRAGMA page_count"), reserve.release
    state.rows(f"PRAGMA max_page_count = {pages}")
    with pytest.raises(sy.StateError, match="full"):
        any(users.invite(state, f"user{number}") is None for number in itertools.count())
    whole = (state.path / "reserve").stat().st_size

    def release_pages(folder):
        released = release(folder)
        state.rows(f"PRAGMA max_page_count = {pages + (whole - (folder / 'reserve').stat().st_size) // 4096}")
        return released

    monkeypatch.setattr(reserve, "release", release_pages)
    for user in users.invited(state):
        invitations.revoke(state, user["name"])
    assert not users.invited(state)
    assert 0 < (state.path / "reserve").stat().st_size < whole


def test_a_node_that_cannot_write_is_not_healthy(tmp_path):
    with sy.launch_hub("--state", tmp_path) as hub:
        assert hub.link
        resource.prlimit(hub.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        with pytest.raises(CommandFailed, match=os.strerror(errno.EFBIG)):
            cli("health", "--state", tmp_path)


if __name__ == "__main__":
    a_node_on_a_full_disk(Path(sys.argv[1]))
