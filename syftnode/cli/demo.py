"""`syftnode demo`: one model, trained on a real table that three node processes each hold a private share of."""

import argparse
import contextlib
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import IO

import torch
from torch import Tensor, nn

import syftnode as sy
from syftnode.datasets.options import ReadOptions
from syftnode.datasets.reading import read_dataset
from syftnode.jobs.training.kind import EvaluationReview
from syftnode.node import signals
from syftnode.node.approvals import decisions
from syftnode.node.state import StateFolder, jobs, users
from syftnode.protocol.url import Link

HOSPITALS = ("alice", "bob", "carol")
TARGET = "diagnosis"
DATASET = "biopsies"
ROUNDS, EPOCHS = 20, 5
SGD_ARGS = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}
HELD_OUT_EVERY = 4
CREDIT = (
    "Data: Breast Cancer Wisconsin (Diagnostic), by W. H. Wolberg, W. N. Street and O. L. Mangasarian.\n"
    "UCI Machine Learning Repository, https://doi.org/10.24432/C5DW2B, licensed under CC BY 4.0."
)


def _split(folder: Path) -> None:
    """Write the held-out rows, each hospital's share of the others, and those shares pooled."""
    header, *rows = files("syftnode.samples").joinpath("breast_cancer.csv").read_text().splitlines()
    training = [row for number, row in enumerate(rows) if number % HELD_OUT_EVERY]
    shares = {name: training[number :: len(HOSPITALS)] for number, name in enumerate(HOSPITALS)}
    for name, part in {**shares, "pooled": training, "held-out": rows[::HELD_OUT_EVERY]}.items():
        (folder / f"{name}.csv").write_text("\n".join([header, *part, ""]))


def _local(file: Path) -> tuple[Tensor, Tensor]:
    parts = read_dataset(file, ReadOptions(target=(TARGET,))).parts
    return torch.from_numpy(parts["data"].whole()), torch.from_numpy(parts["targets"].whole())


def _approve_everything(states: dict[str, StateFolder], stop: threading.Event) -> None:
    """Does what each owner would do with `syftnode requests show` and `approve`, but says yes to everything."""
    while not stop.wait(0.1):
        for name, state in states.items():
            for request in jobs.select(state, "status = 'pending'"):
                what = f"{request.review.bytes} bytes"
                if isinstance(review := request.review, EvaluationReview):
                    what = f"{review.job.rounds} rounds, opened only as sums of {review.job.threshold} sites"
                print(f"  {name}'s owner approves {request.reason!r} from {request.user_name}: {what}", flush=True)
                with contextlib.suppress(sy.StateError):  # The demo is being interrupted, and has withdrawn it.
                    decisions.approve(state, request.id)


@contextlib.contextmanager
def _shown_on_failure(path: Path) -> Iterator[IO[str]]:
    with path.open("a") as log:
        try:
            yield log
        except sy.SyftError:
            print(path.read_text(), end="", file=sys.stderr)
            raise


@contextlib.contextmanager
def _hospitals(folder: Path) -> Iterator[list[sy.RemoteWorker]]:
    with contextlib.ExitStack() as stack:
        started, states, nodes = {}, {}, []
        log = stack.enter_context(_shown_on_failure(folder / "log"))
        for name in HOSPITALS:
            options = ("--state", folder / name, f"--data={DATASET}={folder / name}.csv", "--target", TARGET)
            started[name] = stack.enter_context(sy.launch_node("--id", name, *options, stderr=log))
        for name, node in started.items():
            address = Link.parse(node.link)
            states[name] = stack.enter_context(contextlib.closing(StateFolder(folder / name)))
            nodes.append(
                stack.enter_context(sy.connect(address._replace(token=users.invite(states[name], "ada")).url()))
            )
            print(f"  {name}: process {node.process.pid}, {len(nodes[-1].datasets[DATASET])} patients", flush=True)
        stop = threading.Event()
        owners = threading.Thread(target=_approve_everything, args=(states, stop))
        owners.start()
        stack.callback(owners.join)
        stack.callback(stop.set)
        yield nodes


def _sums(data: Tensor) -> Tensor:
    return torch.stack([data, data * data]).double().sum(1)


class Classifier(nn.Module):
    """Logistic regression on standardised measurements. It starts from zeros, so no seed has a say in the result."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, sums: Tensor, rows: int) -> None:
        super().__init__()
        mean, square = sums / rows
        self.register_buffer("mean", mean.float())
        self.register_buffer("deviation", (square - mean * mean).sqrt().float())
        self.linear = nn.Linear(len(mean), 2)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, data: Tensor) -> Tensor:
        return self.linear((data - self.mean) / self.deviation)


def train_across(nodes: Sequence[sy.BaseWorker]) -> nn.Module:
    datasets = [node.datasets[DATASET] for node in nodes]
    asked = [_sums(each.data).request("column sums, to standardise") for each in datasets]  # type: ignore[attr-defined]
    model = Classifier(torch.stack([request.result() for request in asked]).sum(0), sum(map(len, datasets)))
    config = sy.TrainConfig(optimizer_args=SGD_ARGS, batch_size=1000, epochs=EPOCHS, frozen=["mean", "deviation"])
    sy.fit(model, nodes, DATASET, config, ROUNDS, secure=True, reason="a classifier", progress=sys.stderr.isatty())
    return model


def train_pooled(data: Tensor, targets: Tensor) -> nn.Module:
    model = Classifier(_sums(data), len(data))
    optimizer = torch.optim.SGD(model.parameters(), **SGD_ARGS)  # type: ignore[arg-type]
    for _ in range(ROUNDS * EPOCHS):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(data), targets).backward()
        optimizer.step()
    return model


def _score(model: nn.Module, data: Tensor, targets: Tensor) -> str:
    right = int((model(data).argmax(1) == targets).sum())
    return f"{right / len(data):.3f} ({right} of {len(data)})"


def demo(options: argparse.Namespace) -> None:
    exit_on_signal = signals.on_stop(lambda number: sys.exit(128 + number))
    with exit_on_signal, tempfile.TemporaryDirectory(prefix="syftnode-demo-") as name:
        folder = Path(name)
        _split(folder)
        print("Starting three nodes, each with one hospital's private table of breast biopsies.", flush=True)
        with _hospitals(folder) as nodes:
            print("\nAda, a scientist, tries to read alice's table.")
            try:
                nodes[0].datasets[DATASET].data.get()
            except sy.GetNotPermittedError as refusal:
                print(f"  Refused: {str(refusal).partition(';')[0]}.")
            print("\nTraining one classifier under secure aggregation, with what the owners approve.", flush=True)
            federated = train_across(nodes)
        pooled = train_pooled(*_local(folder / "pooled.csv"))
        held_out = _local(folder / "held-out.csv")
    print("\nAccuracy on held-out patients")
    print(f"  across three nodes  {_score(federated, *held_out)}")
    print(f"  pooled local fit    {_score(pooled, *held_out)}")
    print(f"\nThe nodes have stopped, and their files are removed.\n{CREDIT}")
