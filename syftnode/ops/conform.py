"""Checks a real result against the layout that the client predicted for it, and copies it to fit if need be."""

import torch

from syftnode.ops.layout import CONJUGATE, NEGATIVE, Layout
from syftnode.protocol.errors import OperationError
from syftnode.protocol.messages import WireLayout
from syftnode.serde import fields
from syftnode.serde.memory import is_dense
from syftnode.serde.tensors import DTYPE_NAMES

_LAZY = CONJUGATE | NEGATIVE


def matches(tensor: torch.Tensor, wire: WireLayout) -> bool:
    dtype, shape, strides, offset, flags = wire
    return (
        tensor.shape == shape
        and tensor.stride() == strides
        and DTYPE_NAMES[tensor.dtype] == dtype
        and tensor.storage_offset() == offset
        and tensor.is_conj() + 2 * tensor.is_neg() == flags & _LAZY
    )


def _steps(layout: Layout) -> list[tuple[int, int]]:
    """The strides that matter, each with its size."""
    return [(stride, size) for stride, size in zip(layout.strides, layout.shape, strict=True) if size != 1]


def _overlaps(layout: Layout) -> bool:
    reach = 0
    for stride, size in sorted(_steps(layout)):
        if stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def conform(tensor: torch.Tensor, wire: WireLayout, shares_memory: bool) -> torch.Tensor:
    """The same values in the assumed layout. A result that shares an argument's memory cannot be copied to fit."""
    if matches(tensor, wire):
        return tensor
    real, assumed = Layout.of(tensor), Layout(fields.layout(wire))
    if (real.dtype, real.shape) != (assumed.dtype, assumed.shape):
        raise OperationError(
            f"its result is {real.dtype} of shape {real.shape}, where the client worked out {assumed.dtype} of shape "
            f"{assumed.shape}; check that both run the same release of torch, or get() the inputs and compute locally"
        )
    same_places = not real.numel or (_steps(real), real.offset) == (_steps(assumed), assumed.offset)
    if same_places and real.flags == assumed.flags & _LAZY:
        return tensor.as_strided(assumed.shape, assumed.strides, assumed.offset)
    encoded = type(tensor) is not torch.Tensor
    if encoded and not shares_memory and not assumed.offset and is_dense(assumed.shape, assumed.strides):
        order = sorted(range(tensor.dim()), key=lambda dim: -assumed.strides[dim])
        copy = tensor.permute(order).clone(memory_format=torch.contiguous_format)
        return copy.as_strided(assumed.shape, assumed.strides, 0)
    if shares_memory or encoded or (real.numel and _overlaps(assumed)):
        raise OperationError(
            f"its result has strides {real.strides}, where the client worked out {assumed.strides}; "
            "call contiguous() on its inputs first"
        )
    return assumed.empty(tensor.device).copy_(tensor)
