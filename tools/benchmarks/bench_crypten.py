"""CrypTen 0.4.1 with its defaults: two processes over Gloo, one of which deals the triples.

Its requirements cannot be installed as it states them: `pip install --no-deps crypten`, beside torch, scipy, omegaconf
and onnx.
"""

import os
import sys
import tempfile
import types

import common
import torch

# CrypTen imports this module, which torch no longer has, only to convert ONNX models.
sys.modules.setdefault("torch.onnx._internal.registration", types.SimpleNamespace(registry=None))

import crypten  # noqa: E402


def take_part(rank, folder):
    """The times of the forward passes, and the largest error among them."""
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", RENDEZVOUS=f"file://{folder}/rendezvous")
    crypten.init()
    model, x, _ = common.mlp()
    first, first_bias, second, second_bias = (crypten.cryptensor(p.detach().t(), src=0) for p in model.parameters())
    shared, outputs = crypten.cryptensor(x, src=1), []

    def infer():
        hidden = (shared.matmul(first) + first_bias).relu()
        outputs.append((hidden.matmul(second) + second_bias).get_plain_text())

    with crypten.no_grad():
        seconds = common.timed(infer, 5)
    crypten.comm.get().barrier()
    return seconds, (torch.stack(outputs) - model(x)).abs().max().item()


def serve(folder):
    print("ready")
    take_part(1, folder)


def w6():
    with tempfile.TemporaryDirectory() as folder, common.child(folder):
        seconds, error = take_part(0, folder)
    common.report("crypten", "W6", [s * 1e3 for s in seconds], "ms")
    common.report("crypten", "W6.error", [error], "max abs")


if __name__ == "__main__":
    common.main({"W6": w6}, serve)
