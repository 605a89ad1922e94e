"""The sum of rows' clipped gradients, for a model and a loss that may be built to leak.

One row must move the sum by at most the clipping norm. So nothing that a row is computed with may depend on another:

- The model sees one row at a time, with a fresh copy of the state whose changes are thrown away. Chunks of rows run
  together under `vmap` if `operators` allows it.
- Every chunk has the same number of rows, since kernels round differently at different sizes. A short one is filled
  with copies of its own first row, which fail only if that row does. Rounding may still differ by place in a chunk;
  places are drawn at random.
- The rows of a step share their random numbers (a dropout mask), so that running a row again gives the same result.
- A row that raises, or whose gradient is not finite, counts as zero. Its chunk is halved until the row is found.
"""

import secrets
import warnings
from collections.abc import Sequence

import torch

from syftnode.datasets.row_source import RowSource
from syftnode.protocol.errors import TrainingError
from syftnode.training.dp.operators import OperatorSurvey
from syftnode.training.dp.vetting import NeverRaising
from syftnode.training.loop import seeded
from syftnode.training.updates import Forward, Loss, StateDict

CHUNK_ROWS = 256
"""Enough to make vmap's cost per call small. More would only add to the filling of a step's last chunk."""
CHUNK_BYTES = 1 << 28
"""For a chunk's gradients and the activations that are kept for them."""
_PIECE = 4096
_MARGIN = 1 + 2 * _PIECE * 2.0**-24
"""Covers the worst rounding in a float32 norm of `_PIECE` values, and in scaling by it."""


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
    ) -> None:
        self._forward, self._loss, self._state, self._names = forward, loss, state, names
        self._source = source
        data, targets = source.no_rows()
        self._chunk, self._vectorized = 1, False
        blank, blank_target = data.new_zeros(1, *data.shape[1:]), targets.new_zeros(1, *targets.shape[1:])
        sizes = [state[name].nbytes for name in names] + [blank.nbytes]

        def keep(tensor: torch.Tensor) -> torch.Tensor:
            sizes.append(tensor.nbytes)
            return tensor.detach()

        copy = self._fresh_state()
        survey = OperatorSurvey(copy.values())
        with seeded(0, data.device), warnings.catch_warnings(action="ignore"):
            try:
                with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
                    self._gradients(blank.clone(), blank_target.clone())
                with NeverRaising(), survey:
                    loss(forward(copy, blank.clone()), blank_target.clone())
            except Exception as error:
                raise TrainingError(
                    "private training needs a model and a loss that work on a single row (GroupNorm does where "
                    f"BatchNorm does not), and on a row of zeros they fail: {error}"
                ) from None
            self._vectorized = survey.row_wise
            try:
                self._gradients(torch.cat([blank, blank]), torch.cat([blank_target, blank_target]))
            except Exception:
                self._vectorized = False  # for example, it writes to a buffer
        if self._vectorized:
            self._chunk = max(1, min(CHUNK_ROWS, CHUNK_BYTES // max(1, sum(sizes)), batch_size * 3 // 2))

    def clipped_sum(self, rows: torch.Tensor, clip: float) -> StateDict:
        """Flat float64 tensors by name. Each row's part has a norm of at most `clip` over all of them."""
        device, seed = self._source.device, secrets.randbits(63)
        sums = {
            name: torch.zeros(self._state[name].numel(), dtype=torch.float64, device=device) for name in self._names
        }
        pending = list(rows.split(self._chunk)) if len(rows) else []
        with warnings.catch_warnings(action="ignore"):
            while pending:
                part = pending.pop()
                filled = torch.cat([part, part[:1].expand(self._chunk - len(part))])
                batch = self._source.take(filled)
                try:
                    with seeded(seed, device):
                        found = self._gradients(*batch)
                    clipped = _clip_and_add([found[name][: len(part)] for name in sums], clip)
                except Exception:
                    pending += part.tensor_split(2) if len(part) > 1 else ()
                    continue
                for total, addend in zip(sums.values(), clipped, strict=True):
                    total += addend
        return sums

    def _fresh_state(self) -> StateDict:
        return {name: tensor.detach().clone() for name, tensor in self._state.items()}

    def _gradients(self, data: torch.Tensor, targets: torch.Tensor) -> StateDict:
        """Each parameter's gradients, with a leading dimension for the rows."""
        state = self._fresh_state()
        trained = {name: state[name] for name in self._names}

        def row_loss(parameters: StateDict, row: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
            with NeverRaising():
                return self._loss(self._forward(state | parameters, row[None]), target[None]).reshape(())

        if self._vectorized:
            return torch.func.vmap(torch.func.grad(row_loss), (None, 0, 0), randomness="same")(trained, data, targets)
        leaves = [tensor.requires_grad_() for tensor in trained.values()]
        with torch.enable_grad():
            found = torch.autograd.grad(row_loss(trained, data[0], targets[0]), leaves, materialize_grads=True)
        return {name: gradient[None] for name, gradient in zip(trained, found, strict=True)}


def _clip_and_add(gradients: list[torch.Tensor], clip: float) -> list[torch.Tensor]:
    flat = [each.reshape(len(each), -1).to(torch.promote_types(each.dtype, torch.float32)) for each in gradients]
    pieces = []
    for gradient in flat:
        whole = gradient.shape[1] // _PIECE
        pieces.append(torch.linalg.vector_norm(gradient[:, whole * _PIECE :], dim=1, keepdim=True))
        if whole:
            pieces.append(torch.linalg.vector_norm(gradient[:, : whole * _PIECE].unflatten(1, (whole, _PIECE)), dim=2))
    norms = torch.linalg.vector_norm(torch.cat(pieces, 1).double(), dim=1)
    finite = norms.isfinite()
    factors = torch.where(finite, (clip / (norms * _MARGIN)).clamp(max=1), 0)
    flat = [gradient.nan_to_num(0, 0, 0) for gradient in flat]  # Even if all are finite, to take equal time.
    return [factors.to(gradient.dtype) @ gradient for gradient in flat]
