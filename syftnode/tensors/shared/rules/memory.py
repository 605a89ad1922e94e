"""Views, copies and new tensors."""

from typing import Any

import torch

from syftnode.ops.layout import storage_length
from syftnode.protocol.errors import EncodingError, OperationError
from syftnode.tensors.decompositions import add_constructors, add_views, meta_like
from syftnode.tensors.shared.movement import layout
from syftnode.tensors.shared.rules.common import asked_dtype, cast, rule
from syftnode.tensors.shared.secret import meta_view
from syftnode.tensors.shared.tensor import AdditiveSharingTensor as Shared
from syftnode.tensors.shared.tensor import SharedStorage
from syftnode.tensors.shared.values import lift


def _view(op: Any, x: Shared, /, *args: Any, **kwargs: Any) -> Any:
    def wrap(view: torch.Tensor) -> Shared:
        if storage_length(*layout(view)) > x.child.flat.shape[0]:
            raise OperationError(f"{op} would reach past the end of the tensor's memory")
        return Shared.over(x.child, layout(view), x.dtype)

    seen = op(meta_view(*layout(x)), *args, **kwargs)
    return wrap(seen) if isinstance(seen, torch.Tensor) else [wrap(each) for each in seen]


add_views(Shared, _view)


def _check_place(options: dict[str, Any]) -> None:
    if options.get("layout") not in (None, torch.strided) or torch.device(options.get("device") or "cpu").type != "cpu":
        raise EncodingError("shares are dense, and stay on their nodes; get() the values to convert or move them")


def _filled(x: Shared, view: torch.Tensor, number: Any, dtype: torch.dtype | None = None, **options: Any) -> Shared:
    """A new tensor among the same parties, laid out as `view`. One share of the number stands for all."""
    _check_place(options)
    dtype = asked_dtype(dtype, x.dtype)
    return Shared.over(
        SharedStorage(lift(cast(number, dtype), x.group).expand((storage_length(*layout(view)),))), layout(view), dtype
    )


add_constructors(Shared, _filled)


@rule("clone _to_copy")
def _copy(x: Shared, *, dtype: Any = None, memory_format: Any = None, **options: Any) -> Shared:
    _check_place(options)
    dtype, view = asked_dtype(dtype, x.dtype), meta_like(x, memory_format)
    secret = lift(cast(x, dtype), x.group)
    is_part = secret.numel() < secret.stored.size  # A view would keep the whole array of shares alive.
    return Shared.laid_out(secret.copy() if is_part else secret, view, dtype)


@rule("copy_ fill_.Scalar fill_.Tensor")
def _write(target: torch.Tensor, source: Any, non_blocking: bool = False) -> Shared:
    if not isinstance(target, Shared):
        raise EncodingError("shared values cannot be written into a plain tensor; share() that first, or get() these")
    target.write(cast(source, target.dtype))
    return target


rule("fill.Scalar fill.Tensor")(lambda x, number: _write(x.clone(), number))
