"""Which inputs each output of a run has a gradient for. The others' `.grad` must stay None, as in eager code."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch


def nodes(roots: Iterable[Any]) -> Iterator[Any]:
    """Each node of autograd's graph that a backward pass from these could reach."""
    waiting, seen = list(roots), set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            yield node


def sources(outputs: Sequence[Any], leaves: Sequence[torch.Tensor]) -> list[tuple[int, ...]]:
    """For each output, the positions of the leaves that autograd can reach from it."""
    positions = {id(leaf): position for position, leaf in enumerate(leaves)}
    found = []
    for output in outputs:
        is_tracked = isinstance(output, torch.Tensor) and output.requires_grad
        graph = nodes([torch.autograd.graph.get_gradient_edge(output).node] if is_tracked else [])
        reached = {id(node.variable) for node in graph if hasattr(node, "variable")}
        found.append(tuple(sorted(positions[leaf] for leaf in reached & positions.keys())))
    return found
