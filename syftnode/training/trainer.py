"""Trains or scores one spec's model on a site's rows."""

import contextlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch

from syftnode.datasets.row_source import RowSource
from syftnode.ops.randomness import drawing
from syftnode.plans.interpreter import Call
from syftnode.process.devices import CPU
from syftnode.protocol.errors import PlanError
from syftnode.training import evaluation, loop
from syftnode.training.descent import LocalResult, working_copy
from syftnode.training.dp.outputs import RowOutputs
from syftnode.training.dp.sgd import train_privately
from syftnode.training.functions import Functions
from syftnode.training.metrics import NoisedTally, Tally
from syftnode.training.privacy import Noise
from syftnode.training.rows import Rows, Unusable, usable
from syftnode.training.spec import TrainingSpec, plan_state
from syftnode.training.updates import LocalTerms, StateDict

ONE_ROW = (
    "which this model cannot train on; leave that site out, or else freeze the batch normalisation with "
    "TrainConfig(frozen=[...]), or use nn.GroupNorm or nn.LayerNorm in its place"
)


class Trainer:
    def __init__(
        self,
        spec: TrainingSpec,
        rows: Rows,
        noise: Noise | None = None,
        device: torch.device = CPU,
        call: Call | None = None,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """Under differential privacy, `noise` is what was charged for."""
        assert (noise is None) == (spec.dp is None)
        self._spec, self._rows, self._noise, self._device, self._call = spec, rows, noise, device, call
        self.functions = Functions(spec, device, call, check)

    @cached_property
    def _source(self) -> RowSource:
        return usable(self._spec, self._rows, self._call)

    @cached_property
    def _first_state(self) -> StateDict:
        return {name: tensor.to(self._device) for name, tensor in plan_state(self._spec.model).items()}

    def _state(self, live: StateDict) -> StateDict:
        return self._first_state | {name: tensor.to(self._device) for name, tensor in live.items()}

    @cached_property
    def _joins_last(self) -> bool:
        """Some models refuse a batch of one row, and only the site knows whether its cohort leaves one."""
        spec, source, functions = self._spec, self._source, self.functions
        is_lone = len(source) == 1 or (len(source) % spec.settings.batch_size == 1 and not spec.settings.drop_last)
        if not (is_lone and spec.selection and spec.selection.cohort):
            return False
        with torch.no_grad(), contextlib.suppress(RuntimeError, ValueError, PlanError):
            data, state = source.take(torch.tensor([0, 0]))[0], working_copy(self._first_state, functions.written)
            if functions.forward(state, data[:1].clone()).dim() == functions.forward(state, data).dim():
                return False
        if len(source) == 1:
            raise Unusable(f"it has one row, {ONE_ROW}")
        return True

    def train(
        self, live: StateDict, terms: LocalTerms, control: StateDict | None, index: int, seed: int
    ) -> LocalResult:
        spec, functions = self._spec, self.functions
        given = functions.forward, functions.loss, self._state(live), spec.trained, self._source
        options: dict[str, Any] = {"terms": terms, "site_control": control, "round_index": index}
        options["written"] = functions.written

        def run() -> LocalResult:
            with torch.enable_grad():
                if spec.dp and self._noise:
                    return train_privately(*given, spec.dp.mechanism(spec.settings, self._noise), **options)
                return loop.train(*given, spec.settings, seed=seed, joins_last=self._joins_last, **options)

        return drawing(None, self._device, run)[0]  # No other thread may use torch's generator meanwhile.

    def evaluate(self) -> evaluation.Metrics:
        spec, given = self._spec, (self.functions.forward, self.functions.loss, self._state({}), self._source)
        options: dict[str, Any] = {name: getattr(spec, name) for name in ("class_axis", "ignored", "loss_weight")}
        options |= {"batch_size": spec.settings.batch_size, "threshold": spec.cutoff}
        return drawing(0, self._device, lambda: evaluation.evaluate(*given, **options))[0]

    @torch.no_grad()
    def measure(self, live: StateDict) -> Tally | NoisedTally:
        return drawing(0, self._device, lambda: self._tally(self._state(live)))[0]

    def _tally(self, state: StateDict) -> Tally | NoisedTally:
        spec, source, functions = self._spec, self._source, self.functions
        assert spec.measuring is not None
        if self._noise:
            noised = NoisedTally(spec.measuring, self._noise.metrics)
            for found in RowOutputs(functions.forward, state, source, functions.written).by_person():
                noised.add(*found)
            return noised
        tally, state = Tally(spec.measuring), working_copy(state, functions.written)
        for rows in evaluation.batches(len(source), spec.settings.batch_size):
            data, targets = source.take(rows)
            output = functions.forward(state, data)
            pair = output.clone(), targets.clone()
            loss = evaluation.weighted_loss(functions.loss, *pair, spec.loss_weight) if spec.has_loss else ()
            tally.add(output, targets, *loss)
        return tally
