"""The sum of people's clipped gradients, for a model and a loss that may be built to leak.

A person's gradient is the mean of their rows'. Where no people are named, each row is one.

One person must move the sum by at most the clipping norm. So nothing that a row is computed with may depend on another:

- The model sees one row at a time, with a fresh copy of all that it may write to, whose changes are thrown away.
  Chunks of rows run together under `vmap` if `operators` allows it.
- Every chunk has the same number of rows, since kernels round differently at different sizes. A short one is filled
  with copies of its own first row, which fail only if that row does. Rounding may still differ by place in a chunk;
  places are drawn at random.
- The rows of a step share their random numbers (a dropout mask), so that running a row again gives the same result.
- A row that raises, or whose gradient is not finite, counts as zero. Its chunk is halved until the row is found.
- Every person has the same number of rows, and a row that does not count is computed like one that does.
"""

import math
import secrets
import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch

from syftnode.datasets.row_source import RowSource
from syftnode.ops import allowlist, internals
from syftnode.protocol.errors import TrainingError
from syftnode.training.descent import working_copy
from syftnode.training.dp.harmless import NeverRaising
from syftnode.training.dp.operators import OperatorSurvey
from syftnode.training.dp.reading import RowReader
from syftnode.training.loop import seeded
from syftnode.training.updates import Forward, Loss, StateDict

Tensor = torch.Tensor
Gradients = list[Tensor]
"""For each parameter, a flat gradient for each row or person, in float32 or wider."""

