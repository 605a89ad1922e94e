"""The losses that have names, and a way to see what any loss does with its targets."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from syftnode.ops import internals
from syftnode.protocol.checks import look_up
from syftnode.protocol.errors import TrainingError
from syftnode.training.updates import Loss

Tensor = torch.Tensor


def without_ones(targets: Tensor) -> Tensor:
    """The targets without their dimensions of size 1, except the batch dimension."""
    return targets.reshape(len(targets), *(size for size in targets.shape[1:] if size != 1))


def common_dtype(output: torch.dtype, targets: torch.dtype) -> torch.dtype:
    """One dtype for both inputs of a loss. It is a half precision only if the targets are stored in that."""
    return output if output == targets or output.itemsize >= torch.float32.itemsize else torch.float32


def _elementwise(loss: Loss) -> Loss:
    def paired(output: Tensor, target: Tensor) -> Tensor:
        # torch would broadcast (n, 1) against (n,), and compare every output with every target.
        if output.squeeze().shape != target.squeeze().shape:
            raise TrainingError("this loss needs one output for each target; change the model's last layer")
        dtype = common_dtype(output.dtype, target.dtype)
        return loss(output.to(dtype), target.reshape(output.shape).to(dtype))

    return paired


def _of_classes(loss: Loss) -> Loss:
    def indexed(output: Tensor, target: Tensor) -> Tensor:
        if target.is_floating_point():
            if target.shape == output.shape:  # each class's probability
                dtype = common_dtype(output.dtype, target.dtype)
                return loss(output.to(dtype), target.to(dtype))
            target = torch.where(target == target.floor(), target, -1)  # A fraction is no class, and is not rounded.
        return loss(output, (target.squeeze(1) if target.dim() == output.dim() > 1 else target).long())

    return indexed


def _next_token(output: Tensor, target: Tensor) -> Tensor:
    """The scores at each place, of shape (rows, places, tokens), are for the token at the next."""
    if output.shape[:-1] != target.shape or target.dim() != 2:
        raise TrainingError("the loss 'next_token' needs a language model's logits, and a text's tokens as targets")
    return functional.cross_entropy(output[:, :-1].flatten(0, 1), target[:, 1:].flatten().long())


LOSSES: dict[str, Loss] = {
    "cross_entropy": _of_classes(functional.cross_entropy),
    "nll": _of_classes(functional.nll_loss),
    "next_token": _next_token,
    "mse": _elementwise(functional.mse_loss),
    "l1": _elementwise(functional.l1_loss),
    "huber": _elementwise(functional.huber_loss),
    "bce": _elementwise(functional.binary_cross_entropy),
    "bce_with_logits": _elementwise(functional.binary_cross_entropy_with_logits),
}


def named_loss(name: str) -> Loss:
    return look_up("loss", LOSSES, name)


_MEAN = 1  # torch's number for reduction="mean"

# These kernels accept any target without an error, but are only meaningful for the targets described.
_DOMAINS: dict[str, tuple[str, Callable[[Tensor], Tensor]]] = {
    "binary_cross_entropy": ("from 0 to 1", lambda targets: (targets >= 0) & (targets <= 1)),
    "binary_cross_entropy_with_logits": ("from 0 to 1", lambda targets: (targets >= 0) & (targets <= 1)),
    "soft_margin_loss": ("of -1 and 1", lambda targets: targets.abs() == 1),
}


class LossWatch(internals.TorchDispatchMode):
    """Watches the kernels of one call of a loss, which may be a name, a module or any function."""

    def __init__(self) -> None:
        super().__init__()
        self.divisors: list[float] = []
        """Each number that it divided a sum by."""
        self.ignored: set[int] = set()
        """Each `ignore_index`."""
        self.takes_labels = False
        """Whether it has a kernel that is only for certain labels."""
        self.needs: str | None = None
        """If such a kernel got other labels, a description of those that it needs."""
        self.binary: tuple[str, Tensor] | None = None
        """The kernel of a binary cross-entropy, and the scores that it got."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__.partition(".")[0]
        if name in _DOMAINS:
            words, holds = _DOMAINS[name]
            self.takes_labels, self.needs = True, self.needs if holds(args[1]).all() else words
        if name.startswith("binary_cross_entropy") and name in _DOMAINS:
            self.binary = name, args[0].detach()
        result = func(*args, **(kwargs or {}))
        if name in ("nll_loss_forward", "nll_loss2d_forward"):
            self.takes_labels = True
            self.ignored.add(args[4])
            if args[3] == _MEAN:  # Its own total is rounded to the output's precision.
                counted = args[1][args[1] != args[4]].long()
                self.divisors.append(len(counted) if args[2] is None else args[2].double()[counted].sum().item())
        elif name == "mean" and result.dim() == 0:
            self.divisors.append(args[0].numel())
        elif name in ("div", "div_") and isinstance(args[1], Tensor) and args[1].dim() == 0:
            self.divisors.append(args[1].item())
        return result
