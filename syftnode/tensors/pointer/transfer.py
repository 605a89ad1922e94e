"""Makes sending, fetching and encoding part of the autograd graph, as `Tensor.to` is for a change of device."""

from collections.abc import Callable
from typing import Any

import torch

Step = Callable[[Any], Any]


class Transfer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, there: Step, back: Step) -> torch.Tensor:
        ctx.back = back
        return there(tensor)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return ctx.back(grad), None, None


def keeps_grad(tensor: torch.Tensor) -> bool:
    return tensor.is_leaf or tensor.retains_grad


def transfer(tensor: torch.Tensor, there: Step, back: Step) -> Any:
    """`there(tensor)`, with `back` carrying its gradient. The copy of a leaf collects a `.grad` too, as a leaf does."""
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return there(tensor)
    result = Transfer.apply(tensor, there, back)
    if keeps_grad(tensor):
        result.retain_grad()
    return result
