"""A site's side of a job: it answers a coordinator's steps, and holds nothing from one round to the next.

    round     train on the state given; under secure aggregation, it answers with the site's round keys
    collect   the update and the loss, without secure aggregation
    share, mask, confirm, reveal      the further steps of secure aggregation
    evaluate  the metrics, for a job that does not train

The same class serves in a user's worker for public data, in a job process for private data, and in a simulation.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from syftnode import serde
from syftnode.crypto.secure_sum import SecureSumError, SumSite, SumTerms
from syftnode.ops.randomness import drawing
from syftnode.plans.interpreter import Call
from syftnode.protocol.checks import check_whole
from syftnode.protocol.errors import DatasetError, TrainingError
from syftnode.training import evaluation, loop, secure
from syftnode.training.descent import LocalResult
from syftnode.training.dp.sgd import Mechanism, train_privately
from syftnode.training.functions import Functions
from syftnode.training.spec import TrainingSpec, digest_tensors, plan_state
from syftnode.training.updates import LocalTerms, StateDict, Update
from syftnode.training.view import NO_CLASS, Names, SiteView, with_rare_names

CPU = torch.device("cpu")
_NONCE_BYTES = 12


class Keys(NamedTuple):
    public: bytes
    sign: Callable[[bytes], bytes]
    sealing: bytes  # for what the coordinator keeps on the site's behalf

    @classmethod
    def from_secret(cls, secret: bytes) -> "Keys":
        key = Ed25519PrivateKey.from_private_bytes(hashlib.sha256(b"signing" + secret).digest())
        return cls(key.public_key().public_bytes_raw(), key.sign, hashlib.sha256(b"sealing" + secret).digest())


class Rows(NamedTuple):
    data: torch.Tensor
    targets: torch.Tensor
    names: Names = ((), ())
    rare: Mapping[str, str] = {}  # the true name behind each placeholder among the classes


def verifier(participants: Mapping[str, bytes]) -> Callable[[str, bytes, bytes], bool]:
    def verify(site: str, statement: bytes, signature: bytes) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(participants[site]).verify(signature, statement)
        except (InvalidSignature, KeyError, ValueError):
            return False
        return True

    return verify


def derive_seed(*parts: Any) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:8]) >> 1


def sum_terms(job: TrainingSpec, order: Mapping[str, Any], size: int) -> SumTerms:
    """Bound to all that a round's order gives the sites, so that a coordinator cannot treat one unlike the others."""
    state, terms = order["state"], LocalTerms(**order["terms"])
    control = terms.control or {}
    given = [*(state[name] for name in sorted(state)), *(control[name] for name in sorted(control))]
    facts = [job.agreement, float(terms.proximal), bool(terms.normalize), bool(terms.equal_weights)]
    name = digest_tensors(given, json.dumps([*facts, order["seed"], order["index"], order.get("previous", "")]))
    return SumTerms(name, order["index"], order["sites"], order["threshold"], size + 1)  # The last value is the loss.


class Trainer:
    """The part that computes."""

    def __init__(
        self,
        job: TrainingSpec,
        rows: Callable[[], Rows],
        device: torch.device = CPU,
        call: Call | None = None,
        check: Callable[[], None] = lambda: None,
        mechanism: Mechanism | None = None,
    ) -> None:
        """Under differential privacy, `mechanism` is the one that was charged for. Without it, one is worked out."""
        self._job, self._rows, self._device = job, rows, device
        self.functions = Functions(job, device, call, check)
        self._mechanism = mechanism

    def _prepare(self, live: StateDict) -> tuple[StateDict, torch.Tensor, torch.Tensor]:
        state = {name: tensor.to(self._device) for name, tensor in (plan_state(self._job.model) | live).items()}
        return state, *self.rows()

    def rows(self) -> tuple[torch.Tensor, torch.Tensor]:
        """In the model's order. No row may cause an error in a private run, so there one with no class is left out."""
        job, (data, targets, (columns, classes), rare) = self._job, self._rows()
        own = columns, with_rare_names(classes, rare, job.classes)
        view = SiteView.match(job.site, own, (job.columns, job.classes))
        data, targets = view.apply(data, targets)
        if job.dp and self._mechanism is None:
            self._mechanism = job.dp.mechanism(job.settings, len(data), job.rounds)[0]
        if view.renumbers and not (known := (targets != NO_CLASS).reshape(len(targets), -1).all(1)).all():
            if not job.dp:
                raise DatasetError("some rows have a rare label that is not among the model's classes")
            data, targets = data[known], targets[known]
        return data, targets

    def train(
        self, live: StateDict, terms: LocalTerms, control: StateDict | None, index: int, seed: int
    ) -> LocalResult:
        job, (state, data, targets) = self._job, self._prepare(live)
        given = self.functions.forward, self.functions.loss, state, job.layout, data, targets
        options: dict[str, Any] = {"terms": terms, "site_control": control, "round_index": index}

        def run() -> LocalResult:
            with torch.enable_grad():
                if self._mechanism:
                    return train_privately(*given, self._mechanism, **options)
                return loop.train(*given, job.settings, seed=seed, **options)

        return drawing(None, self._device, run)[0]  # No other thread may draw meanwhile.

    def evaluate(self) -> evaluation.Metrics:
        job, given = self._job, (self.functions.forward, self.functions.loss, *self._prepare({}))
        options: dict[str, Any] = {name: getattr(job, name) for name in ("class_axis", "ignored", "loss_weight")}
        options |= {"batch_size": job.settings.batch_size, "threshold": job.cutoff}
        return drawing(0, self._device, lambda: evaluation.evaluate(*given, **options))[0]


