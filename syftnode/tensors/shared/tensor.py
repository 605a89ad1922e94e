"""AdditiveSharingTensor: integers that exist only as random shares on several nodes.

Shares are immutable. A tensor and its views have one `SharedStorage`, and a write to any of them points that storage at
a new array of shares. So a view costs no message, and a step that fails leaves all earlier values intact.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NoReturn, Self

import torch

from syftnode.ops import internals
from syftnode.ops.allowlist import Operator
from syftnode.protocol.errors import EncodingError, OperationError, OperatorNotAllowedError, PlacementError
from syftnode.serde.memory import is_dense, row_major
from syftnode.tensors.kind import TensorKind
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.shared.group import PartyGroup
from syftnode.tensors.shared.movement import assemble, blank, layout
from syftnode.tensors.shared.secret import Secret, meta_view, together
from syftnode.tensors.shared.values import Value, lift, public
from syftnode.tensors.strides import laid_out_as_by_torch


class SharedStorage:
    """The storage of a shared tensor and its views. `flat` has one dimension, and may repeat one value."""

    def __init__(self, flat: Secret) -> None:
        self.flat = flat

    def __repr__(self) -> str:
        return f"shares on {self.flat.group}"


class _DeferredStorage(SharedStorage):
    def __init__(self, compute: Callable[[], Secret]) -> None:
        self._compute: Callable[[], Secret] | None = compute

    @cached_property
    def flat(self) -> Secret:  # type: ignore[override]
        assert self._compute is not None
        secret = self._compute()
        flat, self._compute = secret.reshape((secret.numel(),)), None  # That frees the shares that it needed.
        return flat


class AdditiveSharingTensor(TensorKind):
    """Made by `tensor.share(...)`. Its dtype is int64, or bool for truth values. Every result is exact or an error."""

    child: SharedStorage
    is_remote = True

    def __new__(cls, *_: Any, **__: Any) -> Self:
        raise EncodingError("an AdditiveSharingTensor is made by tensor.share(alice, bob, crypto_provider=carol)")

    @classmethod
    def of(cls, secret: Secret, dtype: torch.dtype = torch.int64) -> Self:
        """A contiguous tensor of these values."""
        return cls.over(
            SharedStorage(secret.reshape((secret.numel(),))), (secret.shape, row_major(secret.shape), 0), dtype
        )

    @classmethod
    def deferred(cls, shape: tuple[int, ...], compute: Callable[[], Secret]) -> Self:
        """A contiguous tensor of integers, which are computed if it is ever used."""
        return cls.over(_DeferredStorage(compute), (shape, row_major(shape), 0), torch.int64)

    @classmethod
    def laid_out(cls, secret: Secret, like: torch.Tensor, dtype: torch.dtype) -> Self:
        """A tensor of these values, with the strides of a dense one."""
        in_memory = secret.permute(sorted(range(like.dim()), key=like.stride, reverse=True))
        return cls.over(SharedStorage(in_memory.reshape((like.numel(),))), layout(like), dtype)

    @classmethod
    def over(cls, memory: SharedStorage, view: tuple[Sequence[int], Sequence[int], int], dtype: torch.dtype) -> Self:
        tensor = internals.make_wrapper(cls, *view, None, dtype)
        tensor.child = memory
        return tensor

    def secret(self) -> Secret:
        """Its values as they are now."""
        stored, _, (spacing,), start, bound = self.child.flat
        shape, strides, offset = layout(self)
        return Secret(stored, shape, tuple([stride * spacing for stride in strides]), start + offset * spacing, bound)

    def write(self, values: Value) -> None:
        memory, (shape, strides, offset) = self.child, layout(self)
        if any(size > 1 and not stride for size, stride in zip(shape, strides, strict=True)):
            raise OperationError("several elements of this tensor are one place in memory; clone() it before writing")
        flat, secret = together([memory.flat, lift(values, self.group).expand(shape)])
        if secret.numel() == flat.numel() and is_dense(shape, strides):
            order = sorted(range(len(shape)), key=strides.__getitem__, reverse=True)
            memory.flat = secret.permute(order).reshape(flat.shape)
        elif secret.numel():
            memory.flat = assemble(flat.shape, [(blank(flat.shape), flat), (meta_view(shape, strides, offset), secret)])

    @property
    def group(self) -> PartyGroup:
        return self.child.flat.group

    @property
    def bound(self) -> int:
        """A public number that no element exceeds in magnitude."""
        return self.child.flat.bound

    def get(self) -> torch.Tensor:
        """Open the values, to this client alone. The tensor stays valid."""
        return self.group.open(self.secret().operand).view(self.shape).to(self.dtype)

    def shares(self) -> list[torch.Tensor]:
        """A copy of each holder's share, in the order of `group.holders`. They add up to the values, modulo 2**64."""
        return [share.view(self.shape) for share in self.group.shares(self.secret().operand)]

    @classmethod
    def apply(cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        for other in TensorLayer.among(args, kwargs):
            if not isinstance(other, cls):
                return _leave_to(other, op)
        return laid_out_as_by_torch(op, args, kwargs, super().apply(op, args, kwargs))

    @classmethod
    def unsupported(cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> NoReturn:
        if op.needs_values:
            raise OperatorNotAllowedError(
                f"{op} would have to see shared values; choose with torch.where, or get() them"
            )
        raise OperatorNotAllowedError(
            f"AdditiveSharingTensor does not support {op}. It holds integers: for real numbers, call fix_precision() "
            "before share(); otherwise compute it another way, or get() the values first"
        )

    @property
    def memory(self) -> SharedStorage:
        return self.child

    @property
    def location(self) -> NoReturn:
        raise PlacementError(f"this tensor is on no one node: it is shared among {self.group}; get() it first")

    def _values(self) -> NoReturn:
        raise EncodingError("these values are shared; get() them first")

    def describe_layer(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        bits = max(self.bound - 1, 0).bit_length()
        return f"AdditiveSharingTensor(shape={tuple(self.shape)}, dtype={dtype}, bound=2**{bits})"


def _leave_to(other: TensorLayer, op: Operator) -> Any:
    if not isinstance(other, TensorKind):
        raise PlacementError(f"{op} cannot mix shared values with a pointer; share() the pointer and get() the result")
    if other.transparent or other.is_floating_point() or isinstance(other.innermost, AdditiveSharingTensor):
        return NotImplemented
    raise EncodingError(f"{op} cannot mix shared values with a {type(other).__name__}; decode that first")


def value(operand: Any) -> Value:
    """An operator's argument, which is a shared tensor, a plain one or a number."""
    return operand.secret() if isinstance(operand, AdditiveSharingTensor) else public(operand)
