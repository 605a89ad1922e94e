"""Which inputs each output of a run has a gradient for. The others' `.grad` must stay None, as in eager code."""

from collections.abc import Sequence
from typing import Any

import torch


def sources(outputs: Sequence[Any], leaves: Sequence[torch.Tensor]) -> list[tuple[int, ...]]:
    """For each output, the positions of the leaves that autograd can reach from it."""
    positions = {id(leaf): position for position, leaf in enumerate(leaves)}
    found = []
    for output in outputs:
        reached, seen = set(), set()
        waiting: list[Any] = []
        if isinstance(output, torch.Tensor) and output.requires_grad:
            waiting.append(torch.autograd.graph.get_gradient_edge(output).node)
        while waiting:
            if (node := waiting.pop()) is not None and node not in seen:
                seen.add(node)
                if hasattr(node, "variable") and id(node.variable) in positions:
                    reached.add(positions[id(node.variable)])
                waiting += [earlier for earlier, _ in node.next_functions]
        found.append(tuple(sorted(reached)))
    return found
