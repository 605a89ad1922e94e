"""Ordinary training loops on pointers, and a script's start, each beside plain torch in the same run."""

import compileall
import random
import subprocess
import sys
import time
from functools import partial

import torch
from common import main, repeats, report
from torch import nn

import syftnode as sy

CLASSES = 10
SCRIPT = """
import sys, torch, syftnode as sy
node = sy.connect(sys.argv[1])
x = torch.ones(16).send(node)
assert (x + x).get().tolist() == [2] * 16
"""


class Recurrent(nn.Module):
    def __init__(self, layer, features, width):
        super().__init__()
        self.layers, self.head = layer(features, width, 2, batch_first=True), nn.Linear(width, CLASSES)

    def forward(self, x):
        return self.head(self.layers(x)[0][:, -1])


class Encoder(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)
        self.layers, self.head = nn.TransformerEncoder(layer, depth), nn.Linear(width, CLASSES)

    def forward(self, x):
        return self.head(self.layers(x).mean(1))


def mlp(features, width, depth):
    sizes = [features] + [width] * depth
    hidden = [part for size in sizes[:-1] for part in (nn.Linear(size, width), nn.ReLU(), nn.Dropout(0.2))]
    return nn.Sequential(*hidden, nn.Linear(width, CLASSES))


def lengths(batch, width, shortest, count):
    """Shapes whose lengths never repeat."""
    return [(batch, length, width) for length in random.Random(0).sample(range(shortest, shortest + count), count)]


# Each model, and the shape of its input at each step.
FAMILIES = {
    "mlp": {
        "small": (partial(mlp, 32, 64, 2), [(32, 32)] * 400),
        "wide": (partial(mlp, 784, 256, 2), [(64, 784)] * 160),
        "deep": (partial(mlp, 64, 128, 6), [(64, 64)] * 160),
    },
    "gru": {
        "small": (partial(Recurrent, nn.GRU, 16, 32), [(16, 40, 16)] * 32),
        "wide": (partial(Recurrent, nn.GRU, 32, 128), [(32, 50, 32)] * 24),
        "lstm": (partial(Recurrent, nn.LSTM, 32, 64), [(32, 50, 32)] * 32),
    },
    "encoder": {
        "small": (partial(Encoder, 64, 2), [(16, 32, 64)] * 64),
        "wide": (partial(Encoder, 128, 3), [(16, 64, 128)] * 24),
    },
    "lengths": {
        "small": (partial(Encoder, 64, 2), lengths(16, 64, 8, 48)),
        "wide": (partial(Encoder, 128, 3), lengths(16, 128, 48, 24)),
    },
}
TURNS = 8  # The first is a warm-up.


class Loop:
    """Adam steps that read the loss. Each loop has a generator state of its own, so two of them can take turns."""

    def __init__(self, build, shapes, place):
        torch.manual_seed(0)
        self.model = place(build())
        self.optimizer = torch.optim.Adam(self.model.parameters())
        batches = {shape: (place(torch.randn(shape)), place(torch.randint(CLASSES, shape[:1]))) for shape in shapes}
        self.batches = iter([batches[shape] for shape in shapes])
        self.state, self.losses = torch.get_rng_state(), []

    def milliseconds(self, steps):
        torch.set_rng_state(self.state)
        start = time.perf_counter()
        for _ in range(steps):
            x, y = next(self.batches)
            self.optimizer.zero_grad()
            loss = nn.functional.cross_entropy(self.model(x), y)
            loss.backward()
            self.optimizer.step()
            self.losses.append(loss.item())
        if hasattr(loss, "location"):
            loss.location.synchronize()
        seconds, self.state = time.perf_counter() - start, torch.get_rng_state()
        return seconds / steps * 1e3


def steps(family):
    with sy.launch_node() as node, sy.connect(node.link) as worker:
        for size, (build, shapes) in FAMILIES[family].items():
            local, remote = Loop(build, shapes, lambda part: part), Loop(build, shapes, lambda part: part.send(worker))
            turns = [[loop.milliseconds(len(shapes) // TURNS) for loop in (local, remote)] for _ in range(TURNS)]
            assert remote.losses == local.losses
            for peer, samples in zip(("local", "syftnode"), zip(*turns[1:], strict=True), strict=True):
                report(peer, f"eager.{family}.{size}", samples, "ms")


def start():
    """Whole processes. A node's first worker is among those timed."""

    def seconds(*arguments):
        begun = time.perf_counter()
        subprocess.run([sys.executable, "-c", *arguments], check=True)
        return time.perf_counter() - begun

    compileall.compile_dir(sy.__path__[0], quiet=1)  # as pip does, and has done for torch
    with sy.launch_node() as node:
        pairs = [(seconds("import torch"), seconds(SCRIPT, node.link)) for _ in range(repeats(5))]
    for peer, samples in zip(("import torch", "syftnode"), zip(*pairs, strict=True), strict=True):
        report(peer, "eager.start", samples, "s")


if __name__ == "__main__":
    torch.set_num_threads(1)  # as on the node, or their sums would round differently
    main({"eager.start": start, **{f"eager.{family}": partial(steps, family) for family in FAMILIES}})
