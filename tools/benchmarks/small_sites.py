"""Models and rows for 1,000 simulated sites. It needs only torch, so that a peer's environment can import it."""

from functools import partial

import torch
from torch import nn

SITES, BATCH, RATE, CLASSES = 1000, 10, 0.05, 10


def mlp(inputs, width, *middle):
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), *middle, nn.Linear(width, CLASSES))


def cnn():
    return nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(200, CLASSES))


def workload(build, shape, fewest=20, most=20):
    """The model, the data, the targets and each site's rows."""
    torch.manual_seed(0)
    sizes = torch.randint(fewest, most + 1, (SITES,)).tolist()
    rows = sum(sizes)
    return build(), torch.randn(rows, *shape), torch.randint(CLASSES, (rows,)), torch.arange(rows).split(sizes)


WORKLOADS = {
    "mlp": partial(workload, partial(mlp, 20, 32), (20,)),
    "uneven": partial(workload, partial(mlp, 20, 32), (20,), 2, 60),
    "dropout": partial(workload, partial(mlp, 20, 32, nn.Dropout(0.2)), (20,)),
    "wide": partial(workload, partial(mlp, 784, 64), (784,)),
    "cnn": partial(workload, cnn, (1, 12, 12)),
}
