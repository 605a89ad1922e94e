"""How the sites train."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import torch

from syftnode.protocol.errors import TrainingError
from syftnode.training.descent import LocalSettings
from syftnode.training.gaps import check_fill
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
    fillna: float | Mapping[str, float] | None = None
    """What stands for a missing input, before the transform: one number for all, or a dict of them by column."""
    dropna: bool = False
    """Whether to leave out each row that still has a missing input or target."""
    inputs: Any = None
    """`table.features(...)`, `sy.Tokenize(...)` or columns' names; or a dict of those, by the model's keywords."""
    target: Any = None
    """A column, an expression, a list of those, or `sy.Tokenize(...)`. Both are by default the dataset's own."""
    output: str | int | None = None
    """Which of the model's outputs the loss and the metrics get, by name or place."""
    augment: Any = None
    """torchvision's transforms, or a function `(x, y) -> (x, y)`, drawn for each row in training."""
    local: Sequence[str | type[torch.nn.Module]] = ()
    """Names, modules, patterns or classes of layers that each site trains for itself, and keeps."""

    def __post_init__(self) -> None:
        if isinstance(self.loss, str):
            named_loss(self.loss)
        self.settings()
        check_fill(self.fill())
        if not isinstance(self.dropna, bool):
            raise TrainingError("dropna must be True or False; to choose columns, pass columns=[...] to fit")
        if not isinstance(self.output, str | int | None):
            raise TrainingError('output is the name of one of the model\'s outputs, such as "logits", or its place')

    def target_names(self) -> list[str]:
        given = self.target if isinstance(self.target, list | tuple) else [self.target]
        return [each for each in given if isinstance(each, str)]

    def fill(self) -> Any:
        """`fillna` in Python's own types. It may be a pandas Series, or hold numbers of numpy's or torch's."""
        given = self.fillna
        try:
            if hasattr(given, "items"):
                return {str(name): float(value) for name, value in given.items()}  # type: ignore[union-attr]
            return None if given is None else float(given)
        except (TypeError, ValueError):
            return given

    def settings(self) -> LocalSettings:
        given = {each.name: getattr(self, each.name) for each in fields(LocalSettings)}
        if isinstance(self.optimizer, type) and self.optimizer is getattr(torch.optim, self.optimizer.__name__, None):
            given["optimizer"] = self.optimizer.__name__.lower()
        return LocalSettings(**given)
