"""Programs in PySyft 0.2's style. Each asserts its own results."""

import runpy
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch

import syftnode as sy

FOLDER = Path(__file__).parents[2] / "examples" / "pysyft02"
FORKING = FOLDER / "over_websockets.py"


@pytest.mark.parametrize("program", sorted(set(FOLDER.glob("*.py")) - {FORKING}), ids=lambda path: path.stem)
def test_program(program):
    assert runpy.run_path(str(program))["hook"]


def test_the_program_that_starts_a_server():
    subprocess.run([sys.executable, FORKING], check=True, timeout=120)


def test_a_server_on_a_thread_hosts_datasets_and_stops():
    server = sy.WebsocketServerWorker(None, "localhost", 0, id="ward")
    server.add_dataset(sy.BaseDataset(torch.eye(2), torch.tensor([1, 0])), key="visits")
    with pytest.raises(sy.DatasetError, match="tag"):
        server.load_data([torch.ones(1)])
    thread = threading.Thread(target=server.start)
    thread.start()
    try:
        assert server.ready.wait(120)
        with sy.WebsocketClientWorker(port=server.link.rpartition(":")[2]) as ward:
            assert (ward.id, ward.datasets["visits"].targets.tolist()) == ("ward", [1, 0])
        with pytest.raises(sy.DatasetError, match="before start"):
            server.load_data([])
    finally:
        server.stop()
        thread.join()


def test_a_client_carries_a_token_after_its_port(links):
    port = links["alice"].rpartition(":")[2]
    with sy.WebsocketClientWorker(host="127.0.0.1", port=port, id="mine") as node:
        pointer = torch.ones(1).send(node)
        assert pointer.location.id == "mine"
        node.clear_objects_remote()
        with pytest.raises(sy.ObjectNotFoundError):
            pointer.get()
    with pytest.raises(sy.AuthenticationError):
        sy.WebsocketClientWorker(host="127.0.0.1", port=port.partition("/")[0])
