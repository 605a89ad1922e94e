"""A site's side of a training job. It holds nothing from one round to the next.

A step here is one request from the coordinator, and not an optimizer step:

    round     train on the state given; under secure aggregation, it answers with the site's round keys
    collect   the update and the loss, without secure aggregation
    share, mask, confirm, reveal      the later steps of secure aggregation, which `privacy/secure_sum.py` answers
    evaluate  the metrics, for a job that does not train

The same class serves in a user's worker for public data, in a job process for private data, and in a simulation.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from msgspec.structs import asdict

from syftnode import serde
from syftnode.datasets.parts import Parts
from syftnode.datasets.row_source import RowSource
from syftnode.ops.randomness import drawing
from syftnode.plans.interpreter import Call
from syftnode.privacy import secure_sum
from syftnode.privacy.secure_sum import Keys, SecureSumSite
from syftnode.process.devices import CPU
from syftnode.protocol.checks import check_whole, read_message
from syftnode.protocol.errors import DatasetError, TrainingError
from syftnode.training import evaluation, loop, secure
from syftnode.training.descent import LocalResult
from syftnode.training.dp.sgd import Mechanism, train_privately
from syftnode.training.functions import Functions
from syftnode.training.gaps import Gaps, complete_rows, filled
from syftnode.training.messages import RoundAnswer, RoundRequest
from syftnode.training.spec import TrainingSpec, plan_state
from syftnode.training.updates import LocalTerms, StateDict
from syftnode.training.view import NO_CLASS, Names, SiteView, with_rare_names

_NONCE_BYTES = 12


class Rows(NamedTuple):
    source: RowSource
    names: Names = ((), ())
    rare: Mapping[str, str] = {}  # the true name behind each placeholder among the classes
    gaps: Gaps = Gaps()

    @classmethod
    def of(cls, parts: Parts, rare: Mapping[str, str] | None = None) -> "Rows":
        about = parts.about
        return cls(
            parts.rows(),
            (about["columns"], about["classes"]),
            rare or {},
            Gaps.published(about["gaps"], about["labels"]),
        )


def derive_seed(*parts: Any) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:8]) >> 1


class Trainer:
    """Trains or evaluates the spec's model on a site's rows."""

    def __init__(
        self,
        spec: TrainingSpec,
        rows: Rows,
        device: torch.device = CPU,
        call: Call | None = None,
        check: Callable[[], None] = lambda: None,
        mechanism: Mechanism | None = None,
    ) -> None:
        """Under differential privacy, `mechanism` is the one that was charged for. By default it is calibrated."""
        self._spec, self._rows, self._device = spec, rows, device
        self.functions = Functions(spec, device, call, check)
        self._mechanism = mechanism
        self._source: RowSource | None = None

    def _prepare(self, live: StateDict) -> tuple[StateDict, RowSource]:
        state = {name: tensor.to(self._device) for name, tensor in (plan_state(self._spec.model) | live).items()}
        self._source = self._usable_rows() if self._source is None else self._source
        return state, self._source

    def _usable_rows(self) -> RowSource:
        """The rows in the model's order. Under DP no row may cause an error, so one with no class is left out."""
        spec, (source, (columns, classes), rare, gaps) = self._spec, self._rows
        own = columns, with_rare_names(classes, rare, spec.classes)
        view = SiteView.match(spec.site, own, (spec.columns, spec.classes))
        if spec.dp and self._mechanism is None:
            size = len(source) if source.people is None else len(np.unique(source.people))
            self._mechanism = spec.dp.mechanism(spec.settings, size, spec.rounds)[0]
        source = filled(source if view.columns is None else source.with_data(view.ordered), spec.fillna, spec.columns)
        if spec.dropna:
            source = source.select(complete_rows(source).nonzero().flatten())
            source = source.with_targets(torch.Tensor.long) if gaps.in_labels else source
        if view.renumbers:
            source = source.with_targets(view.renumbered)
            if not (known := source.all_hold(source.targets, lambda labels: labels != NO_CLASS)).all():
                if not spec.dp:
                    raise DatasetError(
                        "some rows have a rare label that is not among the model's classes; add it to classes"
                    )
                source = source.select(known.nonzero().flatten())
        return source

    def train(
        self, live: StateDict, terms: LocalTerms, control: StateDict | None, index: int, seed: int
    ) -> LocalResult:
        spec, (state, source) = self._spec, self._prepare(live)
        given = self.functions.forward, self.functions.loss, state, spec.layout, source
        options: dict[str, Any] = {"terms": terms, "site_control": control, "round_index": index}

        def run() -> LocalResult:
            with torch.enable_grad():
                if self._mechanism:
                    return train_privately(*given, self._mechanism, **options)
                return loop.train(*given, spec.settings, seed=seed, **options)

        return drawing(None, self._device, run)[0]  # No other thread may use torch's generator meanwhile.

    def evaluate(self) -> evaluation.Metrics:
        spec, given = self._spec, (self.functions.forward, self.functions.loss, *self._prepare({}))
        options: dict[str, Any] = {name: getattr(spec, name) for name in ("class_axis", "ignored", "loss_weight")}
        options |= {"batch_size": spec.settings.batch_size, "threshold": spec.cutoff}
        return drawing(0, self._device, lambda: evaluation.evaluate(*given, **options))[0]


