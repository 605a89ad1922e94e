"""The record that a user's worker keeps in place of private values: the operators that would compute them."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import torch

from syftnode.ops import internals
from syftnode.ops.allowlist import instances
from syftnode.ops.layout import PRIVATE, Layout
from syftnode.protocol.errors import GetNotPermittedError
from syftnode.protocol.messages import WireLayout
from syftnode.tensors.kind import TensorKind


class Source(NamedTuple):
    """One tensor of a private dataset."""

    dataset: str
    part: str
    version: str


class Read(NamedTuple):
    """A view of a dataset's tensor, whose values are read."""

    source: Source
    whole: Layout
    view: Layout


@dataclass(eq=False, repr=False, slots=True)
class RecordedOp:
    """One recorded operator. `after` has the latest write to each of its inputs, and `number` gives the order."""

    number: int
    name: str
    args: Any
    kwargs: Any
    rng: Any
    after: tuple["RecordedOp", ...]
    layouts: list[WireLayout | None]
    reads: tuple[Read, ...] = ()
    checks: tuple["RecordedOp", ...] = ()  # later steps that raise if this one's results are not valid

    def inputs(self) -> list["Value"]:
        return instances(Value, self.args, self.kwargs)

    def parents(self) -> list["RecordedOp"]:
        """The steps that made its inputs, or wrote to them."""
        return [*self.after, *(value.origin for value in self.inputs() if type(value.origin) is RecordedOp)]


@dataclass(eq=False, slots=True)
class Value:
    """A tensor in the record: a dataset's, a copy of a public one, or a result of a step."""

    origin: Source | torch.Tensor | RecordedOp
    position: int = 0


def ancestry(steps: Iterable[RecordedOp], known: Container[RecordedOp] = ()) -> Iterator[RecordedOp]:
    """These steps, all that they depend on, and the checks on all of those. It stops at the `known` ones."""
    waiting, seen = list(steps), set()
    while waiting:
        step = waiting.pop()
        if step not in seen and step not in known:
            seen.add(step)
            waiting += (*step.parents(), *step.checks)
            yield step


@dataclass(eq=False, slots=True, weakref_slot=True)
class RecordedStorage:
    """Stands for the storage that a private tensor would share with its views."""

    size: int
    last_write: RecordedOp | None = None
    dataset: tuple[Source, Layout] | None = None  # the dataset's tensor that it holds, if any


def not_permitted() -> GetNotPermittedError:
    return GetNotPermittedError(
        "this tensor derives from private data, so its values have not been computed and cannot leave the node; "
        'ask the owner for them with .request("your reason").result(), or try your code on the dataset\'s .mock. '
        "A model that has met private data stays private, so load its requested state into a local copy"
    )


class Recorded(torch.Tensor):
    """It has a shape and a dtype. Any code that tries to compute with it raises."""

    value: Value
    memory: RecordedStorage
    assumed: Layout

    __torch_function__ = internals.no_torch_function

    @classmethod
    def make(cls, layout: Layout, value: Value, memory: RecordedStorage | None = None) -> "Recorded":
        dtype, shape, strides, offset, flags = layout.wire
        recorded = layout.wrapper(cls)
        recorded.assumed = Layout((dtype, shape, strides, offset, flags | PRIVATE))
        recorded.value = value
        recorded.memory = memory or RecordedStorage(layout.numel * layout.dtype.itemsize)
        if type(value.origin) is Source:
            recorded.memory.dataset = value.origin, layout
        return recorded

    def detach(self) -> "Recorded":
        return Recorded.make(self.assumed, self.value, self.memory)

    def makers(self) -> list[RecordedOp]:
        """The step that made it, and the latest that wrote to it."""
        return [step for step in (self.value.origin, self.memory.last_write) if type(step) is RecordedOp]

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> NoReturn:
        raise not_permitted()


def read_by(tensors: Iterable[Recorded]) -> tuple[Read, ...]:
    """The views of datasets among these tensors."""
    return tuple(Read(*tensor.memory.dataset, tensor.assumed) for tensor in tensors if tensor.memory.dataset)


def memory_of(tensor: torch.Tensor) -> Any:
    """The storage that the tensor shares with all its views."""
    return tensor.memory if isinstance(tensor, Recorded | TensorKind) else tensor.untyped_storage()
