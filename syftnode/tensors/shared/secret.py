"""What the client knows of shared values: where they are stored, their layout, and a bound on their size."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from syftnode.crypto.sharing import steps
from syftnode.crypto.sharing.errors import StepError
from syftnode.crypto.sharing.ring import Shape
from syftnode.crypto.sharing.steps import Operand, Step
from syftnode.protocol.errors import OperationError
from syftnode.serde.memory import is_dense, row_major
from syftnode.tensors.shared.group import PartyGroup, StoredShares

_CHECKS_KEPT = 4
_NOTHING = torch.zeros((), dtype=torch.int64, device="cpu")
_ANY_MEMORY = torch.empty(2**40, dtype=torch.int64, device="meta")


def meta_view(shape: Sequence[int], strides: Sequence[int], offset: int) -> torch.Tensor:
    """A tensor without values, on which torch works out views."""
    return _ANY_MEMORY.as_strided(shape, strides, offset)


class Secret(NamedTuple):
    """A view of stored shares. `bound` is public, and no value exceeds it in magnitude."""

    stored: StoredShares
    shape: Shape
    strides: Shape
    offset: int
    bound: int

    @classmethod
    def new(cls, group: PartyGroup, token: Any, shape: Sequence[int], bound: int) -> "Secret":
        shape = tuple(shape)
        return cls(StoredShares(group, token, math.prod(shape)), shape, row_major(shape), 0, bound)

    @property
    def group(self) -> PartyGroup:
        return self.stored.group

    @property
    def operand(self) -> Operand:
        return Operand(self.stored.token, self.shape, self.strides, self.offset)

    def in_group(self, group: PartyGroup) -> "Secret":
        return self if self.stored.group is group else self._replace(stored=group.adopt(self.stored))

    def numel(self) -> int:
        return math.prod(self.shape)

    def within(self, bound: int) -> "Secret":
        """The same values with a smaller bound, which the caller must have proved."""
        return self._replace(bound=min(self.bound, bound))

    def view(self, arrange: Callable[[torch.Tensor], torch.Tensor]) -> "Secret":
        seen = arrange(meta_view(self.shape, self.strides, self.offset))
        return Secret(self.stored, tuple(seen.shape), seen.stride(), int(seen.storage_offset()), self.bound)

    def expand(self, shape: Sequence[int]) -> "Secret":
        return self if tuple(shape) == self.shape else self.view(lambda t: t.expand(shape))

    def permute(self, dims: Sequence[int]) -> "Secret":
        return self.view(lambda t: t.permute(tuple(dims)))

    def at(self, index: Any) -> "Secret":
        """Indexed with slices, integers and None."""
        return self.view(lambda t: t[index])

    def reshape(self, shape: Sequence[int]) -> "Secret":
        shape = tuple(shape)
        if math.prod(shape) != self.numel():
            raise OperationError(f"shape {self.shape} cannot be reshaped to {shape}")
        if self.strides == row_major(self.shape) or not self.numel():
            return Secret(self.stored, shape, row_major(shape), self.offset, self.bound)
        try:
            return self.view(lambda t: t.view(shape))
        except (RuntimeError, ValueError):
            return self.copy().reshape(shape)

    def copy(self) -> "Secret":
        """A row-major copy, in a new array of shares."""
        return step("combine", ((1,), _NOTHING), [self], self.bound)

    def compact(self) -> "Secret":
        """Without the repeats that `expand` made, so that it broadcasts to what it was."""
        if all(self.strides):
            return self
        sizes = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple([size if stride else min(size, 1) for size, stride in sizes]))

    def checked(self, bits: int | None, message: str) -> "Secret":
        """The same values, whose use raises a RangeError unless they pass `checks.check`. Checks are cached."""
        stored, part = self.stored, self.compact()
        if part.numel() == stored.size and is_dense(part.shape, part.strides):
            part = Secret(stored, (stored.size,), (1,), 0, self.bound)
        key = bits, message, part[1:4], stored.group.failures
        if (passed := stored.checked.get(key)) is None:
            passed = step("check", (bits, message), [part], 0).stored
            stored.checked = dict([*stored.checked.items(), (key, passed)][-_CHECKS_KEPT:])
        return self._replace(stored=passed, bound=min(self.bound, 0 if bits is None else 3 << bits))


def together(secrets: Sequence[Secret]) -> list[Secret]:
    """The secrets, all in one group."""
    group = next((each.group for each in secrets if each.group.records), secrets[0].group)
    return [each.in_group(group) for each in secrets]


def step(
    name: str, args: tuple[Any, ...], inputs: Sequence[Secret], bound: int, group: PartyGroup | None = None
) -> Secret:
    """Run a step, whose result the caller has shown to be within `bound`. Public arguments may be int64 tensors."""
    if group is None:
        inputs = together(inputs)
        group = inputs[0].group
    args = tuple(
        [
            arg.clone(memory_format=torch.contiguous_format).numpy() if isinstance(arg, torch.Tensor) else arg
            for arg in args
        ]
    )
    operands = tuple([each.operand for each in inputs])
    try:
        shape = steps.check(Step(name, args, operands, 0), [each.stored.size for each in inputs])
    except StepError as error:
        raise OperationError(
            f"shared tensors of shapes {[each.shape for each in inputs]} do not fit: {error}"
        ) from None
    return Secret.new(group, group.run(name, args, operands), shape, bound)
