"""A tensor without its values: dtype, shape, strides and offset, and the lazy conjugate and negative bits."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.protocol.errors import OperatorNotAllowedError, ProtocolError
from syftnode.protocol.messages import WireLayout
from syftnode.serde.tensors import DENSE_DTYPES, DTYPE_NAMES

# READ_ONLY and PRIVATE only inform the client. The node enforces both by itself.
CONJUGATE, NEGATIVE, READ_ONLY, PRIVATE = 1, 2, 4, 8


def storage_length(shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> int:
    """How many elements a storage needs for a tensor with this layout."""
    return 0 if 0 in shape else offset + 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))


class Layout:
    __slots__ = ("dtype", "flags", "key", "numel", "offset", "shape", "strides", "wire")

    def __init__(self, wire: WireLayout) -> None:
        name, self.shape, self.strides, self.offset, self.flags = self.wire = wire
        if name not in DENSE_DTYPES:
            raise ProtocolError(f"{name[:40]!r} is not a dense dtype")
        self.dtype = DENSE_DTYPES[name]
        self.numel = math.prod(self.shape)
        self.key = (name, self.shape, self.strides, self.flags)  # only a view's layout depends on its input's offset

    @classmethod
    def of(cls, tensor: torch.Tensor, flags: int = 0) -> "Layout":
        if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
            raise OperatorNotAllowedError("only dense tensors can be held on a node, and this one would not be dense")
        flags |= CONJUGATE * tensor.is_conj() | NEGATIVE * tensor.is_neg()
        return cls(
            (DTYPE_NAMES[tensor.dtype], tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()), flags)
        )

    @property
    def is_permuted(self) -> bool:
        """Whether its dimensions lie in memory in another order, as after a transpose or with channels last."""
        steps = [stride for stride in self.strides if stride]
        return steps != sorted(steps, reverse=True)

    def empty(self, device: torch.device | str) -> torch.Tensor:
        """A new tensor that is laid out this way."""
        if not self.offset:
            return self.mark(torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device))
        memory = torch.empty(storage_length(self.shape, self.strides, self.offset), dtype=self.dtype, device=device)
        return self.mark(memory.as_strided(self.shape, self.strides, self.offset).detach())

    def wrapper(self, kind: type) -> Any:
        """An instance of the tensor subclass `kind`, which looks like this and holds nothing."""
        wrapper = internals.make_wrapper(kind, self.shape, self.strides, self.offset, None, self.dtype)
        return self.mark(wrapper) if self.flags else wrapper

    def mark(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.flags & CONJUGATE:
            internals.set_conj(tensor, True)
        if self.flags & NEGATIVE:
            internals.set_neg(tensor, True)
        return tensor
