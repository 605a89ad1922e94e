"""Predicts the layouts of an operator's results on miniatures or meta tensors, and caches them.

A prediction is sent with the Operation, and the node checks the real result against it, so a wrong
meta kernel can cause an error but never a wrong number.
"""

import enum
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from syftnode.ops import internals, miniatures, traits
from syftnode.ops.allowlist import Operator, at
from syftnode.ops.layout import PRIVATE, READ_ONLY, Layout

# A large transformer's training step has a few hundred signatures; slicing batches adds one for each batch.
CACHE_ENTRIES = 2**15

_META = torch.device("meta")
_SEQUENCES = (list, tuple)

# What each tensor costs a node apart from its values, as a number of elements. It tells for operators on lists.
_TENSOR_ELEMENTS = 2**12


class Ask(enum.Enum):
    """Why the client has to ask the node for a result's layout."""

    EVERY_TIME = enum.auto()  # the shape depends on values, or the call looks wrong and the real error is the best one
    ONCE = enum.auto()  # the meta kernel is known to differ from the real one


class Prediction:
    """A layout for each flat result. None stands for no tensor, or for an argument that comes back looking the same."""

    __slots__ = ("is_private", "layouts", "wire", "work")

    def __init__(self, layouts: Sequence[Layout | None], inputs: Sequence[Layout], views: bool) -> None:
        self.layouts = tuple(layouts)
        self.wire = tuple(layout and layout.wire for layout in layouts) if any(layouts) else None
        self.is_private = any(layout.flags & PRIVATE for layout in inputs)
        # A rough measure of the node's time, in eights of elements touched.
        touched = () if views else (*inputs, *layouts)
        self.work = sum([max(layout.numel, _TENSOR_ELEMENTS * (len(inputs) > 3)) for layout in touched if layout]) // 8


class Cache(dict[Hashable, Prediction | Ask]):
    def remember(self, key: Hashable, answer: Prediction | Ask) -> None:
        if len(self) >= CACHE_ENTRIES:
            self.clear()  # What is still in use comes back within one step, and lookups need no bookkeeping.
        self[key] = answer


def _disagrees(op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any], inputs: Sequence[Layout]) -> bool:
    return bool(
        op.packet in traits.LEARNED
        or (traits.LEARNED_IF_PERMUTED & {op.packet, op.name} and any(layout.is_permuted for layout in inputs))
        or (op.packet in traits.LEARNED_IF_NARROW and all(layout.dtype.itemsize <= 2 for layout in inputs))
        or (op.packet in traits.LEARNED_IN_EVAL and not op.argument("training", args, kwargs))
    )


def changed(op: Operator, before: Layout, after: Layout) -> Layout | None:
    """The layout to predict for an argument that `op` hands back."""
    return after if op.relayouts or after.wire != before.wire else None


def _to_meta(value: Any) -> Any:
    if type(value) is Layout:
        return value.empty(_META)
    if type(value) is list:
        return [_to_meta(item) for item in value]
    return _META if type(value) is torch.device else value


def _on_meta(op: Operator, args: list[Any], kwargs: Mapping[str, Any]) -> list[Layout | None] | None:
    try:
        with internals.pristine():
            results = op.call(*_to_meta(args), **{name: _to_meta(value) for name, value in kwargs.items()})
        return [None if result is None else Layout.of(result) for result in op.flatten(results)]
    except Exception:
        return None


def infer(
    op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any], layout_of: Callable[[torch.Tensor], Layout]
) -> Prediction | Ask | None:
    """None means that this call cannot be predicted, although another with the same signature might be."""
    if op.needs_values:
        return Ask.EVERY_TIME
    written = op.written(args, kwargs) if op.writes and not op.relayouts else ()
    if any(layout_of(tensor).flags & READ_ONLY for tensor in written):
        return Ask.EVERY_TIME
    inputs: list[Layout] = []

    def described(value: Any) -> Any:
        if type(value) is int:
            return value
        if isinstance(value, _SEQUENCES):
            return list(map(described, value))
        if isinstance(value, torch.Tensor):
            inputs.append(value := layout_of(value))
        return value

    given = described(args), {name: described(value) for name, value in kwargs.items()}
    if _disagrees(op, args, kwargs, inputs):
        return Ask.ONCE
    layouts = miniatures.predict(op, *given, inputs) if miniatures.applies_to(op) else None
    if layouts is None and (layouts := _on_meta(op, *given)) is None:
        return None
    inherited = inputs[0].flags & READ_ONLY if op.views or op.relayouts else 0
    if inherited := inherited | PRIVATE * any(layout.flags & PRIVATE for layout in inputs):
        layouts = [layout and Layout((*layout.wire[:4], layout.flags | inherited)) for layout in layouts]
    for position, layout in enumerate(layouts):
        if layout and (place := op.hands_back(position)):
            layouts[position] = changed(op, layout_of(at(place, args, kwargs)), layout)
    if op.has_out and (any(layouts) or not op.single or any(layout.is_permuted for layout in inputs)):
        return Ask.EVERY_TIME  # A kernel that resizes its `out` chooses the strides, and some do so in any case.
    return Prediction(layouts, inputs, op.views)
