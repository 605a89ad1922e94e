"""A model's outputs for noised metrics. As in `clipping.py`, nothing that a row is computed with depends on another.

Kernels may round differently at each place in a chunk, and a model can magnify that. If rows took their places in turn,
one person's absence would move all who follow. So each row draws its own, and waits for a chunk that has it free.
"""

import warnings
from collections.abc import Collection, Iterator

import numpy as np
import torch

from syftnode.crypto.stream import random_words
from syftnode.datasets.row_source import RowSource
from syftnode.protocol.errors import TrainingError
from syftnode.training.descent import working_copy
from syftnode.training.dp.clipping import CHUNK_ROWS, ReadOnly
from syftnode.training.dp.harmless import NeverRaising
from syftnode.training.dp.operators import OperatorSurvey
from syftnode.training.dp.reading import RowReader
from syftnode.training.loop import seeded
from syftnode.training.updates import Forward, StateDict

Tensor = torch.Tensor

_CHUNK_VALUES = 1 << 16  # of the inputs or the outputs, whose activations are far larger
_GROUP_CHUNKS = 16  # Places are drawn for so many chunks' rows at once, which leaves under half of them empty.


class RowOutputs:
    """The constructor tries the model on a row of zeros, so its errors say nothing of the real rows."""

    def __init__(self, forward: Forward, state: StateDict, source: RowSource, written: Collection[str]) -> None:
        self._forward, self._state, self._source, self._written = forward, state, source, written
        self._reader = RowReader(source)
        data, fresh = self._reader.blank[0], working_copy(state, written)
        survey = OperatorSurvey(fresh.values())
        try:
            with ReadOnly(each for name, each in state.items() if name not in written), NeverRaising(), survey:
                output = forward(fresh, data.clone())
        except Exception as error:
            raise TrainingError(
                f"noised metrics score each row by itself, and on a row of zeros the model fails: {error}"
            ) from None
        if not output.is_floating_point():
            raise TrainingError("noised metrics need a model whose outputs are floats; return its scores")
        shape = output.shape[1:] if output.shape[:1] == (1,) else output.shape
        self._failed = output.new_full((1, *shape), torch.nan)
        values = max(1, data.numel(), output.numel())
        self._chunk = max(1, min(CHUNK_ROWS, _CHUNK_VALUES // values)) if survey.row_wise else 1
        try:
            self._outputs(data)
        except Exception:
            self._chunk = 1
        self._group = self._chunk * (_GROUP_CHUNKS if self._chunk > 1 else 1)

    def _outputs(self, data: Tensor) -> Tensor:
        fresh = working_copy(self._state, self._written)

        def of_row(row: Tensor) -> Tensor:
            with NeverRaising() as harmless:
                output = self._forward(fresh, row[None]).reshape(self._failed.shape[1:])
            return harmless.spoiled(output)

        filled = torch.cat([data, *[data[:1]] * (self._chunk - len(data))])
        with seeded(0, data.device), warnings.catch_warnings(action="ignore"):
            if self._chunk == 1:
                return of_row(filled[0])[None]
            return torch.func.vmap(of_row, randomness="same")(filled)[: len(data)]

    def _or_failed(self, data: Tensor) -> Tensor:
        try:
            return self._outputs(data)
        except Exception:
            return self._failed if len(data) == 1 else torch.cat(list(map(self._or_failed, data.tensor_split(2))))

    def _at_random_places(self, data: Tensor) -> Tensor:
        places = (random_words(len(data)) % np.uint64(self._chunk)).astype(np.int64)
        order = np.argsort(places)
        turns = np.empty_like(order)  # How many other rows come before each at its place.
        turns[order] = np.arange(len(data)) - np.searchsorted(places[order], places[order])
        outputs = self._failed.new_empty(len(data), *self._failed.shape[1:])
        for turn in range(turns.max() + 1):
            rows = np.flatnonzero(turns == turn)
            seated = np.full(self._chunk, rows[0])
            seated[places[rows]] = rows
            outputs[rows] = self._or_failed(data[seated])[places[rows]]
        return outputs

    def by_person(self) -> Iterator[tuple[Tensor, Tensor, np.ndarray]]:
        """Outputs, targets and people, with nobody's rows in two. A row that does not count has NaN for its output."""
        source = self._source
        people = np.arange(len(source)) if source.people is None else source.people
        order = np.argsort(people, kind="stable")
        firsts = np.flatnonzero(np.append(True, people[order][1:] != people[order][:-1]))
        cuts = firsts[np.unique(firsts // self._group, return_index=True)[1]][1:]
        counted = torch.from_numpy(np.ones(len(source), bool) if source.counted is None else source.counted)
        for rows in map(torch.from_numpy, np.split(order, cuts) if len(order) else ()):
            outputs, targets = [], []
            for group in rows.split(self._group):
                (data, truth), valid = self._reader.read(group, counted[group])
                found = self._at_random_places(data)
                outputs.append(torch.where(valid.to(found.device).view(-1, *[1] * (found.dim() - 1)), found, torch.nan))
                targets.append(truth)
            yield torch.cat(outputs), torch.cat(targets), people[rows.numpy()]
