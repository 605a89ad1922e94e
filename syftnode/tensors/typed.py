"""The typed chain, `SyftTensor > FloatTensor > DataTensor > torch.Tensor`: thin layers that check their children."""

from collections.abc import Sequence
from typing import Any, Self

import torch

from syftnode.protocol.errors import EncodingError
from syftnode.tensors.kind import TensorKind


def _refuse(kind: TensorKind, wanted: str, child: torch.Tensor, advice: str) -> EncodingError:
    return EncodingError(f"a {type(kind).__name__} holds {wanted}, not {child.dtype}; {advice}")


def _is_integer(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


class DataTensor(TensorKind):
    """The lowest layer, around a plain tensor or a pointer."""

    transparent = True

    def check_child(self, child: torch.Tensor) -> None:
        if isinstance(child, TensorKind):
            raise EncodingError(f"a DataTensor is the lowest layer; put the {type(child).__name__} above it")


class _Numbers(TensorKind):
    """A result takes the class that suits its dtype: a quotient of integers is a FloatTensor, an argmax an integer."""

    transparent = True

    @classmethod
    def unwrap(cls, args: Sequence[Any], kwargs: dict[str, Any], inner: Any) -> Any:
        return super(_Numbers, _Numbers).unwrap(args, kwargs, inner)

    def with_child(self, child: torch.Tensor) -> Any:
        if child.is_complex():
            raise _refuse(self, "real numbers", child, "compute on its .child")
        layer = (IntegerTensor if _is_integer(child) else FloatTensor).like(child)
        layer.child = child
        return layer


class FloatTensor(_Numbers):
    """A layer whose child must hold real numbers."""

    def check_child(self, child: torch.Tensor) -> None:
        if not child.is_floating_point():
            raise _refuse(self, "real numbers", child, "use an IntegerTensor, or float() the values")


class IntegerTensor(_Numbers):
    """A layer whose child must hold integers."""

    def check_child(self, child: torch.Tensor) -> None:
        if not _is_integer(child):
            raise _refuse(self, "integers", child, "use a FloatTensor, or fix_precision()")


class AutogradTensor(TensorKind):
    """Requires a gradient, which torch's own autograd computes. Its `.grad` is of the same kinds."""

    transparent = True

    def on(self, child: torch.Tensor) -> Self:
        layer = super().on(child)
        if not layer.requires_grad:
            layer.requires_grad_()
        return layer

    def check_child(self, child: torch.Tensor) -> None:
        if not child.is_floating_point():
            raise _refuse(self, "a real-valued kind", child, "use a FloatTensor, or fix_precision()")

    def with_child(self, child: torch.Tensor) -> Any:
        return super().with_child(child) if child.is_floating_point() else child


class SyftTensor(TensorKind):
    """The top of a chain."""

    transparent = True

    @classmethod
    def FloatTensor(cls, values: Any) -> Self:
        tensor = torch.as_tensor(values, dtype=None if isinstance(values, torch.Tensor) else torch.get_default_dtype())
        return cls(FloatTensor(DataTensor((tensor.float() if _is_integer(tensor) else tensor).clone())))

    @classmethod
    def IntegerTensor(cls, values: Any) -> Self:
        tensor = torch.as_tensor(values)
        return cls(
            IntegerTensor(DataTensor(tensor.clone() if tensor.numel() or _is_integer(tensor) else tensor.long()))
        )
