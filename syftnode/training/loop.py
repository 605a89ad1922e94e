"""A site's training in one round, without differential privacy."""

import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

import torch

from syftnode.datasets.row_source import RowSource
from syftnode.protocol.errors import TrainingError
from syftnode.training.descent import Descent, LocalResult, LocalSettings
from syftnode.training.updates import Forward, LocalTerms, Loss, StateDict, StateKeys


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds torch's generator, which dropout draws from, and puts it back afterwards. All threads share it."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


def batches_of(rows: int, settings: LocalSettings, joins_last: bool = False) -> list[slice]:
    """The places of each batch in an epoch's order of the rows."""
    size = settings.batch_size
    starts = range(0, max(rows - size + 1, 1) if settings.drop_last else rows - joins_last, size)
    return [slice(start, rows if joins_last and start == starts[-1] else start + size) for start in starts]


def train(
    forward: Forward,
    loss: Loss,
    state: StateDict,
    layout: StateKeys,
    source: RowSource,
    settings: LocalSettings,
    *,
    terms: LocalTerms | None = None,
    site_control: StateDict | None = None,
    round_index: int = 0,
    seed: int | None = None,
    written: Collection[str] | None = None,
    joins_last: bool = False,
) -> LocalResult:
    """Train a copy of `state`. Neither it nor the data is changed, whatever `forward` writes to.

    `seed` fixes the order of rows and dropout, and should differ by site and round. `round_index` counts from 0 and
    positions the schedule. An error from `forward` or `loss` passes through as it is, and may hold private values.
    `written` names all that `forward` may write to, so that other frozen tensors need no copy. With `joins_last`,
    the last row is in the batch before it, and not one of its own.
    """
    rows = len(source)
    if rows == 0:
        raise TrainingError("the dataset has no rows to train on")
    descent = Descent(state, layout, settings, terms or LocalTerms(), site_control, written)
    total, seen = torch.zeros((), dtype=torch.float64, device=source.device), 0

    def backward(batch: torch.Tensor) -> torch.Tensor:
        nonlocal seen
        data, targets = source.take(batch)
        value = loss(forward(descent.state, data), targets)
        if value.numel() != 1 or not value.requires_grad:
            raise TrainingError("the loss must be one number for a batch, which depends on the parameters")
        value.backward()
        total.add_(value.detach().reshape(()), alpha=len(batch))
        seen += len(batch)
        return value

    with seeded(secrets.randbits(63) if seed is None else seed, source.device):
        for _ in descent.epochs(round_index):
            order = torch.randperm(rows) if settings.shuffle else torch.arange(rows)
            for batch in batches_of(rows, settings, joins_last):
                if descent.finished:
                    break
                descent.step(partial(backward, order[batch]))
    return descent.result(rows, total.item() / seen)
