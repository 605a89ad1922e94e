"""How the sites train."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import torch

from syftnode.training.descent import LocalSettings
from syftnode.training.losses import named_loss


@dataclass(frozen=True)
class TrainConfig:
    """How each site trains. Invalid settings raise at once. A site makes a new optimizer in each round."""

    loss: str | Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = "cross_entropy"
    """A name, or a module, plan or function of the outputs and the targets."""
    optimizer: str | type[torch.optim.Optimizer] = LocalSettings.optimizer
    optimizer_args: Mapping[str, Any] = field(default_factory=dict)
    batch_size: int = LocalSettings.batch_size
    epochs: int = LocalSettings.epochs
    """Passes over a site's rows in each round."""
    max_batches: int | None = None
    """The most batches that a site trains on in one round."""
    shuffle: bool = LocalSettings.shuffle
    drop_last: bool = LocalSettings.drop_last
    schedule: str | None = None
    """The learning-rate schedule. It counts epochs across all rounds."""
    schedule_args: Mapping[str, Any] = field(default_factory=dict)
    transform: Callable[[torch.Tensor], torch.Tensor] | None = None
    """A module, plan or function that is applied to each batch of inputs."""
    frozen: Sequence[str] = ()
    """Names, modules or patterns in the state dict that do not train. Their values are sent only once."""

    def __post_init__(self) -> None:
        if isinstance(self.loss, str):
            named_loss(self.loss)
        self.settings()

    def settings(self) -> LocalSettings:
        given = {each.name: getattr(self, each.name) for each in fields(LocalSettings)}
        if isinstance(self.optimizer, type) and self.optimizer is getattr(torch.optim, self.optimizer.__name__, None):
            given["optimizer"] = self.optimizer.__name__.lower()
        return LocalSettings(**given)
