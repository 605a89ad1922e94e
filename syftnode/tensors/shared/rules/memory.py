"""Views, copies and new tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from syftnode.ops import allowlist, internals
from syftnode.protocol.errors import EncodingError, OperationError
from syftnode.tensors.shared.movement import layout
from syftnode.tensors.shared.rules.common import asked_dtype, aten, cast, implements
from syftnode.tensors.shared.secret import meta_view
from syftnode.tensors.shared.tensor import AdditiveSharingTensor as Shared
from syftnode.tensors.shared.tensor import SharedStorage
from syftnode.tensors.shared.values import lift

_VIEWS = """
    alias detach view _unsafe_view expand permute t transpose.int select.int slice.Tensor diagonal unfold as_strided
    squeeze squeeze.dim squeeze.dims unsqueeze split.Tensor split_with_sizes unbind.int unsafe_split.Tensor
    unsafe_split_with_sizes t_ transpose_ squeeze_ squeeze_.dim squeeze_.dims unsqueeze_ as_strided_
"""


def _reach(view: torch.Tensor) -> int:
    """How much memory the view needs."""
    shape, strides, offset = layout(view)
    return 0 if 0 in shape else offset + 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))


def _viewing(op: allowlist.Operator) -> Callable[..., Any]:
    def rule(x: Shared, *args: Any, **kwargs: Any) -> Any:
        def wrap(view: torch.Tensor) -> Shared:
            if _reach(view) > x.child.flat.shape[0]:
                raise OperationError(f"{op} would reach past the end of the tensor's memory")
            return Shared.over(x.child, layout(view), x.dtype)

        seen = op.overload(meta_view(*layout(x)), *args, **kwargs)
        if op.relayouts:
            x.adopt(wrap(seen))
            return x
        return wrap(seen) if isinstance(seen, torch.Tensor) else [wrap(each) for each in seen]

    return rule


for _name in _VIEWS.split():
    implements(_name)(_viewing(allowlist.describe(internals.overload_named(_name))))


def _check_place(options: dict[str, Any]) -> None:
    if options.get("layout") not in (None, torch.strided) or torch.device(options.get("device") or "cpu").type != "cpu":
        raise EncodingError("shares are dense, and stay on their nodes; get() the values to convert or move them")


def _filled(x: Shared, view: torch.Tensor, number: Any, dtype: torch.dtype | None, **options: Any) -> Shared:
    """A new tensor among the same parties, laid out as `view`. One share of the number stands for all."""
    _check_place(options)
    dtype = asked_dtype(dtype, x.dtype)
    return Shared.over(SharedStorage(lift(cast(number, dtype), x.group).expand((_reach(view),))), layout(view), dtype)


def _like(x: Shared, memory_format: torch.memory_format | None) -> torch.Tensor:
    return aten.empty_like(meta_view(*layout(x)), memory_format=memory_format)


@implements("full_like")
def _full_like(x: Shared, number: Any, *, dtype: Any = None, memory_format: Any = None, **options: Any) -> Shared:
    return _filled(x, _like(x, memory_format), number, dtype, **options)


@implements("new_full")
def _new_full(x: Shared, size: Sequence[int], number: Any, *, dtype: Any = None, **options: Any) -> Shared:
    return _filled(x, torch.empty(size, device="meta"), number, dtype, **options)


@implements("new_empty_strided")
def _new_strided(x: Shared, size: Sequence[int], stride: Sequence[int], *, dtype: Any = None, **options: Any) -> Shared:
    return _filled(x, meta_view(size, stride, 0), 0, dtype, **options)


implements("zeros_like empty_like")(lambda x, **options: _full_like(x, 0, **options))
implements("ones_like")(lambda x, **options: _full_like(x, 1, **options))
implements("new_zeros new_empty")(lambda x, size, **options: _new_full(x, size, 0, **options))
implements("new_ones")(lambda x, size, **options: _new_full(x, size, 1, **options))
implements("is_same_size")(lambda x, other: x.shape == other.shape)


@implements("clone _to_copy")
def _copy(x: Shared, *, dtype: Any = None, memory_format: Any = None, **options: Any) -> Shared:
    _check_place(options)
    dtype, view = asked_dtype(dtype, x.dtype), _like(x, memory_format)
    secret = lift(cast(x, dtype), x.group)
    is_part = secret.numel() < secret.stored.size  # It would keep all the rest alive.
    return Shared.laid_out(secret.copy() if is_part else secret, view, dtype)


@implements("copy_ fill_.Scalar fill_.Tensor")
def _write(target: torch.Tensor, source: Any, non_blocking: bool = False) -> Shared:
    if not isinstance(target, Shared):
        raise EncodingError("shared values cannot be written into a plain tensor; share() that first, or get() these")
    target.write(cast(source, target.dtype))
    return target


implements("zero_")(lambda x: _write(x, 0))
implements("fill.Scalar fill.Tensor")(lambda x, number: _write(x.clone(), number))
