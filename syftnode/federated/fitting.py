"""`sy.fit`: federated training in one call."""

import contextlib
import json
import math
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from syftnode.client.progress import bar as progress_bar
from syftnode.crypto.secure_sum import safe_threshold
from syftnode.federated.alignment import Alignment
from syftnode.federated.checkpoint import Progress
from syftnode.federated.config import TrainConfig
from syftnode.federated.history import Round, Run
from syftnode.federated.preparation import Remembered, Sites
from syftnode.federated.rounds import Rounds
from syftnode.federated.site_client import NodeSiteClient, SiteClient
from syftnode.federated.site_pool import SitePool
from syftnode.federated.state import load_state, model_state
from syftnode.federated.strategies.averaging import FedAvg
from syftnode.federated.strategies.base import Strategy
from syftnode.federated.strategies.buffered import FedBuff
from syftnode.federated.tracing import trace_spec
from syftnode.protocol.checks import check_number, check_whole
from syftnode.protocol.errors import BudgetError, SyftError, TrainingError
from syftnode.protocol.messages import PUBLIC_PREFIX, JobState
from syftnode.training.spec import DP, MAX_ROUNDS, TrainingSpec, digest_tensors
from syftnode.training.updates import StateDict

Callback = Callable[[Round, nn.Module], Mapping[str, float] | bool | None]

# If min_nodes allows it, a site that has been unreachable for this long is left out until it is back.
_DROP_SECONDS = 30
_RETRIES = 3  # of a round that failed because a node was restarted


@dataclass(frozen=True)
class Options:
    """The keywords of `fit` and `simulate`."""

    rounds: int = 10
    strategy: Strategy | None = None
    """FedAvg by default."""
    secure: bool = False
    dp: DP | None = None
    sample: int | float | None = None
    """How many sites, or what share of them, each round chooses. By default all."""
    min_nodes: int | None = None
    """The fewest chosen sites that must count in a round. By default all must."""
    round_timeout: float | None = None
    """The seconds that a site has for its training, and again for each later step of the round."""
    approval_timeout: float | None = None
    checkpoint: str | os.PathLike[str] | None = None
    """A file, or a folder for one, that is written after each round. If it exists, the run goes on from it."""
    seed: int | None = None
    callbacks: Sequence[Callback] = ()
    """Each is called with the round and the model. It may return metrics for the history, or False to stop."""
    progress: bool = True
    reason: str = "Federated training"
    """For the owners of private data to read."""
    columns: Sequence[str] | None = None
    classes: Sequence[str] | Sequence[int] | None = None

    def __post_init__(self) -> None:
        check_whole("rounds", self.rounds, 1, MAX_ROUNDS)
        for name in ("round_timeout", "approval_timeout"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 0)
        if self.seed is not None:
            check_whole("seed", self.seed, -(2**63), 2**64)
        if not isinstance(self.strategy, Strategy | None):
            raise TrainingError("strategy must be an object such as sy.FedAvg()")
        if not isinstance(self.dp, DP | None):
            raise TrainingError("dp must be an object such as sy.DP(epsilon=3)")

    def chosen(self, sites: int) -> int:
        """How many sites a round chooses."""
        sample = self.sample
        if isinstance(sample, float):
            check_number("sample, as a share,", sample, 1e-9, 1)
            sample = math.ceil(round(sample * sites, 6))
        check_whole("sample", sites if sample is None else sample, 1, sites)
        if self.min_nodes is not None:
            check_whole("min_nodes", self.min_nodes, 1, sample or sites)
        return sample or sites


def _says_stop(answer: Any) -> bool:
    """Whether a callback returned False, or a false comparison from numpy or torch."""
    is_array = isinstance(answer, np.generic | np.ndarray | torch.Tensor)
    return (answer.item() if is_array and math.prod(answer.shape) == 1 else answer) is False


