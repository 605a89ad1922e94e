"""The verbs that fixed precision adds to tensors, modules and optimizers. A module changes in place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from syftnode.protocol.errors import EncodingError
from syftnode.tensors.fixed import integers
from syftnode.tensors.fixed.encoding import BASE, DIGITS
from syftnode.tensors.fixed.tensor import FixedPrecisionTensor, fix_precision, fixed_within
from syftnode.tensors.kind import is_transparent
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.modules import convert_each


def float_precision(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> Any:
    """For a tensor that is not itself a FixedPrecisionTensor. Plain floats are floats already."""
    if is_transparent(tensor):
        return tensor.with_child(tensor.child.float_precision(dtype))
    if isinstance(tensor, TensorLayer) or not tensor.is_floating_point():
        raise EncodingError(
            f"this {type(tensor).__name__} is not a FixedPrecisionTensor; if it points to one, get() that first"
        )
    return tensor.to(dtype or tensor.dtype)


def _convert_floats(module: nn.Module, convert: Callable[[Any], torch.Tensor]) -> nn.Module:
    """Buffers of integers, such as BatchNorm's count of batches, are the module's bookkeeping, and stay as they are."""

    convert_each(module, lambda tensor: convert(tensor) if tensor.is_floating_point() else tensor)
    return module


def fix_module(
    module: nn.Module, base: int = BASE, precision_fractional: int = DIGITS, storage: str = "int64"
) -> nn.Module:
    """Give the module's parameters, gradients and buffers fixed precision."""
    return _convert_floats(module, lambda tensor: fix_precision(tensor, base, precision_fractional, storage))


def float_module(module: nn.Module) -> nn.Module:
    """Turn the module's fixed-precision tensors back into floats."""
    return _convert_floats(module, lambda tensor: tensor.float_precision())


def share_module(module: nn.Module, *holders: Any, requires_grad: bool = False, **options: Any) -> nn.Module:
    """Share a module of fixed precision. Each parameter keeps its own `requires_grad`, whatever the argument says."""

    def share(tensor: torch.Tensor) -> torch.Tensor:
        if not isinstance(tensor, FixedPrecisionTensor):
            raise EncodingError("only a module of fixed precision can be shared; call fix_precision() on it first")
        return tensor.share(*holders, **options)

    return _convert_floats(module, share)


def fix_optimizer(optimizer: torch.optim.Optimizer, *_: Any, **__: Any) -> torch.optim.Optimizer:
    """The optimizer itself, for PySyft's programs. Its settings stay floats, and its state follows the parameters."""
    return optimizer


def check_optimizer(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Runs before each step. Optimizers like Adam divide by roots of squared gradients, which need many more digits."""
    for group in optimizer.param_groups:
        first = fixed_within(next(iter(group["params"]), None))
        if first is not None and "eps" in group:
            eps = group["eps"][-1] if isinstance(group["eps"], tuple) else group["eps"]
            # The root of a secret square is right to about a unit, which has to be small beside eps.
            least = (1 if integers.is_visible(first.child) else 100) / first.precision.unit
            if eps < least:
                raise EncodingError(
                    f"{type(optimizer).__name__} works with numbers as small as its eps, which are lost with "
                    f"{first.precision}; use SGD, with momentum if you like, or an eps of at least {least:.3g}"
                )


def _with_short_names(fix: Any, decode: Any) -> dict[str, Any]:
    return {"fix_precision": fix, "fix_prec": fix, "float_precision": decode, "float_prec": decode}


FOR_TENSORS = _with_short_names(fix_precision, float_precision)
FOR_MODULES = _with_short_names(fix_module, float_module) | {"share": share_module}
FOR_OPTIMIZERS = _with_short_names(fix_optimizer, fix_optimizer)
