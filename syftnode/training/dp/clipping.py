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

Under `vmap`, the gradients of linear layers and embeddings are taken as factors, by `taps`.
"""

import contextlib
import math
import secrets
import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch

from syftnode.datasets.row_source import RowSource
from syftnode.ops import allowlist, internals
from syftnode.plans.gradients import sources
from syftnode.protocol.errors import TrainingError
from syftnode.training.descent import working_copy
from syftnode.training.dp.gradients import Gradient, add_clipped
from syftnode.training.dp.harmless import NeverRaising
from syftnode.training.dp.operators import OperatorSurvey
from syftnode.training.dp.reading import RowReader
from syftnode.training.dp.taps import Tap, Tapping, gradients_of
from syftnode.training.loop import seeded
from syftnode.training.updates import Forward, Loss, StateDict

Tensor = torch.Tensor
Gradients = list[Gradient]
"""One for each parameter."""

CHUNK_ROWS = 256
"""Enough to make vmap's cost per call small. More would only add to the filling of a step's last chunk."""
CHUNK_BYTES = 1 << 28
"""For a chunk's gradients and the activations that are kept for them."""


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
        self._shapes = {name: state[name].shape for name in names}
        self._taps: list[Tap] = []
        self._direct = list(names)  # The parameters whose gradients are not all in the taps.
        with seeded(0, self._device), warnings.catch_warnings(action="ignore"):
            self._reader = RowReader(source)
            with ReadOnly(each for name, each in state.items() if written is not None and name not in written):
                row_bytes = self._try_out(*self._reader.blank, rows_each)
        most = max(1, min(CHUNK_ROWS, CHUNK_BYTES // max(1, row_bytes))) if self._vectorized else 1
        # A chunk has `_slots` rows of each of `_persons`. A person with more takes several.
        self._slots = math.ceil(rows_each / math.ceil(rows_each / most))
        # Nearly every sample is within two deviations of its mean, and then needs little filling.
        usual = min(batch_size + 2 * math.isqrt(batch_size), batch_size * 3 // 2)
        self._persons = math.ceil(usual / math.ceil(usual / (most // self._slots)))

    def _try_out(self, data: Tensor, targets: Tensor, rows_each: int) -> int:
        """Decides whether to vectorize, and returns the bytes that a row needs."""
        sizes = [data.nbytes]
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
        # Taps fail if a weight reaches a layer through a call that hands it back, and vmap if it writes to a buffer.
        for with_taps in (True, False) if survey.row_wise else ():
            with contextlib.suppress(Exception):
                self._taps, self._direct = self._find_taps(data, targets) if with_taps else ([], list(self._names))
                pair = torch.cat([data, data]), torch.cat([targets, targets])
                found = self._together(working_copy(self._state, self._written), *pair)
                self._vectorized = True
                return sum(sizes) + sum(each.first(1).row_bytes(rows_each) for each in found)
        self._taps, self._direct = [], list(self._names)
        return sum(sizes)

    def _find_taps(self, data: Tensor, targets: Tensor) -> tuple[list[Tap], list[str]]:
        fresh = working_copy(self._state, self._written)
        leaves = {name: fresh[name].requires_grad_() for name in self._names}
        with torch.enable_grad():
            with Tapping(leaves) as tapping:
                value = self._row_loss(fresh, data[0].clone(), targets[0].clone())
            reached = sources([value], list(leaves.values()))[0]
        tapped = {tap.name for tap in tapping.taps}
        return tapping.taps, [name for at, name in enumerate(self._names) if at in reached or name not in tapped]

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
                add_clipped(sums, *self._means(rows[some], counted[some], seed), clip)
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
            finite = torch.stack([each.is_finite() for each in found]).all(0)
            shares = (valid & finite).view(part.shape).double() / divisors
            parts = [each.by_person(shares) for each in found]
            means = [mean.plus(each).compact() for mean, each in zip(means, parts, strict=True)] if means else parts
        return means, counted.any(1).to(self._device)

    def _or_zero(self, data: Tensor, targets: Tensor, seed: int) -> Gradients:
        """The gradients of at most a chunk of rows, with zeros for a row that raises."""
        count = len(data)
        filling = self._persons * self._slots - count
        filled = [torch.cat([each, each[:1].expand(filling, *each.shape[1:])]) for each in (data, targets)]
        try:
            with seeded(seed, self._device):
                return [each.first(count) for each in self._gradients(filled[0], filled[1])]
        except Exception:
            if count == 1:
                return self._zeros()
        halves = (
            self._or_zero(*half, seed) for half in zip(data.tensor_split(2), targets.tensor_split(2), strict=True)
        )
        return [first.followed_by(second) for first, second in zip(*halves, strict=True)]

    def _zeros(self) -> Gradients:
        """Of one row, with the same parts as any other's."""
        taps, flats = self._taps, {name: torch.zeros_like(self._state[name])[None] for name in self._direct}
        inputs = [tap.given.zeros(1).to(self._device) for tap in taps]
        return gradients_of(self._shapes, flats, taps, inputs, [tap.result.zeros(1).to(self._device) for tap in taps])

    def _row_loss(self, state: StateDict, row: Tensor, target: Tensor) -> Tensor:
        with NeverRaising() as harmless:
            value = self._loss(self._forward(state, row[None]), target[None]).reshape(())
        return harmless.spoiled(value)

    def _gradients(self, data: Tensor, targets: Tensor, state: StateDict | None = None) -> Gradients:
        fresh = working_copy(self._state, self._written) if state is None else state
        if self._vectorized:
            return self._together(fresh, data, targets)
        with torch.enable_grad():
            leaves = {name: fresh[name].detach().requires_grad_() for name in self._names}
            value = self._row_loss(fresh | leaves, data[0], targets[0])
            found = torch.autograd.grad(value, list(leaves.values()), materialize_grads=True)
        return gradients_of(self._shapes, {name: each[None] for name, each in zip(leaves, found, strict=True)})

    @torch.enable_grad()
    def _together(self, fresh: StateDict, data: Tensor, targets: Tensor) -> Gradients:
        def of_row(row: Tensor, target: Tensor) -> Any:
            def tapped_loss(direct: StateDict, probes: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
                state = fresh | direct
                with Tapping({tap.name: state[tap.name] for tap in self._taps}, probes) as tapping:
                    value = self._row_loss(state, row, target)
                if tapping.taps != self._taps:
                    raise TrainingError("the model calls other layers than it did on a row of zeros")
                return value, tapping.inputs

            # `torch.func.grad` would keep every activation until the end, and record the backward pass too.
            found: Any = torch.func.vjp(tapped_loss, {name: fresh[name] for name in self._direct}, zeros, has_aux=True)
            value, backward, inputs = found
            return *backward(torch.ones_like(value), retain_graph=False, create_graph=False), inputs

        zeros = [torch.zeros((), dtype=dtype, device=self._device).expand(shape) for *_, (shape, dtype) in self._taps]
        direct, probed, inputs = torch.func.vmap(of_row, randomness="same")(data, targets)
        return gradients_of(self._shapes, direct, self._taps, inputs, probed)
