"""What a coordinator asks of a site in a round, and what the site sends back. All of it is plain data."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from msgspec import Struct

from syftnode.protocol.checks import check_number
from syftnode.protocol.errors import TrainingError

StateDict = dict[str, torch.Tensor]
Forward = Callable[[StateDict, torch.Tensor], torch.Tensor]
"""A model as a function of its state and a batch. It may write to buffers, as batch normalisation does."""
Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""The mean loss of a batch, from its outputs and targets."""

STEPS = "steps"
"""The key in `Update.extras` for FedNova's effective number of optimizer steps."""


@dataclass(frozen=True)
class StateKeys:
    """The entries of a state that change in training. Any other entry is frozen, and is in no update."""

    parameters: tuple[str, ...]
    buffers: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return *self.parameters, *self.buffers

    def joined(self, other: "StateKeys | None") -> "StateKeys":
        return StateKeys((*self.parameters, *other.parameters), (*self.buffers, *other.buffers)) if other else self


class LocalTerms(Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    """What a strategy asks of the sites."""

    proximal: float = 0.0
    """FedProx's mu: the loss gains `mu / 2 * |w - w_global|^2`."""
    control: StateDict | None = None
    """SCAFFOLD's c. Gradients gain `c - c_site`, and the extras hold the change in `c_site`, by parameter."""
    normalize: bool = False
    """FedNova: parameters' changes are divided by the effective number of steps, which is the extra `STEPS`."""
    equal_weights: bool = False
    """Each site weighs 1 in the mean, and not its number of rows."""

    def __post_init__(self) -> None:
        check_number("the proximal term's mu", self.proximal, 0)
        if self.normalize and (self.control is not None or self.proximal):
            raise TrainingError("FedNova's normalisation cannot be combined with control variates or a proximal term")

    def weight(self, count: int) -> int:
        return 1 if self.equal_weights else count


@dataclass(frozen=True, eq=False)
class Update:
    """One site's work in a round, or the mean of several sites'."""

    count: int
    """The number of rows that it was trained on."""
    changes: StateDict
    """New minus old, for each parameter and buffer of the layout, in its `change_dtype`."""
    extras: StateDict = field(default_factory=dict)
    """Further tensors that the strategy's terms asked for."""

    def tensors(self) -> list[torch.Tensor]:
        """All its tensors, in an order that is the same at every site."""
        return [group[name] for group in (self.changes, self.extras) for name in sorted(group)]

    def with_tensors(self, count: int, tensors: list[torch.Tensor]) -> "Update":
        """An update with these names and other values: the inverse of `tensors`."""
        values = iter(tensors)
        changes, extras = ({name: next(values) for name in sorted(group)} for group in (self.changes, self.extras))
        return Update(count, changes, extras)


def change_dtype(tensor: torch.Tensor, *, buffer: bool) -> torch.dtype:
    """A buffer's change is in float64, which keeps counters exact and a variance that falls a long way accurate."""
    if tensor.is_complex():
        raise TrainingError("complex parameters and buffers cannot be federated; keep them as pairs of real numbers")
    return torch.float64 if buffer or tensor.dtype == torch.float64 else torch.float32


def unchanged(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """For each element, whether it is exactly as it was. A NaN that stays a NaN is unchanged."""
    return torch.isclose(new, old, rtol=0, atol=0, equal_nan=True)


@torch.no_grad()
def changes_between(old: StateDict, new: StateDict, layout: StateKeys) -> StateDict:
    changes = {}
    for name in layout.parameters:
        dtype = change_dtype(old[name], buffer=False)
        changes[name] = new[name].to(dtype) - old[name].to(dtype)
    for name in layout.buffers:
        dtype = change_dtype(old[name], buffer=True)
        # An attention mask holds infinities, whose difference is NaN though they have not changed.
        before, after = old[name].to(dtype), new[name].to(dtype)
        changes[name] = (after - before).masked_fill_(unchanged(before, after), 0)
    return changes
