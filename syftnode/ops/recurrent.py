"""One recurrent layer and its gradients, as a node computes them, or a client that cannot leave that to the node."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from syftnode.ops import internals, traits

Tensor = torch.Tensor


def parameter_shapes(name: str, features: int, width: int, has_biases: bool, directions: int) -> list[tuple[int, ...]]:
    """Those of one layer."""
    rows = traits.RECURRENT[name] * width
    shapes: list[tuple[int, ...]] = [(rows, features), (rows, width), (rows,), (rows,)]
    return shapes[: 4 if has_biases else 2] * directions


def is_layer(name: str, inputs: Sequence[Tensor], bidirectional: bool) -> bool:
    """Whether the shapes agree. torch leaves that check to its modules, and reads out of bounds without it."""
    sequence, state, *parameters = inputs
    directions = 1 + bidirectional
    if (
        sequence.dim() != 3
        or state.dim() != 3
        or state.shape[:2] != (directions, sequence.size(1))
        or not state.numel()
    ):
        return False
    shapes = parameter_shapes(name, sequence.size(2), state.size(2), len(parameters) == 4 * directions, directions)
    return [parameter.shape for parameter in parameters] == shapes


def arguments(inputs: Sequence[Tensor], bidirectional: bool) -> list[Any]:
    """The operator's, for one layer without dropout, time first."""
    sequence, state, *parameters = inputs
    has_biases = len(parameters) == 4 * (1 + bidirectional)
    return [sequence, state, parameters, has_biases, 1, 0.0, True, bidirectional, False]


def gradients(
    outputs: Sequence[Tensor],
    given: Sequence[Tensor | None],
    leaves: Sequence[Tensor],
    in_terms: Sequence[bool],
    keep_graph: bool,
    create_graph: bool = False,
) -> list[list[Tensor]]:
    """Each leaf's gradient, alone in a list or, if it is wanted `in_terms`, as what autograd adds up, in order."""
    outputs = [output for output, gradient in zip(outputs, given, strict=True) if gradient is not None]
    terms: list[list[Tensor]] = [[] for _ in leaves]
    edge_of = torch.autograd.graph.get_gradient_edge
    takers = {edge_of(leaf).node: kept.append for leaf, kept, on in zip(leaves, terms, in_terms, strict=True) if on}
    hooks = _watch(outputs, takers) if takers else []
    try:
        sums = internals.differentiate(outputs, [g for g in given if g is not None], leaves, keep_graph, create_graph)
    finally:
        for hook in hooks:
            hook.remove()
    return [kept or [total] for kept, total in zip(terms, sums, strict=True)]


def _watch(outputs: Sequence[Tensor], takers: dict[Any, Callable[[Tensor], None]]) -> list[Any]:
    """Hand each gradient that is on its way to one of these nodes to that node's taker."""

    def pass_on(edges: list[tuple[int, Any]], grads: Sequence[Any], _: Any) -> None:
        for position, following in edges:
            takers[following](grads[position])

    waiting: list[Any] = [output.grad_fn for output in outputs]
    hooks, seen = [], {None, *waiting, *takers}
    while waiting:
        node = waiting.pop()
        nexts = [following for following, _ in node.next_functions]
        if edges := [(position, following) for position, following in enumerate(nexts) if following in takers]:
            hooks.append(node.register_hook(partial(pass_on, edges)))
        waiting += set(nexts) - seen
        seen.update(nexts)
    return hooks