class _Fit:
    def __init__(self, model: nn.Module, sites: Sites, dataset: str, config: TrainConfig, options: Options) -> None:
        self._model, self._sites, self._config, self._options = model, sites, config, options
        self._strategy = strategy = options.strategy or FedAvg()
        self._path = None if options.checkpoint is None else Path(options.checkpoint)
        if self._path and self._path.is_dir():
            self._path /= "checkpoint.safetensors"
        self._chosen = options.chosen(len(sites.names))
        # The most updates that one site may give in a round.
        self._updates_per_round = strategy.buffer_size if isinstance(strategy, FedBuff) else 1
        self._alignment: Alignment = sites.align(model, options.columns, options.classes)
        state, layout = model_state(model, config.frozen)
        rehearsal, _ = trace_spec(model, dataset, config, sites.descriptions, self._alignment, layout, options.dp)
        live = {name: state[name].cpu().clone() for name in (*layout.parameters, *layout.buffers)}
        strategy.memory = {}
        self._template = replace(
            rehearsal.spec,
            threshold=self._threshold() if options.secure else None,
            control=strategy.terms({name: live[name] for name in layout.parameters}).control is not None,
        )
        rehearsal.check()
        self._progress = self._resume(live)
        strategy.memory = self._progress.memory
        self.run = Run(self._progress.rounds, self._alignment.columns, self._alignment.classes)

    def _threshold(self) -> int:
        self._strategy.check_secure()
        chosen = min(self._chosen, len(self._sites.clients))
        if chosen < 2:
            raise TrainingError("secure aggregation needs at least two sites in a round; add one, or leave out secure")
        return max(self._options.min_nodes or chosen, safe_threshold(chosen))

    def _resume(self, live: StateDict) -> Progress:
        options, spec, path, described = self._options, self._template, self._path, self._sites.descriptions
        rows = {site: each.rows for site, each in described.items()}
        versions = {site: each.version for site, each in described.items()}
        seed = secrets.randbits(63) if options.seed is None else options.seed
        if path is None:
            return Progress("", seed, live)
        strategy = repr(self._strategy) if is_dataclass(self._strategy) else type(self._strategy).__qualname__
        sites, private_rounds = sorted(self._sites.names), options.dp and options.rounds
        facts = [spec.recipe, strategy, sites, [options.secure, options.sample, options.seed, private_rounds]]
        arguments = {
            "nodes": sites,
            "model": spec.model.digest,  # The first that differs is named, and another model may change the rest.
            **{name: getattr(options, name) for name in ("secure", "sample", "seed", "dp")},
            **{
                name: getattr(spec, name)
                for name in ("dataset", "columns", "classes", "loss", "transform", "fillna", "dropna")
            },
            **{role: plan.digest for role, plan in spec.plans.items()},
            **asdict(spec.settings),
            "frozen": spec.layout,
            "rounds": private_rounds,
        }
        shown = {name: repr(value) for name, value in arguments.items()} | {"strategy": strategy}
        fingerprint = digest_tensors((), json.dumps(facts))
        fresh = Progress(fingerprint, seed, live, rows=rows, versions=versions, arguments=shown)
        if not path.exists():
            return fresh
        progress = Progress.load(path)
        if difference := progress.difference(fresh):
            raise TrainingError(f"{path} was written {difference}. Delete it to start again, or use another file.")
        if len(progress.rounds) > options.rounds:
            raise TrainingError(
                f"{path} already has {len(progress.rounds)} rounds, which is more than rounds={options.rounds}. "
                "Ask for more rounds, or delete it to start again."
            )
        progress.rows, progress.versions, progress.arguments = rows | progress.rows, versions | progress.versions, shown
        self._update_model(progress.state)
        return progress

    def _update_model(self, state: StateDict) -> None:
        load_state(self._model, state)
        Remembered.keep(self._model, self._alignment, self._config)

    def _save(self) -> None:
        if self._path:
            self._progress.memory = self._strategy.memory
            self._progress.save(self._path)

    def _spec(self) -> TrainingSpec:
        return replace(self._template, run=self._progress.run, rounds=self._progress.job_rounds)

    def _earlier_jobs(self) -> dict[str, JobState] | None:
        """The checkpoint's jobs on private data, if all are still open and their spec is this run's."""
        progress, jobs = self._progress, self._progress.jobs
        if not jobs or self._spec().agreement != progress.agreement:
            return None
        clients = [client for client in self._sites.clients if client.name in jobs]
        answers = self._sites.pool.ask(clients, lambda client: client.open(jobs[client.name], ""), 60)
        found = {client.name: state for client, state in answers}
        for name, state in found.items():
            if isinstance(state, BudgetError):
                raise BudgetError(f"site {name!r} cannot go on: {state}")
        ended = any(isinstance(each, SyftError) or each.status not in ("pending", "active") for each in found.values())
        return None if ended else found

    def _open(self) -> tuple[TrainingSpec, int]:
        """Open the jobs. Returns the spec that the sites agreed to, and how many rounds to run."""
        progress, options = self._progress, self._options
        wanted, earlier = options.rounds - len(progress.rounds), self._earlier_jobs()
        left = min((state.rounds_left for state in earlier.values()), default=0) if earlier else 0
        if earlier and not options.dp:
            # A site repeats an interrupted round without counting it, unless it could be summed over other sites.
            repeats = self._template.threshold in (None, len(self._template.participants))
            has_room = min(left + repeats, progress.job_rounds) >= wanted * self._updates_per_round
            earlier = earlier if has_room else None
        if not earlier:
            if options.dp and progress.rounds and progress.jobs:
                raise TrainingError(
                    f"a run with dp resumes only while its jobs are open; delete {self._path} to start again"
                )
            # Under DP the noise is calibrated for all rounds of the run, including those already done.
            progress.job_rounds = (options.rounds if options.dp else wanted) * self._updates_per_round
            progress.run = secrets.token_hex(8)
        spec = self._spec()
        states = self._sites.open(spec, options.reason, progress.jobs if earlier else {})
        progress.jobs = {name: state.id for name, state in states.items() if not state.id.startswith(PUBLIC_PREFIX)}
        progress.agreement = spec.agreement if self._path else ""
        self._save()
        self._sites.await_approval(states, options.approval_timeout)
        self.run.epsilon = {name: state.epsilon for name, state in states.items() if state.epsilon is not None}
        # Under DP, a round that was cut short has been paid for and is lost.
        return spec, min(wanted, left) if earlier and options.dp else wanted

    def _rounds(self, spec: TrainingSpec) -> Iterator[Round]:
        options = self._options
        sample = None if options.sample is None else self._chosen
        rounds = Rounds(
            self._sites, spec, self._strategy, self._progress, sample, options.min_nodes, options.round_timeout
        )
        if isinstance(self._strategy, FedBuff):
            yield from rounds.run_buffered(len(self.run.rounds))
        while True:
            yield self._run_round(rounds)

    def _run_round(self, rounds: Rounds) -> Round:
        """A round that fails because a node was restarted is run again, if the sites would not count it twice."""
        may_repeat = not self._options.dp and rounds.spec.threshold in (None, len(rounds.spec.participants))
        nodes = [client for client in self._sites.clients if isinstance(client, NodeSiteClient)]
        for _ in range(_RETRIES if may_repeat else 0):
            restarts = [client.restarts for client in nodes]
            try:
                return rounds.run(len(self.run.rounds))
            except TrainingError:
                if restarts == [client.restarts for client in nodes]:
                    raise
        return rounds.run(len(self.run.rounds))

    def train(self) -> None:
        options, run = self._options, self.run
        if len(run.rounds) == options.rounds:
            return
        spec, count = self._open()
        bar = progress_bar(
            total=options.rounds, initial=len(run.rounds), unit="round", desc="fit", disable=not options.progress
        )
        with bar, contextlib.closing(self._rounds(spec)) as rounds:  # type: ignore[type-var]
            for _ in range(count):
                start = time.perf_counter()
                record = next(rounds)
                record.seconds = time.perf_counter() - start
                self._update_model(self._progress.state)
                run.rounds.append(record)
                try:
                    answers = [callback(record, self._model) for callback in options.callbacks]
                    for metrics in answers:
                        if isinstance(metrics, Mapping):
                            record.metrics |= {str(name): float(value) for name, value in metrics.items()}
                finally:
                    self._save()
                loss = {} if record.loss is None else {"loss": record.loss}
                bar.set_postfix(loss | record.metrics, refresh=False)
                bar.update()
                if any(map(_says_stop, answers)):
                    break


