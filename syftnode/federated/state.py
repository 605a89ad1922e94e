"""A model's state, and how an averaged change is applied to it."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import torch
from torch import nn

from syftnode.protocol.errors import TrainingError
from syftnode.training.updates import StateDict, StateKeys


def model_state(model: nn.Module, frozen: Iterable[str] = ()) -> tuple[StateDict, StateKeys]:
    """The model's own tensors, detached and not copied, with tied ones under their first name only.

    Frozen are parameters that do not require gradients, and the entries that `frozen` names: exactly, by a module
    that holds them, or by a pattern such as "*.bias".
    """
    entries: dict[int, tuple[str, torch.Tensor]] = {}
    named = model.state_dict(keep_vars=True)
    for name, tensor in named.items():
        if not isinstance(tensor, torch.Tensor) or nn.parameter.is_lazy(tensor):
            raise TrainingError(f"{name!r} of the model is not a tensor with values; run a lazy model once first")
        entries.setdefault(id(tensor), (name, tensor))
    fixed = set()
    for pattern in [frozen] if isinstance(frozen, str) else frozen:
        found = {id(named[name]) for name in named if fnmatchcase(name, pattern) or name.startswith(pattern + ".")}
        if not found:
            raise TrainingError(f"{pattern!r} in frozen matches nothing in the model's state_dict")
        fixed |= found
    live = [entry for key, entry in entries.items() if key not in fixed]
    layout = StateKeys(
        tuple(name for name, tensor in live if isinstance(tensor, nn.Parameter) and tensor.requires_grad),
        tuple(name for name, tensor in live if not isinstance(tensor, nn.Parameter)),
    )
    return {name: tensor.detach() for name, tensor in entries.values()}, layout


@torch.no_grad()
def load_state(model: nn.Module, state: StateDict) -> None:
    """Copy the values into the model's own tensors, so that optimizers and tied weights keep working."""
    entries = model.state_dict(keep_vars=True)
    for name, tensor in state.items():
        entries[name].copy_(tensor)


def moved_buffer(name: str, old: torch.Tensor, change: torch.Tensor) -> torch.Tensor:
    """A buffer after a change, in its own dtype. Where the change is zero, the bits are the old ones."""
    change = change.to(old.device)
    if not old.is_floating_point():
        moved = old.long() + change.round().long()
        if old.dtype == torch.bool:
            return moved > 0
        return moved.clamp(torch.iinfo(old.dtype).min, torch.iinfo(old.dtype).max).to(old.dtype)
    moved = old.double() + change
    if {"var", "variance"} & set(name.rpartition(".")[2].split("_")):
        # Rounding or a dishonest site can make a variance negative. One that was negative already is a log-variance.
        moved = torch.where((old >= 0) & ("log" not in name.rpartition(".")[2]), moved.clamp(min=0), moved)
    return torch.where(change == 0, old, moved.to(old.dtype))
