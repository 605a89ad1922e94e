"""Whether code does the same when it is called again. A plan repeats one call, so it cannot hold code that does not.

Two calls in a row are traced, and each value is named by how it is computed. A table that the first call makes and the
second reuses gets the same name in both. A counter, the clock, or anything kept from the first call's inputs does not.
"""

import operator
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import nn

from syftnode.ops import allowlist
from syftnode.plans import effects, numbers, structure, validation
from syftnode.plans.parts import Input, references
from syftnode.plans.tracing import internals, lowering
from syftnode.plans.tracing.capture import Subject, capture
from syftnode.protocol.errors import PlanError
from syftnode.protocol.messages import Id, Operation, Ref

_LIKE_THE_SECOND = frozenset({"type_as", "to.other", "expand_as", "view_as", "reshape_as"})
_DIFFERS = (
    "a second call of its code differs from the first, as with a counter, the clock or a tensor kept from "
    "the call before, and a plan would repeat the first; make that value an input, or keep it in a buffer"
)


def _unread(name: str) -> int | None:
    """The position of an argument of which the operator uses only the shape or the dtype."""
    packet = name.partition(".")[0]
    return 0 if packet.startswith("new_") or packet.endswith("_like") else 1 if name in _LIKE_THE_SECOND else None


class _Names:
    """Gives equal numbers to values that are computed in the same way."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._names: dict[Id, Hashable] = {}
        self._bases: dict[Id, Id] = {}  # for each view, the value whose memory it has
        self._writes: dict[Id, int] = {}  # for each of those, the latest operation that wrote to it

    def _spell(self, template: Any) -> str:
        def name(leaf: Any) -> Any:
            if type(leaf) is not Ref:
                return leaf
            return Ref(repr((self._names.get(leaf.id, leaf.id), self._writes.get(self._bases.get(leaf.id, leaf.id)))))

        return repr(structure.fill(template, name))

    def call(self, label: str, inputs: range, operations: Sequence[Operation], output: Any, state: int) -> str:
        """All that one call gives and writes. Inputs and random numbers are equal only under the same label."""
        given = [*(f"x{position}" for position in inputs), *(f"t{position}" for position in range(state))]
        self._names.update({f"x{position}": (label, at) for at, position in enumerate(inputs)})
        for each in given:
            self._writes.pop(each, None)
        for operation in operations:
            op = None if operation.name in numbers.FUNCTIONS else allowlist.find(operation.name)
            args = [arg for position, arg in enumerate(operation.args) if position != _unread(operation.name)]
            key = operation.name, self._spell((args, operation.kwargs)), op is not None and op.random and label
            number = self._numbers.setdefault(key, len(self._numbers))
            base = next(iter(references(operation)), None) if op and op.views else None
            for position, result in enumerate(operation.results):
                if result is not None:
                    self._names[result] = number, position
                    self._writes.pop(result, None)
                    self._bases[result] = result if base is None else self._bases.get(base, base)
            self._writes.update((self._bases.get(each, each), number) for each in effects.written_by(operation))
        return self._spell((output, [Ref(each) for each in given]))


def _is_same(left: Any, right: Any) -> bool:
    return (
        isinstance(left, torch.Tensor)
        and isinstance(right, torch.Tensor)
        and left.untyped_storage() is right.untyped_storage()
        and _look(left) == _look(right)
    )


def _look(tensor: torch.Tensor) -> str:
    """As text, since comparing sizes that depend on values would raise."""
    return repr(
        (tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.is_conj(), tensor.is_neg())
    )


def _bypass_identities(graph: torch.fx.Graph) -> None:
    """An operator such as `float()` may hand back its argument, and the trace then takes every later use of that
    tensor, in the second call too, for a use of the operator's result. This undoes that."""
    for node in graph.nodes:
        sources = [] if lowering.is_literal(node) else node.all_input_nodes
        if node.target is operator.getitem:
            sources = sources[0].all_input_nodes
        if same := [each for each in sources if _is_same(each.meta.get("val"), node.meta.get("val"))]:
            node.replace_all_uses_with(same[0])


def _is_stock(code: Any) -> bool:
    """torch's own modules keep nothing in Python from one call to the next."""
    return isinstance(code, nn.Module) and all(
        type(each).__module__.startswith("torch.nn.modules.")
        and not internals.has_hooks(each)
        and all(_is_torchs(value) for value in vars(each).values() if callable(value))
        for each in code.modules()
    )


def _is_torchs(function: Any) -> bool:
    return str(getattr(function, "__module__", None)).partition(".")[0] == "torch"


def check(subject: Subject, inputs: Sequence[Input]) -> None:
    """Raises unless, in the subject's present mode, a second call on such inputs is like the first."""
    if _is_stock(subject.function):
        return
    count = len(inputs)
    captured = capture(subject, [*inputs, *inputs], (), calls=2)
    for module in captured.exported.graph_module.modules():
        _bypass_identities(module.graph)
    lowered = lowering.lower(captured, 2 * count, [])
    (first, marker), (second, _) = lowered.output
    validation.holes(first)  # An output that no plan can return gets its own error, before the two calls are compared.
    split = next(at for at, each in enumerate(lowered.operations) if marker.id in each.results)
    before, after = lowered.operations[:split], lowered.operations[split:]
    names, state = _Names(), len(subject.tensors)
    expected = names.call("now", range(count), before, first, state)
    names.call("earlier", range(count), before, first, state)
    if names.call("now", range(count, 2 * count), after, second, state) != expected:
        raise PlanError(_DIFFERS)