class Site:
    def __init__(self, job: TrainingSpec, keys: Keys, trainer: Any) -> None:
        """`trainer` is a Trainer, or stands for one elsewhere."""
        if job.participants[job.site] != keys.public:
            raise TrainingError("the job gives this site a key that is not its own; start the run again")
        self._job, self._keys, self._trainer = job, keys, trainer
        self._result: LocalResult | None = None
        self._weight = 0
        self._round_name = ""
        self._sum: SumSite | None = None

    def answer(self, step: str, given: Any) -> Any:
        """`given` is whatever the coordinator sent."""
        job = self._job
        steps: dict[str, Callable[[Any], Any]]
        if not job.trains:
            steps = {"evaluate": lambda _: self._trainer.evaluate().to_value()}
        elif job.threshold is None:
            steps = {"round": self._round, "collect": self._collect}
        else:
            steps = {"round": self._round, "mask": self._mask}
            if self._sum is not None:
                steps |= {"share": self._sum.share, "confirm": self._sum.confirm, "reveal": self._sum.reveal}
        if step not in steps:
            raise TrainingError(f"this job has no step {step[:20]!r} now")
        try:
            return steps[step](given)
        except SecureSumError as error:
            raise TrainingError(f"secure aggregation failed: {error}") from None

    def _read_round(self, given: Any) -> tuple[StateDict, LocalTerms, int, int]:
        job = self._job
        try:
            state, terms, index, seed = (
                dict(given["state"]),
                LocalTerms(**given["terms"]),
                given["index"],
                given["seed"],
            )
        except (TypeError, ValueError, LookupError) as error:
            raise TrainingError("the round is malformed; see docs/federated.md") from error
        check_whole("the round's index", index, 0)
        check_whole("the round's seed", seed, 0, 2**63 - 1)
        start = plan_state(job.model)
        if state.keys() != {*job.layout.parameters, *job.layout.buffers} or not all(
            type(tensor) is torch.Tensor and (tensor.shape, tensor.dtype) == (start[name].shape, start[name].dtype)
            for name, tensor in state.items()
        ):
            raise TrainingError("the round's state is not that of the job's model, less what is frozen")
        if (terms.control is not None) != job.control:
            raise TrainingError("the job does not provide for this strategy's control variates, or needs them")
        return state, terms, index, seed

    def _round(self, given: Any) -> Any:
        job, self._result, self._sum = self._job, None, None
        state, terms, index, seed = self._read_round(given)
        sites, threshold, previous = given.get("sites"), given.get("threshold"), given.get("previous", "")
        if job.threshold is not None:
            check_whole("the round's threshold", threshold, job.threshold)
            if not isinstance(sites, list | tuple) or not all(type(s) is str and s in job.participants for s in sites):
                raise TrainingError("a secure round is among the job's own participants")
        if type(previous) is not str or (job.threshold and job.control and bool(previous) != bool(given.get("sealed"))):
            raise TrainingError("in a secure round, all sites go on from the control variates of one earlier round")
        control = self._unseal(given.get("sealed"), previous)
        result = self._trainer.train(state, terms, control, index, derive_seed(seed, job.site))
        self._result, self._weight = result, terms.weight(result.update.count)
        if job.threshold is None:
            return None
        agreed = sum_terms(job, given, secure.vector_length(result.update))
        self._round_name = agreed.job
        self._sum = SumSite(agreed, job.site, self._keys.sign, verifier(job.participants))
        return self._sum.advertise()

    def _take_result(self) -> LocalResult:
        result, self._result = self._result, None
        if result is None:
            raise TrainingError("this site has no update to give; start a round first")
        return result

    def _collect(self, _: Any) -> dict[str, Any]:
        result = self._take_result()
        update: Update = result.update
        return {
            "count": update.count,
            "changes": update.changes,
            "extras": update.extras,
            "loss": result.loss,
            "sealed": self._seal(result),
        }

    def _mask(self, mail: Any) -> dict[str, Any]:
        result = self._take_result()
        assert self._sum is not None
        loss = np.array([(result.loss or 0.0) * result.update.count / self._weight])
        words = self._sum.mask(mail, [*secure.to_arrays(result.update, self._weight), loss], self._weight)
        return {"words": torch.from_numpy(words.view(np.int64)), "sealed": self._seal(result)}

    # SCAFFOLD's site control is as telling as a gradient. The coordinator keeps it, encrypted, so that a checkpoint
    # holds all of a run and a site can be restarted between rounds. Under secure aggregation it is tied to the round
    # that made it: a site given an older one than the others would stand out in the sum.

    @cached_property
    def _cipher(self) -> ChaCha20Poly1305:
        return ChaCha20Poly1305(self._keys.sealing)

    def _seal(self, result: LocalResult) -> bytes | None:
        if result.site_control is None:
            return None
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(
            nonce, serde.serialize(result.site_control), (self._job.recipe + self._round_name).encode()
        )

    def _unseal(self, sealed: Any, round_name: str) -> StateDict | None:
        if sealed is None:
            return None
        try:
            opened = self._cipher.decrypt(
                sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], (self._job.recipe + round_name).encode()
            )
        except (InvalidTag, TypeError, ValueError):
            raise TrainingError("this site's control variate is from another node or job; start a new run") from None
        return serde.deserialize(opened)
