"""The `out=` and `_foreach_` forms of an operator, which follow from its plain form."""

from collections.abc import Callable, Container
from functools import cache, partial
from typing import Any

import torch

from syftnode.ops import allowlist, internals
from syftnode.ops.allowlist import Operator
from syftnode.protocol.errors import EncodingError, OperationError
from syftnode.tensors.layer import TensorLayer

# Those that optimizers and gradient clipping use, each of which is its namesake in `torch` or a method, in a loop.
_FOREACH = frozenset({"add", "sub", "mul", "div", "neg", "abs", "sqrt", "addcmul", "addcdiv", "lerp", "zero", "copy"})


def derived(op: Operator, table: Container[Any]) -> Callable[..., Any] | None:
    if op.has_out:
        plain = _without_out(op)
        return partial(_into, op, plain) if plain in table else None
    name = op.packet.removeprefix("_foreach_")
    return partial(_each, name) if name != op.packet and name.rstrip("_") in _FOREACH else None


@cache
def _without_out(op: Operator) -> Any:
    def signature(overload: Any) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in internals.schema(overload).arguments if not each.is_out]

    others = (allowlist.find(name) for name in allowlist.NAMES if name.partition(".")[0] == op.packet)
    return next((o.overload for o in others if not o.has_out and signature(o.overload) == signature(op.overload)), None)


def _into(op: Operator, plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    targets = [kwargs.pop(name) for name in op.outs]
    results = plain(*args, **kwargs)
    for target, result in zip(targets, results if len(targets) > 1 else [results], strict=True):
        if not isinstance(target, TensorLayer):
            raise EncodingError(f"{op} would write fixed-precision values into a plain tensor; leave out= out")
        if not torch.can_cast(result.dtype, target.dtype) or (target.numel() and target.shape != result.shape):
            raise OperationError(f"{op} gives {result.dtype} of shape {tuple(result.shape)}, and its out= must fit")
        if target.shape != result.shape:
            target.adopt(target.new_empty(result.shape))  # type: ignore[arg-type]
        target.copy_(result)
    return tuple(targets) if len(targets) > 1 else targets[0]


def _each(name: str, tensors: list[torch.Tensor], /, *args: Any, **kwargs: Any) -> Any:
    results = []
    for index, tensor in enumerate(tensors):
        own = [each[index] if isinstance(each, list | tuple) else each for each in args]
        options = {"value": own.pop()} if name.startswith("addc") and len(own) == 3 else kwargs
        results.append(getattr(tensor, name)(*own, **options))
    return None if name.endswith("_") else results
