"""Gives a kind's results the order in memory that torch's have.

Whether `contiguous()` or `reshape()` copies depends on that order, and so does what a later write changes.
"""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.ops.allowlist import Operator
from syftnode.ops.layout import Layout, storage_length
from syftnode.tensors.layer import TensorLayer

_ALWAYS_CONTIGUOUS = frozenset({"mm", "bmm", "addmm", "baddbmm"})
_CHOOSE_THEIR_OWN = frozenset({"clone", "new_empty_strided", "empty_like", "zeros_like", "ones_like", "full_like"})


def _order(tensor: torch.Tensor) -> list[int]:
    """Its dimensions, from the slowest to the fastest. Those that do not move through memory stay where they are."""
    moving = [
        dim for dim, (size, step) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)) if size > 1 and step
    ]
    by_stride = iter(sorted(moving, key=tensor.stride, reverse=True))
    return [next(by_stride) if dim in moving else dim for dim in range(tensor.dim())]


def _is_permuted(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_permuted, value))
    return isinstance(value, torch.Tensor) and value.dim() > 1 and Layout.of(value).is_permuted


def like_in_memory(tensor: Any, model: torch.Tensor) -> Any:
    """The tensor, or a copy of it, with its dimensions in the model's order."""
    if not isinstance(tensor, torch.Tensor) or tensor.shape != model.shape or tensor.stride() == model.stride():
        return tensor
    if _order(tensor) != (order := _order(model)):
        tensor = tensor.permute(order).contiguous().permute(sorted(range(len(order)), key=order.__getitem__))
    # A dimension of length 1 moves nothing, but torch tells channels last by its stride too.
    steps = [
        ours if size > 1 else its for size, ours, its in zip(model.shape, tensor.stride(), model.stride(), strict=True)
    ]
    return tensor if tuple(steps) == tensor.stride() else tensor.as_strided(model.shape, steps)


def laid_out_as_by_torch(op: Operator, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Any:
    """The result with torch's strides, found by running the operator on dummy CPU tensors (meta kernels differ)."""
    if op.views or any(op.returned) or not op.returned or op.packet in _CHOOSE_THEIR_OWN or result is NotImplemented:
        return result
    if not (_is_permuted(result) or (op.packet not in _ALWAYS_CONTIGUOUS and _is_permuted(args))):
        return result
    for value in (1, 0):  # 1 is a safe divisor, and 0 a safe index.
        with contextlib.suppress(RuntimeError, IndexError), internals.pristine(), torch.no_grad():
            inner, keywords = internals.tree_map_only(torch.Tensor, partial(_stand_in, value), (args, kwargs))
            models = op.flatten(op.overload(*inner, **keywords))
            break
    else:
        return result  # torch has no such operator for these dtypes, and so no order to follow.
    pairs = zip(op.flatten(result), models, strict=True)
    return op.unflatten([like_in_memory(ours, it) if isinstance(it, torch.Tensor) else ours for ours, it in pairs])


def _stand_in(value: int, tensor: torch.Tensor) -> torch.Tensor:
    if not isinstance(tensor, TensorLayer):
        return tensor.clone() if tensor.dim() == 1 else tensor  # Batch norm writes to its statistics.
    length = storage_length(tensor.shape, tensor.stride())
    return torch.full((length,), value, dtype=tensor.dtype).as_strided(tensor.shape, tensor.stride())
