"""W6: a shared MLP on a shared batch, among two `syftnode serve` processes and a third that deals."""

import contextlib
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import common
import torch

import syftnode as sy

PEER = "syftnode"


def owner(state, *arguments):
    command = [sys.executable, "-m", "syftnode", *arguments, "--state", state]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@contextlib.contextmanager
def three_nodes(peers):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        states = {name: Path(folder, name) for name in ("alice", "bob", "carol")}
        nodes = [stack.enter_context(sy.launch_node("--id", name, "--state", state)) for name, state in states.items()]
        links = [node.link for node in nodes]
        for caller, called in itertools.combinations(states, 2) if peers else ():
            owner(states[caller], "peer", "add", owner(states[called], "invite", caller))
        yield [stack.enter_context(sy.connect(link)) for link in links]


def measure(workload, peers):
    """The range check of a shared tensor is made once, so `.fresh` also times batches that have not been used yet."""
    model, x, _ = common.mlp()
    expected, outputs = model(x), []
    with three_nodes(peers) as (alice, bob, carol), torch.no_grad():

        def share(value):
            return value.fix_precision().share(alice, bob, crypto_provider=carol)

        def infer(batch):
            outputs.append(model(batch).get().float_precision())

        share(model)
        shared = share(x)
        common.report(PEER, workload, [s * 1e3 for s in common.timed(lambda: infer(shared), 5)], "ms")
        unused = [share(x) for _ in range(5 * (common.repeats(7) + 1))]
        common.report(PEER, f"{workload}.fresh", [s * 1e3 for s in common.timed(lambda: infer(unused.pop()), 5)], "ms")
    common.report(PEER, f"{workload}.error", [(torch.stack(outputs) - expected).abs().max().item()], "max abs")


if __name__ == "__main__":
    common.main({"W6": lambda: measure("W6", peers=True), "W6.relayed": lambda: measure("W6.relayed", peers=False)})
