"""What a site's owner is told of each round, for the console's curves. None of it reaches the requester."""

import math
from collections.abc import Callable
from typing import Any

import torch

from syftnode.jobs.messages import Measures
from syftnode.training.descent import LocalResult
from syftnode.training.evaluation import Metrics
from syftnode.training.trainer import Trainer
from syftnode.training.updates import StateDict


class Measured:
    """Stands for a trainer. Whatever the rows hold, it reports once for each round, and takes as long to."""

    def __init__(self, trainer: Trainer, parameters: tuple[str, ...], report: Callable[[Measures], None]) -> None:
        self._trainer, self._parameters, self._report = trainer, parameters, report

    def train(self, *order: Any) -> LocalResult:
        result = self._trainer.train(*order)
        norms = (torch.linalg.vector_norm(result.update.changes[name]).item() for name in self._parameters)
        self._report(Measures(loss=result.loss, change=math.hypot(*norms)))
        return result

    def measure(self, live: StateDict) -> Any:
        return self._trainer.measure(live)

    def evaluate(self) -> Metrics:
        metrics = self._trainer.evaluate()
        self._report(Measures(metrics.loss, metrics.accuracy))
        return metrics