CHUNK_ROWS = 256
"""Enough to make vmap's cost per call small. More would only add to the filling of a step's last chunk."""
CHUNK_BYTES = 1 << 28
"""For a chunk's gradients and the activations that are kept for them."""
_PIECE = 4096
_MARGIN = 1 + 2 * _PIECE * 2.0**-24
"""Covers the worst rounding in a float32 norm of `_PIECE` values, and in scaling by it."""


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class ReadOnly(internals.TorchDispatchMode):
    """Stops any kernel that would write to these tensors. It sees real memory, so no view can hide a write."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        super().__init__()
        self._addresses = {_address(each) for each in tensors if each.numel()}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op = allowlist.describe(func)
        if op.writes and not self._addresses.isdisjoint(map(_address, op.written(args, kwargs or {}))):
            raise TrainingError(f"{op.packet} writes to a tensor that all rows share; write to a clone() of it")
        return func(*args, **(kwargs or {}))


class RowGradients:
    """The constructor tries the model on a row of zeros, so its errors say nothing of the real rows."""

    def __init__(
        self,
        forward: Forward,
        loss: Loss,
        state: StateDict,
        names: Sequence[str],
        source: RowSource,
        batch_size: int,
        rows_each: int = 1,
        written: Collection[str] | None = None,
    ) -> None:
        """`batch_size` counts people. `written` names all that `forward` may write to, if that is known."""
        self._forward, self._loss, self._state, self._names = forward, loss, state, names
        self._written, self._device, self._vectorized = written, source.device, False
        with seeded(0, self._device), warnings.catch_warnings(action="ignore"):
            self._reader = RowReader(source)
            with ReadOnly(each for name, each in state.items() if written is not None and name not in written):
                row_bytes = self._try_out(*self._reader.blank)
        most = max(1, min(CHUNK_ROWS, CHUNK_BYTES // max(1, row_bytes))) if self._vectorized else 1
        # A chunk has `_slots` rows of each of `_persons`. A person with more takes several.
        self._slots = math.ceil(rows_each / math.ceil(rows_each / most))
        self._persons = max(1, min(most // self._slots, batch_size * 3 // 2))

    def _try_out(self, data: Tensor, targets: Tensor) -> int:
        """Decides whether to vectorize, and returns the bytes that a row needs."""
        sizes = [self._state[name].nbytes for name in self._names] + [data.nbytes]
        copy = working_copy(self._state, self._written)
        shared = set(map(_address, copy.values()))

        def keep(tensor: Tensor) -> Tensor:
            sizes.append(0 if _address(tensor) in shared else tensor.nbytes)
            return tensor.detach()

        survey = OperatorSurvey(copy.values())
        try:
            with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
                self._gradients(data.clone(), targets.clone(), copy)
            with torch.enable_grad(), NeverRaising(), survey:
                self._loss(self._forward(copy, data.clone()), targets.clone())
        except Exception as error:
            raise TrainingError(
                "private training needs a model and a loss that work on a single row (GroupNorm does where "
                f"BatchNorm does not), and on a row of zeros they fail: {error}"
            ) from None
        self._vectorized = survey.row_wise
        try:
            if self._vectorized:
                self._gradients(torch.cat([data, data]), torch.cat([targets, targets]))
        except Exception:
            self._vectorized = False  # for example, it writes to a buffer
        return sum(sizes)

    def clipped_sum(self, rows: Tensor, clip: float, counted: Tensor | None = None) -> StateDict:
        """Flat float64 tensors by name. Each person's part has a norm of at most `clip` over all of them.

        `rows` has one row or a line of `rows_each` for each person, and `counted` marks those that add to their mean.
        """
        seed = secrets.randbits(63)
        sums = [
            torch.zeros(self._state[name].numel(), dtype=torch.float64, device=self._device) for name in self._names
        ]
        counted = torch.ones(rows.shape, dtype=torch.bool) if counted is None else counted.bool()
        if rows.dim() == 1:
            rows, counted = rows[:, None], counted[:, None]
        with warnings.catch_warnings(action="ignore"):
            for start in range(0, len(rows), self._persons):
                some = slice(start, start + self._persons)
                means, valid = self._means(rows[some], counted[some], seed)
                for total, addend in zip(sums, _clip_and_add(means, valid, clip), strict=True):
                    total += addend
        return dict(zip(self._names, sums, strict=True))

    def _means(self, rows: Tensor, counted: Tensor, seed: int) -> tuple[Gradients, Tensor]:
        """These people's gradients, and which of those count."""
        divisors = counted.sum(1, keepdim=True).clamp(min=1).to(self._device)
        means: Gradients = []
        for part, marks in zip(rows.split(self._slots, 1), counted.split(self._slots, 1), strict=True):
            batch, valid = self._reader.read(part.flatten(), marks.flatten())
            found, valid = self._or_zero(*batch, seed), valid.to(self._device)
            if rows.shape[1] == 1:
                return found, valid
            shares = (valid & _norms(found).isfinite()).view(part.shape).double() / divisors
            parts = [
                (shares[:, None].to(each.dtype) @ each.nan_to_num(0, 0, 0).unflatten(0, part.shape))[:, 0]
                for each in found
            ]
            means = [mean + each for mean, each in zip(means, parts, strict=True)] if means else parts
        return means, counted.any(1).to(self._device)

    def _or_zero(self, data: Tensor, targets: Tensor, seed: int) -> Gradients:
        """The gradients of at most a chunk of rows, with zeros for a row that raises."""
        count = len(data)
        filled = [torch.cat([each, *[each[:1]] * (self._persons * self._slots - count)]) for each in (data, targets)]
        try:
            with seeded(seed, self._device):
                return [each[:count] for each in self._gradients(filled[0], filled[1])]
        except Exception:
            if count == 1:
                return [_flat(torch.zeros_like(self._state[name])[None]) for name in self._names]
        halves = (
            self._or_zero(*half, seed) for half in zip(data.tensor_split(2), targets.tensor_split(2), strict=True)
        )
        return [torch.cat(pair) for pair in zip(*halves, strict=True)]

    def _gradients(self, data: Tensor, targets: Tensor, state: StateDict | None = None) -> Gradients:
        fresh = working_copy(self._state, self._written) if state is None else state

        def row_loss(parameters: Sequence[Tensor], row: Tensor, target: Tensor) -> Tensor:
            with NeverRaising() as harmless:
                output = self._forward(fresh | dict(zip(self._names, parameters, strict=True)), row[None])
                value = self._loss(output, target[None]).reshape(())
            return harmless.spoiled(value)

        def of_row(row: Tensor, target: Tensor) -> Sequence[Tensor]:
            # `torch.func.grad` would keep every activation until the end, and record the backward pass too.
            value, backward = torch.func.vjp(lambda parameters: row_loss(parameters, row, target), trained)[:2]
            return backward(torch.ones_like(value), retain_graph=False, create_graph=False)[0]

        trained = [fresh[name].detach() for name in self._names]
        with torch.enable_grad():
            if self._vectorized:
                return [_flat(each) for each in torch.func.vmap(of_row, randomness="same")(data, targets)]
            leaves = [tensor.requires_grad_() for tensor in trained]
            found = torch.autograd.grad(row_loss(leaves, data[0], targets[0]), leaves, materialize_grads=True)
        return [_flat(each[None]) for each in found]


def _flat(gradients: Tensor) -> Tensor:
    return gradients.reshape(len(gradients), -1).to(torch.promote_types(gradients.dtype, torch.float32))


def _norms(gradients: Gradients) -> Tensor:
    pieces = []
    for gradient in gradients:
        whole = gradient.shape[1] // _PIECE
        pieces.append(torch.linalg.vector_norm(gradient[:, whole * _PIECE :], dim=1, keepdim=True))
        if whole:
            pieces.append(torch.linalg.vector_norm(gradient[:, : whole * _PIECE].unflatten(1, (whole, _PIECE)), dim=2))
    return torch.linalg.vector_norm(torch.cat(pieces, 1).double(), dim=1)


def _clip_and_add(gradients: Gradients, valid: Tensor, clip: float) -> list[Tensor]:
    norms = _norms(gradients)
    factors = torch.where(valid & norms.isfinite(), (clip / (norms * _MARGIN)).clamp(max=1), 0)
    # Even if all are finite, to take equal time.
    return [factors.to(gradient.dtype) @ gradient.nan_to_num(0, 0, 0) for gradient in gradients]
