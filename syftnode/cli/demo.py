"""`syftnode demo`: one model, trained on a real table that is split among three node processes."""

import argparse
import contextlib
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path

import torch
from torch import Tensor, nn

import syftnode as sy
from syftnode.node.readers import read_table

HOSPITALS = ("alice", "bob", "carol")
TARGET = "diagnosis"
EPOCHS = 60
HELD_OUT_EVERY = 4
CREDIT = (
    "Data: Breast Cancer Wisconsin (Diagnostic), by W. H. Wolberg, W. N. Street and O. L. Mangasarian.\n"
    "UCI Machine Learning Repository, https://doi.org/10.24432/C5DW2B, licensed under CC BY 4.0."
)

Share = tuple[Tensor, Tensor]  # measurements and diagnoses: pointers, or local tensors


def _split(folder: Path) -> None:
    """Write the held-out rows, each hospital's share of the others, and those shares pooled."""
    header, *rows = files("syftnode.samples").joinpath("breast_cancer.csv").read_text().splitlines()
    training = [row for number, row in enumerate(rows) if number % HELD_OUT_EVERY]
    shares = {name: training[number :: len(HOSPITALS)] for number, name in enumerate(HOSPITALS)}
    for name, part in {**shares, "pooled": training, "held-out": rows[::HELD_OUT_EVERY]}.items():
        (folder / f"{name}.csv").write_text("\n".join([header, *part, ""]))


def _local(file: Path) -> Share:
    table = read_table(file, TARGET)
    return torch.as_tensor(table.data), torch.as_tensor(table.targets)


@contextlib.contextmanager
def _hospitals(folder: Path) -> Iterator[list[Share]]:
    with contextlib.ExitStack() as stack:
        nodes = [
            stack.enter_context(sy.launch_node("--id", name, f"--public=scans={folder / name}.csv", "--target", TARGET))
            for name in HOSPITALS
        ]
        shares = []
        for node in nodes:
            hosted = stack.enter_context(sy.connect(node.link)).datasets["scans"]
            print(f"  {hosted.location.id}: process {node.process.pid}, {len(hosted)} patients", flush=True)
            shares.append((hosted.data, hosted.targets))
        yield shares


def _fetch(tensor: Tensor) -> Tensor:
    return tensor.get() if isinstance(tensor, sy.PointerTensor) else tensor


class Classifier(nn.Module):
    """Logistic regression on standardised measurements. It starts from zeros, so no seed has a say in the result."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, shares: Sequence[Share]) -> None:
        super().__init__()
        rows = sum(len(data) for data, _ in shares)
        mean, square = sum(_fetch(torch.stack([data, data * data]).double().sum(1)) for data, _ in shares) / rows  # type: ignore[misc]
        self.register_buffer("mean", mean.float())
        self.register_buffer("deviation", (square - mean * mean).sqrt().float())
        self.linear = nn.Linear(len(mean), 2)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, data: Tensor) -> Tensor:
        return self.linear((data - self.mean) / self.deviation)


def train(shares: Sequence[Share]) -> nn.Module:
    """An ordinary torch loop. Where the data is on a node, the model goes to it."""
    model = Classifier(shares)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)
    for _ in range(EPOCHS):
        for data, targets in shares:
            if isinstance(data, sy.PointerTensor):
                model.send(data.location)  # type: ignore[operator]
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(data), targets).backward()
            optimizer.step()
    return model.get() if isinstance(model.mean, sy.PointerTensor) else model  # type: ignore[operator]


def _score(model: nn.Module, data: Tensor, targets: Tensor) -> str:
    right = int((model(data).argmax(1) == targets).sum())
    return f"{right / len(data):.3f} ({right} of {len(data)})"


def demo(options: argparse.Namespace) -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the nodes are stopped
    with tempfile.TemporaryDirectory(prefix="syftnode-demo-") as name:
        folder = Path(name)
        _split(folder)
        print("Starting three nodes, each with one hospital's share of a table of breast biopsies.", flush=True)
        with _hospitals(folder) as shares:
            print(f"Training one classifier through pointers, for {EPOCHS} passes over the nodes.", flush=True)
            federated = train(shares)
        pooled = train([_local(folder / "pooled.csv")])
        held_out = _local(folder / "held-out.csv")
    print("\nAccuracy on held-out patients")
    print(f"  across three nodes  {_score(federated, *held_out)}")
    print(f"  pooled local fit    {_score(pooled, *held_out)}")
    print(f"\nThe nodes have stopped, and their files are removed.\n{CREDIT}")
