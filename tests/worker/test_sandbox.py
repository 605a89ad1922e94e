"""A process that has entered the sandbox, as a worker that a user had taken over would have."""

import socket
import subprocess
import sys

import psutil
import pytest
import torch

from syftnode.worker import sandbox
from tests.support import site, write_table

ATTEMPTS = """
import os, socket, sys
from syftnode.worker import sandbox

secret, port = sys.argv[1], int(sys.argv[2])
attempts = {
    "import": lambda: __import__("decimal"),
    "read": lambda: open(secret).read(),
    "write": lambda: open(secret + ".new", "w"),
    "list": lambda: os.listdir(os.path.dirname(secret)),
    "parent": lambda: open(f"/proc/{os.getppid()}/environ").read(),
    "dial": lambda: socket.socket().connect(("127.0.0.1", port)),
    "signal": lambda: os.kill(os.getppid(), 0),
}
if sys.argv[3] == "inside":
    sandbox.enter(with_gpu=False)
for name, attempt in attempts.items():
    try:
        attempt()
        print(name)
    except PermissionError:
        pass
"""


@pytest.mark.skipif(sandbox.version() < 6, reason="this needs Linux 6.12 with Landlock")
def test_it_can_load_code_and_reach_nothing_else(tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("x")
    with socket.create_server(("127.0.0.1", 0)) as server:

        def possible(where):
            command = [sys.executable, "-c", ATTEMPTS, secret, str(server.getsockname()[1]), where]
            return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.split()

        assert possible("outside") == ["import", "read", "write", "list", "parent", "dial", "signal"]
        assert possible("inside") == ["import"]


def test_a_worker_is_confined_and_is_given_no_private_file(tmp_path, monkeypatch):
    monkeypatch.setenv("OWNERS_SECRET", "x")
    table = write_table(tmp_path / "t.csv", torch.randn(9, 2))
    with site(tmp_path / "state", "--data", f"t={table}") as node, node.connect("ann") as ann:
        node.approve(ann.datasets["t"].data.sum().request("r"))
        worker = min(node.workers(), key=psutil.Process.create_time)
        paths = [each.path for each in (*worker.open_files(), *worker.memory_maps())]
        assert not [path for path in paths if path.startswith(str(tmp_path))]
        assert "OWNERS_SECRET" not in worker.environ()
        with open(f"/proc/{worker.pid}/status") as status:
            assert ("NoNewPrivs:\t1" in status.read()) or not sandbox.version()
