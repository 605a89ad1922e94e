"""A model's state, and how an averaged change is applied to it."""

from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn

from syftnode.protocol.errors import TrainingError
from syftnode.training.updates import StateDict, StateKeys


def _matching(model: nn.Module, role: str, patterns: Any) -> set[int]:
    """The ids of the tensors that are named exactly, by a module that holds them or its class, or by a pattern."""
    named, found = model.state_dict(keep_vars=True), set()
    for pattern in [patterns] if isinstance(patterns, str | type) else patterns:
        if isinstance(pattern, type):
            modules = (each for each in model.modules() if isinstance(each, pattern))
            matches = [tensor for each in modules for tensor in each.state_dict(keep_vars=True).values()]
        elif isinstance(pattern, str):
            matches = [named[name] for name in named if fnmatchcase(name, pattern) or name.startswith(pattern + ".")]
        else:
            raise TrainingError(
                f'{role} lists names in the state_dict, patterns such as "*.bias", or classes of layers'
            )
        if not matches:
            shown = getattr(pattern, "__name__", pattern)
            raise TrainingError(f"{shown!r} in {role} matches nothing in the model's state_dict")
        found |= set(map(id, matches))
    return found


def model_state(model: nn.Module, frozen: Any = (), local: Any = ()) -> tuple[StateDict, StateKeys, StateKeys | None]:
    """The model's own tensors, detached and not copied; which of them all sites train; and which each keeps.

    Tied ones are under their first name only. Frozen are also the parameters that do not require gradients.
    """
    entries: dict[int, tuple[str, torch.Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        if not isinstance(tensor, torch.Tensor) or nn.parameter.is_lazy(tensor):
            raise TrainingError(f"{name!r} of the model is not a tensor with values; run a lazy model once first")
        entries.setdefault(id(tensor), (name, tensor))
    fixed, own = _matching(model, "frozen", frozen), _matching(model, "local", local)

    def keys(are_own: bool) -> StateKeys:
        live = [entry for key, entry in entries.items() if key not in fixed and (key in own) == are_own]
        return StateKeys(
            tuple(name for name, tensor in live if isinstance(tensor, nn.Parameter) and tensor.requires_grad),
            tuple(name for name, tensor in live if not isinstance(tensor, nn.Parameter)),
        )

    shared, personal = keys(False), keys(True)
    if own and not (personal.names and shared.parameters):
        problem = "all that trains, so the sites would share nothing" if personal.names else "only what is frozen"
        raise TrainingError(f"local names {problem}; name other layers")
    return {name: tensor.detach() for name, tensor in entries.values()}, shared, personal if own else None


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
