"""How the sites train."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import torch

from syftnode.training.descent import LocalSettings
from syftnode.training.losses import named_loss


@dataclass(frozen=True)
class TrainConfig:
    """Making one checks it. A site's optimizer starts afresh in each round."""

    loss: str | Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = "cross_entropy"
    """A name, or a module, plan or function of the outputs and the targets."""
    optimizer: str | type[torch.optim.Optimizer] = LocalSettings.optimizer
    optimizer_args: Mapping[str, Any] = field(default_factory=dict)
    batch_size: int = LocalSettings.batch_size
    epochs: int = LocalSettings.epochs
    """In each round."""
    max_batches: int | None = None
    """In each round."""
    shuffle: bool = LocalSettings.shuffle
    drop_last: bool = LocalSettings.drop_last
    schedule: str | None = None
    """The learning rate's course over the epochs of all rounds."""
    schedule_args: Mapping[str, Any] = field(default_factory=dict)
    transform: Callable[[torch.Tensor], torch.Tensor] | None = None
    """A module, plan or function that is applied to each batch of inputs."""
    frozen: Sequence[str] = ()
    """Names, modules or patterns in the state dict that do not train, and so travel once."""

    def __post_init__(self) -> None:
        if isinstance(self.loss, str):
            named_loss(self.loss)
        self.settings()

    def settings(self) -> LocalSettings:
        given = {each.name: getattr(self, each.name) for each in fields(LocalSettings)}
        if isinstance(self.optimizer, type) and self.optimizer is getattr(torch.optim, self.optimizer.__name__, None):
            given["optimizer"] = self.optimizer.__name__.lower()
        return LocalSettings(**given)
