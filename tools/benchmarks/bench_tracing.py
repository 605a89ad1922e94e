"""Whole calls of `fit` and `evaluate` on so few rows that tracing is most of the work."""

import sys
import time
from functools import partial
from pathlib import Path

import common
import torch
from bench_federated import sites
from bench_private import Block, Text
from networks import niid_cnn

import syftnode as sy

ROWS = 16


def resnet():
    sys.path.append(str(Path(__file__).parents[2]))
    from tests.vision import torchvision

    return torchvision.models.resnet18(num_classes=10), torch.rand(ROWS, 3, 64, 64)


MODELS = {
    "resnet": resnet,
    "cnn": lambda: (niid_cnn(), torch.rand(ROWS, 1, 28, 28)),
    "transformer": lambda: (Text(1000, 64, torch.nn.Sequential(Block(64), Block(64))), torch.randint(1000, (ROWS, 32))),
}


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def calls(name):
    """On a private node, in a process that has traced nothing. At the end the model changes, and is traced anew."""
    torch.manual_seed(0)
    (model, data), targets = MODELS[name](), torch.arange(ROWS) % 2
    with sites(1, data, targets) as nodes:
        fit, evaluate = (
            partial(sy.fit, model, nodes, "d", rounds=1, progress=False),
            partial(sy.evaluate, model, nodes, "d"),
        )
        times = {"first": [seconds(fit)], "again": [seconds(fit)], "evaluate": [seconds(evaluate) for _ in range(3)]}
        model.note = "changed"
        times["changed"] = [seconds(evaluate)]
        loss = torch.nn.functional.cross_entropy(model.eval()(data), targets).item()
        assert abs(evaluate().loss - loss) <= 1e-4 * loss
    for call, samples in times.items():
        common.report("syftnode", f"tracing.{name}.{call}", samples, "s")


if __name__ == "__main__":
    common.main({f"tracing.{name}": partial(calls, name) for name in MODELS})
