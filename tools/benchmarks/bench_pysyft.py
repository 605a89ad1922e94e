"""The PySyft 0.2.9 client against its own server and against syftnode, turn and turn about.

It runs on the Python 3.7 that tools/interop/make-env builds. NODE_PYTHON names an interpreter that has syftnode.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import CHAIN, HOST, main, mlp, repeats, report, trainer

# isort: split
import syft as sy
import torch
from syft.workers.websocket_client import WebsocketClientWorker

REFERENCE = Path(__file__).resolve().parents[1] / "interop" / "reference_server.py"


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def servers():
    """A client of each, by the name of its peer."""
    torch.set_num_threads(1)
    hook, port = sy.TorchHook(torch), free_port()
    syftnode = os.environ["NODE_PYTHON"], "-m", "syftnode"
    with contextlib.ExitStack() as stack:
        state = "--state", stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(running(sys.executable, REFERENCE, "--port", port, "--id", "pysyft"))
        node = stack.enter_context(running(*syftnode, "serve", "--port", 0, "--id", "syftnode", *state))
        next(line for line in node.stdout if line.startswith("ws://"))
        link = subprocess.check_output([*syftnode, "link", *state], text=True).strip()
        clients = {"syftnode": WebsocketClientWorker(hook, HOST, link.rpartition(":")[2], id="syftnode")}
        for _ in range(300):
            with contextlib.suppress(ConnectionError):
                clients["pysyft"] = WebsocketClientWorker(hook, HOST, port, id="pysyft")
                break
            time.sleep(0.1)
        yield clients


def compare(workload, prepare, calls, figure, unit):
    """`prepare(client)` gives the function to time, and `figure` turns its seconds into the unit."""
    with servers() as clients:
        functions = {peer: prepare(client) for peer, client in clients.items()}
        samples = {peer: [] for peer in functions}
        for _ in range(repeats(7) + 1):
            for peer, function in functions.items():
                start = time.perf_counter()
                for _ in range(calls):
                    function()
                samples[peer].append(figure((time.perf_counter() - start) / calls))
        functions = function = None  # Their pointers are deleted while the servers still run.
        for peer in ("pysyft", "syftnode"):
            report(peer, f"pysyft.{workload}", samples[peer][1:], unit)


def ones(client):
    return torch.ones(16).send(client)


def w1():
    def prepare(client):
        x = ones(client)
        assert (x + x).get().tolist() == [2] * 16
        return lambda: (x + x).get()

    compare("W1", prepare, 500, lambda seconds: seconds * 1e6, "us")


def w2():
    def prepare(client):
        x = ones(client)

        def chain():
            y = x
            for _ in range(CHAIN):
                y = y + x
            assert y.get()[0].item() == CHAIN + 1

        return chain

    compare("W2", prepare, 1, lambda seconds: CHAIN / seconds, "ops/s")


def w4():
    def prepare(client):
        model, x, y = mlp()
        step, local = trainer(model.send(client), x.send(client), y.send(client)), trainer(*mlp())
        for _ in range(3):
            assert abs(step().get().item() - local().item()) < 1e-4
        return lambda: step().get().item()

    compare("W4", prepare, 30, lambda seconds: seconds * 1e3, "ms")


if __name__ == "__main__":
    main({"W1": w1, "W2": w2, "W4": w4})
