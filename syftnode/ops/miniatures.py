"""Finds the layouts of an operator's results by running its real kernel on tiny tensors.

Most meta kernels are written in Python. They take longer than a small operator itself, and the first of them imports
torch's compiler. But the commonest operators only match sizes with each other, and only compare strides. So a call
behaves like its miniature, in which the distinct sizes are 2, 3, 4 and so on, in the same order. Calls at many sizes
have one miniature, which is run once.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from syftnode.ops import internals, traits
from syftnode.ops.allowlist import Operator
from syftnode.ops.layout import CONJUGATE, NEGATIVE, Layout, storage_length
from syftnode.protocol.messages import WireLayout

_LARGEST = 2**14  # elements in a miniature
_KEPT = 2**12
_SIZE_ARGUMENTS = frozenset({"normalized_shape", "input_sizes"})  # the arguments that list sizes


class _NoMiniature(Exception):
    pass


def applies_to(op: Operator) -> bool:
    # The time that a special function takes can grow with a number among its arguments.
    is_plain = not (op.random or op.views or op.relayouts or op.has_out or op.packet.startswith("special_"))
    return is_plain and (op.pointwise or op.packet in traits.MATCH_SIZES)


def predict(op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any], inputs: Sequence[Layout]) -> Any:
    """The flat results' layouts, or None if a miniature does not tell. Each tensor is given as its `Layout`."""
    given = {**dict(zip(op.places, args, strict=False)), **kwargs}
    sizes = {size for layout in inputs for size in layout.shape}
    sizes.update(size for name in _SIZE_ARGUMENTS.intersection(given) for size in given[name])
    if min(sizes, default=1) < 1 or any(layout.flags & (CONJUGATE | NEGATIVE) for layout in inputs):
        return None
    small = {size: rank for rank, size in enumerate(sorted(sizes | {1}), 1)}
    large = {rank: size for size, rank in small.items()}
    try:
        frozen: Any = tuple([(name, type(value), _shrunk(name, value, small)) for name, value in given.items()])
        results = _run(op, frozen, torch.get_default_dtype())
        if results and op.writes:
            return [inputs[0]] if op.returned == ((0, "self"),) else None
        return results and [wire and Layout(_resized(wire, large)) for wire in results]
    except _NoMiniature:
        return None


def _shrunk(name: str, value: Any, small: Mapping[int, int]) -> Any:
    if type(value) is Layout:
        return _resized(value.wire, small)
    if name in _SIZE_ARGUMENTS:
        return tuple([small[size] for size in value])
    return tuple(value) if type(value) is list else value


def _resized(wire: WireLayout, sizes: Mapping[int, int]) -> WireLayout:
    """The layout at other sizes, with its dimensions in the same order in memory, and with gaps where it has them."""
    dtype, shape, strides = wire[:3]
    steps, reach, new_reach = {0: 0, 1: 1}, 1, 1
    try:
        for stride, size in sorted(zip(strides, shape, strict=True)):
            if stride and size > 1:
                if stride < reach:
                    raise _NoMiniature  # Its dimensions overlap or interleave.
                steps[stride] = new_reach + (stride > reach)
                reach, new_reach = stride * size, steps[stride] * sizes[size]
                steps[reach] = new_reach
        return dtype, tuple([sizes[size] for size in shape]), tuple([steps[stride] for stride in strides]), 0, 0
    except KeyError:  # a size that no input has, or an arbitrary stride for a size of 1
        raise _NoMiniature from None


def _ones(wire: WireLayout) -> torch.Tensor:
    layout = Layout(wire)
    if (length := storage_length(layout.shape, layout.strides)) > _LARGEST or layout.numel > _LARGEST:
        raise _NoMiniature
    return torch.ones(length, dtype=layout.dtype, device="cpu").as_strided(layout.shape, layout.strides)


@functools.lru_cache(_KEPT)
def _run(op: Operator, arguments: Sequence[tuple[str, type, Any]], _: torch.dtype) -> list[WireLayout | None] | None:
    """The default dtype is only a part of the cache's key."""
    try:
        with internals.pristine():
            given = {name: _ones(value) if kind is Layout else value for name, kind, value in arguments}
            results = [None if each is None else Layout.of(each) for each in op.flatten(op.call(**given))]
    except Exception:
        return None  # The meta kernel has its turn, and then the node says what is wrong.
    if any(layout and (layout.offset or layout.flags) for layout in results):
        return None
    return [layout.wire if layout else None for layout in results]