def fit_sites(
    model: nn.Module,
    clients: Sequence[SiteClient],
    pool: SitePool,
    dataset: str,
    config: TrainConfig | None,
    options: Options,
) -> Run:
    options.chosen(len(clients) or 1)
    sites = Sites(clients, pool, options.min_nodes, options.round_timeout and max(options.round_timeout, 5))
    fitting, finished = _Fit(model, sites, dataset, config or TrainConfig(), options), False
    try:
        fitting.train()
        finished = len(fitting.run.rounds) == options.rounds
    except SyftError as error:
        error.run = fitting.run  # type: ignore[attr-defined]
        raise
    finally:
        # With a checkpoint, an unfinished run keeps its approvals for when it is resumed.
        sites.close(clients, final=finished or options.checkpoint is None)
    return fitting.run


def fit(
    model: nn.Module,
    nodes: Sequence[Any],
    dataset: str,
    config: TrainConfig | None = None,
    rounds: int = 10,
    **options: Any,
) -> Run:
    """Train `model`, in place, on the dataset of that name at every node. `Options` lists the keywords.

    If it raises, the model is as the last whole round left it, and the error's `run` has the history.
    """
    chosen = Options(rounds, **options)
    drop_after = _DROP_SECONDS if (chosen.min_nodes or len(nodes)) < len(nodes) else None
    clients = [NodeSiteClient(node, dataset, drop_after) for node in nodes]
    return fit_sites(model, clients, SitePool(at_once=None), dataset, config, chosen)