class Site:
    """Answers the coordinator's steps, and checks each against what the site agreed to."""

    def __init__(self, spec: TrainingSpec, keys: Keys, trainer: Any) -> None:
        """`trainer` is a Trainer, or has its methods."""
        if spec.participants[spec.site] != keys.public:
            raise TrainingError("the job gives this site a key that is not its own; start the run again")
        self._spec, self._keys, self._trainer = spec, keys, trainer
        self._answer: RoundAnswer | None = None
        self._sum: SecureSumSite | None = None

    def answer(self, step: str, given: Any) -> Any:
        """`given` is whatever the coordinator sent."""
        trains = self._spec.trains
        if step == "evaluate" and not trains:
            return self._trainer.evaluate().to_value()
        if step == "round" and trains:
            return self._train(given)
        if step == "collect" and trains and self._spec.threshold is None:
            answer, self._answer = self._answer, None
            if answer is None:
                raise TrainingError("this site has no update to give; start a round first")
            return asdict(answer)
        if step in secure_sum.STEPS and self._sum is not None:
            return self._sum.answer(step, given)
        raise TrainingError(f"this job has no step {step[:20]!r} now")

    def _check(self, request: RoundRequest) -> None:
        spec, start = self._spec, plan_state(self._spec.model)
        if request.state.keys() != {*spec.layout.parameters, *spec.layout.buffers} or not all(
            type(tensor) is torch.Tensor and (tensor.shape, tensor.dtype) == (start[name].shape, start[name].dtype)
            for name, tensor in request.state.items()
        ):
            raise TrainingError("the round's state does not match the parameters and buffers that the job trains")
        if (request.terms.control is not None) != spec.control:
            raise TrainingError(
                f"the job was opened with{'' if spec.control else 'out'} control variates, unlike this round"
            )
        if spec.threshold is not None:
            check_whole("the round's threshold", request.threshold, spec.threshold)
            if request.sites is None or not spec.participants.keys() >= set(request.sites):
                raise TrainingError("a secure round must list its sites, and only the job's own participants")
            if spec.control and bool(request.previous) != bool(request.sealed):
                raise TrainingError("a secure round must give every site its control variate from one earlier round")

    def _train(self, given: Any) -> Any:
        spec, self._answer, self._sum = self._spec, None, None
        request = read_message(given, RoundRequest, "the round is malformed; see docs/federated.md")
        self._check(request)
        control, seed = self._unseal(request.sealed, request.previous), derive_seed(request.seed, spec.site)
        result: LocalResult = self._trainer.train(request.state, request.terms, control, request.index, seed)
        update = result.update
        if spec.threshold is None:
            sealed = self._seal(result.site_control, "")
            self._answer = RoundAnswer(update.count, update.changes, update.extras, result.loss, sealed)
            return None
        with secure_sum.typed_errors():
            terms, weight = secure.sum_terms(spec, request, update), request.terms.weight(update.count)
        vector = [*secure.to_arrays(update, weight), np.array([(result.loss or 0.0) * update.count / weight])]
        sealed = self._seal(result.site_control, terms.job)
        self._sum = SecureSumSite(terms, spec.site, self._keys, spec.participants, vector, weight, sealed)
        return self._sum.advertise()

    # SCAFFOLD's control variate reveals as much as a gradient. The coordinator stores it, encrypted, so that a
    # checkpoint holds all of a run and a site can be restarted between rounds. Under secure aggregation it is bound to
    # the sum of its round: a site that was given an older one than the others would stand out in the next sum.

    def _seal(self, control: StateDict | None, sum_name: str) -> bytes | None:
        if control is None:
            return None
        nonce, context = os.urandom(_NONCE_BYTES), (self._spec.recipe + sum_name).encode()
        return nonce + ChaCha20Poly1305(self._keys.sealing).encrypt(nonce, serde.serialize(control), context)

    def _unseal(self, sealed: bytes | None, sum_name: str) -> StateDict | None:
        if sealed is None:
            return None
        nonce, context = sealed[:_NONCE_BYTES], (self._spec.recipe + sum_name).encode()
        try:
            opened = ChaCha20Poly1305(self._keys.sealing).decrypt(nonce, sealed[_NONCE_BYTES:], context)
        except (InvalidTag, ValueError):
            raise TrainingError("this site's control variate is from another node or job; start a new run") from None
        return serde.deserialize(opened)
