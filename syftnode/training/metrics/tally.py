"""A site's half: its rows as the vectors that it gives out."""

from itertools import islice
from typing import Any

import numpy as np
import torch

from syftnode.privacy.noise import gaussian
from syftnode.protocol.checks import check_number, read_message
from syftnode.protocol.errors import TrainingError
from syftnode.training.metrics.batch import Batch, arrange
from syftnode.training.metrics.measuring import Measuring
from syftnode.training.metrics.part import Part
from syftnode.training.metrics.rows import Rows

_AT_ONCE = 2**20  # outputs, unless one row has more
_MALFORMED = "the question for the metrics' second pass is malformed"


class Tally:
    def __init__(self, measuring: Measuring) -> None:
        if measuring.noised:
            raise TrainingError("these metrics are to be noised, and cannot be given out exactly")
        self._measuring, self._parts = measuring, measuring.parts()
        self._question: list[list[float]] | None = None

    @np.errstate(all="ignore")
    def add(
        self, output: torch.Tensor, targets: torch.Tensor, loss: float | None = None, weight: float | None = None
    ) -> None:
        """`loss` and `weight` are as `weighted_loss` gives them. Mind that a loss may write to its arguments."""
        rows, *others = self._parts
        assert isinstance(rows, Rows)
        if others and len(targets):
            output, targets = arrange(self._measuring, output, targets)
            step = max(_AT_ONCE // output[0].numel(), 1)
            for some in zip(output.split(step), targets.split(step), strict=True):
                batch = Batch(self._measuring, *some)
                for part in others:
                    part.add(batch)
        rows.add_loss(len(targets), loss, weight)

    def first(self) -> np.ndarray:
        return np.concatenate([part.first() for part in self._parts])

    @np.errstate(all="ignore")
    def second(self, question: Any) -> np.ndarray:
        """It answers one question only, since each further one would give out more than the steward was told."""
        given = read_message(question, list[list[float]], _MALFORMED)
        edges = [np.array(each) for each in given]
        if [len(each) for each in edges] != [count for part in self._parts for count in part.edges] or not all(
            np.isfinite(each).all() and (each[1:] >= each[:-1]).all() for each in edges
        ):
            raise TrainingError(_MALFORMED)
        if self._question not in (None, given):
            raise TrainingError("the metrics' second pass has already been answered")
        self._question, rest = given, iter(edges)
        return np.concatenate([part.second(list(islice(rest, len(part.edges)))) for part in self._parts])


def scales(parts: list[Part]) -> list[float]:
    """What each part is multiplied by so that a person's norm over all is at most 1, with room for rounding."""
    shares = sum(part.share for part in parts)
    return [(part.share / shares) ** 0.5 / part.norm * (1 - 1e-9) for part in parts]


class NoisedTally:
    """Each person adds a vector whose L2 norm is at most 1: the mean of what their rows would add."""

    def __init__(self, measuring: Measuring, noise_multiplier: float) -> None:
        if not measuring.noised:
            raise TrainingError("these metrics were not chosen for differential privacy")
        check_number("noise_multiplier", noise_multiplier, 0)
        self._measuring, self._parts, self._noise = measuring, measuring.parts(), noise_multiplier
        self._released: np.ndarray | None = None

    @np.errstate(all="ignore")
    def add(self, output: torch.Tensor, targets: torch.Tensor, people: np.ndarray | torch.Tensor | None = None) -> None:
        """One person's rows, or with `people` a number for each row's person. Nobody's rows may be in two calls.

        Each row's output must depend on that row alone.
        """
        if self._released is not None:
            raise TrainingError("the noised metrics have already been given out")
        numbers = np.zeros(len(targets)) if people is None else np.asarray(people)
        if numbers.shape != (len(targets),):
            raise TrainingError("each row needs the number of its person")
        if len(targets):
            persons = np.unique(numbers, return_inverse=True)[1]
            batch = Batch(self._measuring, *arrange(self._measuring, output, targets), persons)
            for part in self._parts:
                part.add(batch)

    def first(self) -> np.ndarray:
        """The noise is drawn once, so asking again gives out nothing more."""
        if self._released is None:
            pairs = zip(self._parts, scales(self._parts), strict=True)
            sums = np.concatenate([part.first() * scale for part, scale in pairs])
            self._released = sums + self._noise * gaussian(len(sums)).numpy()
        return self._released.copy()
