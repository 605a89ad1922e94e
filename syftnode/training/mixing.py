"""Whether a model or its transform reduces over the rows of a batch, whatever values it takes to show that.

Made-up values cannot show every case: a mean that fills in gaps acts only where there is one. So this follows the data
through the kernels. While rows stay apart, each tensor made from a batch of p rows has a multiple of p entries.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.training.packing import Form

Tensor = torch.Tensor

_PRIMES = (3, 5, 7, 11, 13, 17)


class _Flow(internals.TorchDispatchMode):
    def __init__(self, batch: Tensor) -> None:
        super().__init__()
        self._rows = len(batch)
        # By storage, so that views and writes are followed. Each is kept alive, so its address is not reused.
        self._mixed: dict[int, tuple[Any, bool]] = {}
        self._note(batch, False)

    def _note(self, tensor: Tensor, mixed: bool) -> None:
        storage = tensor.untyped_storage()
        self._mixed[storage.data_ptr()] = storage, mixed or bool(self.is_mixed(tensor))

    def is_mixed(self, tensor: Tensor) -> bool | None:
        """Whether it combines several rows. None if it does not depend on the data."""
        found = self._mixed.get(tensor.untyped_storage().data_ptr()) if tensor.numel() else None
        return None if found is None else found[1] or tensor.numel() % self._rows != 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, result = func.__name__.partition(".")[0], func(*args, **(kwargs or {}))
        if name.startswith("new_") or name.endswith("_like"):
            return result
        tensors = (each for each in internals.tree_leaves((args, kwargs)) if isinstance(each, Tensor))
        given = [mixed for mixed in map(self.is_mixed, tensors) if mixed is not None]
        for each in internals.tree_leaves(result) if given else ():
            if isinstance(each, Tensor) and each.numel():
                self._note(each, any(given))
        return result


def reduces_over_rows(forward: Callable[[Tensor], Tensor], data: Form, state: Iterable[Tensor]) -> bool:
    """`forward` must compute on the very batch that it is given, or on copies that it makes of it."""
    sizes = {math.prod(data.shape), *(size for tensor in state for size in tensor.shape)} - {0}
    batch = data.zeros(next((rows for rows in _PRIMES if all(size % rows for size in sizes)), _PRIMES[-1]))
    with _Flow(batch) as flow:
        output = forward(batch)
    return bool(flow.is_mixed(output))
