"""What happened in a run."""

import os
from dataclasses import dataclass, field
from typing import Any

from syftnode.protocol.errors import TrainingError


@dataclass
class Round:
    number: int
    """Counted from 1."""
    participants: list[str] = field(default_factory=list)
    """The sites whose updates were used."""
    dropped: dict[str, str] = field(default_factory=dict)
    """The chosen sites whose updates were not used, each with the reason."""
    rows: int = 0
    loss: float | None = None
    """The mean training loss over the participants' rows. Under differential privacy there is none."""
    seconds: float = 0.0
    metrics: dict[str, float] = field(default_factory=dict)
    """What the callbacks returned."""


@dataclass
class Run:
    rounds: list[Round] = field(default_factory=list)
    columns: tuple[str, ...] = ()
    """The model's inputs, by name, if the sites name them."""
    classes: tuple[str, ...] = ()
    """The label that each of the model's outputs stands for, if the sites name them."""
    epsilon: dict[str, float] = field(default_factory=dict)
    """Under differential privacy, what the whole run costs at each site."""

    @property
    def history(self) -> dict[str, list[float | None]]:
        """The loss, and each metric that a callback returned, round by round."""
        names = dict.fromkeys(name for each in self.rounds for name in each.metrics)
        metrics = {name: [each.metrics.get(name) for each in self.rounds] for name in names}
        return {"loss": [each.loss for each in self.rounds], **metrics}

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib figure of the history and of how many sites counted. With a path, it is saved there too."""
        try:
            from matplotlib.figure import Figure
            from matplotlib.ticker import MaxNLocator
        except ImportError:
            raise TrainingError("plots need matplotlib; install syftnode with its [plot] extra") from None
        curves = {name: values for name, values in self.history.items() if any(each is not None for each in values)}
        curves["sites that counted"] = [len(each.participants) for each in self.rounds]
        figure = Figure(figsize=(3.6 * len(curves), 3), layout="constrained")
        for axes, (name, values) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
            points = [(each.number, v) for each, v in zip(self.rounds, values, strict=True) if v is not None]
            axes.plot([number for number, _ in points], [value for _, value in points], marker=".")
            axes.set_xlabel("round")
            axes.set_title(name, parse_math=False)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        if path is not None:
            figure.savefig(path)
        return figure

    def __repr__(self) -> str:
        loss = f", loss {self.rounds[-1].loss:.4g}" if self.rounds and self.rounds[-1].loss is not None else ""
        return f"Run({len(self.rounds)} rounds{loss})"
