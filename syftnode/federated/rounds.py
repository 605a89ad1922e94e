"""One round at a time, from the state to the next state. Real, simulated and Dask sites all go through here."""

import queue
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple

from msgspec.structs import replace

from syftnode.crypto.secure_sum import safe_threshold
from syftnode.federated.aggregation import Aggregation
from syftnode.federated.checkpoint import Kept, Progress
from syftnode.federated.history import Round
from syftnode.federated.preparation import Sites
from syftnode.federated.secure_sum import TooFewSites, secure_sum
from syftnode.federated.site_client import SiteClient
from syftnode.federated.small_sites import Counted, SmallSites
from syftnode.federated.strategies.base import Strategy
from syftnode.federated.strategies.buffered import FedBuff
from syftnode.federated.validation import validate_update
from syftnode.protocol.checks import is_number, read_message
from syftnode.protocol.errors import SyftError, TrainingError, UpdateError
from syftnode.training.messages import RoundAnswer, RoundRequest
from syftnode.training.secure import sum_terms
from syftnode.training.site import derive_seed
from syftnode.training.spec import TrainingSpec
from syftnode.training.updates import StateDict

_Outcome = tuple[StateDict, dict[str, Any], str]
"""The fields of `Kept`, with what the sites of this round sealed, or None."""


class _Started(NamedTuple):
    """When a site began its local training, under FedBuff."""

    round_index: int
    buffers: StateDict
    time: float


@dataclass
class Rounds:
    sites: Sites
    job: TrainingSpec
    model: int
    """Which of the job's."""
    rows: Mapping[str, int]
    """The most that each site can have."""
    strategy: Strategy
    progress: Progress
    sample: int | None
    min_nodes: int | None
    timeout: float | None
    small: SmallSites | None = None

    @cached_property
    def spec(self) -> TrainingSpec:
        return self.job.variant(self.model)

    def _begin(self, index: int) -> tuple[Round, Aggregation]:
        aggregation = Aggregation(self.strategy, self.progress.last.state, self.spec.layout, len(self.sites.clients))
        return Round(index + 1, dropped=dict(self.sites.absent)), aggregation

    def _request(self, aggregation: Aggregation, index: int, turn: int) -> RoundRequest:
        seed = derive_seed(self.progress.seed, "training", turn)
        state = dict(sorted(self.progress.last.state.items()))
        return RoundRequest(state, aggregation.terms, index, seed, model=self.model)

    def _for_site(self, request: RoundRequest, site: str) -> dict[str, Any]:
        last, best = self.progress.last, self.progress.best
        spared = best.sealed.get(site) if best and self.spec.local else None
        return replace(request, sealed=last.sealed.get(site), spared=spared).to_value()

    def _ask(self, step: str, given: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        return self.sites.step(step, given, self.timeout, large=step in ("collect", "mask"))

    def _require(self, record: Round, left: int, needed: int) -> None:
        if left >= needed:
            return
        spec, fewest = self.spec, max(1, self.strategy.min_sites)
        if spec.threshold is not None:
            chosen = min(self.sample or len(spec.participants), len(spec.participants))
            fewest = chosen if spec.keeps else safe_threshold(chosen)
        reasons = "".join(f"\n  Site {site!r} failed: {reason}" for site, reason in sorted(record.dropped.items()))
        them = "it" if len(record.dropped) == 1 else "them"
        way_out = f", or pass min_nodes={left} to train without {them}" if left >= fewest else ""
        advice = f"Fix that{way_out}." if reasons else "Use more sites in a round."
        raise TrainingError(
            f"round {record.number} needs {needed} site{'s' * (needed != 1)}, and has only {left}.{reasons}\n"
            f"{advice} The model keeps the weights that it had before this round."
        ) from None

    def run(self, index: int) -> Round:
        """Advances `progress`, unless it raises."""
        sites = sorted(client.name for client in self.sites.clients)
        if self.sample is not None and self.sample < len(sites):
            sites = random.Random(derive_seed(self.progress.seed, index)).sample(sites, self.sample)
        record, aggregation = self._begin(index)
        needed = max(self.min_nodes or len(sites), self.strategy.min_sites)
        run = self._run_plain if self.spec.threshold is None else self._run_secure
        state, sealed, name = run(record, sites, self._request(aggregation, index, index), aggregation, needed)
        sealed = {site: data for site, data in sealed.items() if data is not None}
        self.progress.last = Kept(state, self.progress.last.sealed | sealed, name)
        return record

    def _run_plain(
        self, record: Round, sites: Sequence[str], request: RoundRequest, aggregation: Aggregation, needed: int
    ) -> _Outcome:
        counted = self.small.train(self.spec, request, sites, aggregation.add_alike) if self.small else []
        given = {site: self._for_site(request, site) for site in sites if site not in aggregation.sites}
        answers = dict(self._ask("round", given))
        record.dropped |= {site: str(error) for site, error in answers.items() if isinstance(error, SyftError)}
        trained = [site for site in answers if site not in record.dropped]
        self._require(record, len(counted) + len(trained), needed)
        sealed = {}
        for site, answer in self._ask("collect", dict.fromkeys(trained)):
            if isinstance(answer, SyftError):
                record.dropped[site] = str(answer)
                continue
            try:
                answer = _read_answer(answer)
                aggregation.add(site, answer.update, max_count=self.rows[site])
                counted.append((site, answer.count, answer.loss))
                sealed[site] = answer.sealed
            except UpdateError as error:
                record.dropped[site] = f"its update was refused: {error}"
            del answer  # before the next one arrives
        self._require(record, len(counted), needed)
        _tally(record, sorted(counted))
        return aggregation.finish(), sealed, ""

    def _run_secure(
        self, record: Round, sites: Sequence[str], request: RoundRequest, aggregation: Aggregation, needed: int
    ) -> _Outcome:
        spec, threshold = self.spec, max(self.spec.threshold or 0, safe_threshold(len(sites)))
        self._require(record, len(sites), max(needed, threshold))
        request = replace(request, sites=sorted(sites), threshold=threshold, previous=self.progress.last.previous)
        terms = sum_terms(self.job, request, aggregation.template)
        given = {site: self._for_site(request, site) for site in terms.sites}
        try:
            total, weight, survivors, dropped, sealed = secure_sum(
                terms, spec.participants, self._ask, "round", given, needed
            )
        except TooFewSites as error:
            record.dropped |= error.dropped
            self._require(record, error.left, error.needed)
            raise
        record.participants, record.rows = list(survivors), round(total[-2])
        record.dropped |= dropped
        record.loss = None if spec.dp else float(total[-1]) / max(record.rows, 1)
        state = aggregation.finish_secure(total[:-1], weight, len(survivors))
        return state, sealed, terms.job if spec.keeps else ""

    def run_buffered(self, first: int) -> Iterator[Round]:
        """FedBuff: each site starts again from the newest model as soon as it is free. It ends when it is closed."""
        strategy, pool, progress, layout = self.strategy, self.sites.pool, self.progress, self.spec.layout
        assert isinstance(strategy, FedBuff)
        done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        working: dict[SiteClient, _Started] = {}
        idle, alive = sorted(self.sites.clients, key=lambda client: client.name), set(self.sites.clients)
        needed, turn = self.min_nodes or len(alive), first * strategy.buffer_size
        try:
            for index in count(first):
                record, aggregation = self._begin(index)
                counted: Counted = []
                while len(counted) < strategy.buffer_size:
                    while idle and len(working) < (self.sample or len(alive)):
                        client, turn = idle.pop(0), turn + 1
                        request = self._for_site(self._request(aggregation, index, turn), client.name)
                        buffers = {name: progress.last.state[name] for name in layout.buffers}
                        working[client] = _Started(index, buffers, time.monotonic())
                        pool.start(client, partial(_train_and_collect, request), done)
                    client, answer = self._next_done(done, working)
                    site, (since, buffers, _) = client.name, working.pop(client)
                    try:
                        if isinstance(answer, Exception):
                            raise answer
                        pool.forget(client)
                        answer = _read_answer(answer)
                        validate_update(answer.update, aggregation.template, max_count=self.rows[site])
                    except SyftError as error:
                        record.dropped[site] = self.sites.absent[site] = str(error)
                        alive.discard(client)
                        self._require(record, len(alive), max(needed, 1))
                        continue
                    idle.append(client)
                    try:
                        update = strategy.discount(answer.update, index - since, buffers, progress.last.state, layout)
                    except UpdateError as error:
                        record.dropped[site] = f"its update was refused: {error}"
                        continue
                    aggregation.add(f"{len(counted)} {site}", update)
                    counted.append((site, answer.count, answer.loss))
                _tally(record, counted)
                progress.last = progress.last._replace(state=aggregation.finish())
                yield record
        finally:
            pool.cancel(working)

    def _next_done(self, done: "queue.SimpleQueue[Any]", working: dict[SiteClient, _Started]) -> tuple[SiteClient, Any]:
        while True:
            try:
                client, answer = done.get(timeout=0.05)
                if client in working:
                    return client, answer
            except queue.Empty:
                for client, started in working.items():
                    if self.timeout is not None and time.monotonic() - started.time > self.timeout:
                        self.sites.pool.cancel([client])
                        return client, TrainingError(f"it did not answer within {self.timeout:g} seconds")


def _read_answer(answer: Any) -> RoundAnswer:
    return read_message(answer, RoundAnswer, "it is not an update", UpdateError)


def _train_and_collect(request: dict[str, Any], client: SiteClient) -> Any:
    client.step("round", request)
    return client.step("collect", None)


def _tally(record: Round, counted: Sequence[tuple[str, int, Any]]) -> None:
    """Fills in the record from each update's site, rows and loss."""
    record.participants = sorted({site for site, _, _ in counted})
    record.rows = sum(rows for _, rows, _ in counted)
    if all(is_number(loss) for _, _, loss in counted):
        record.loss = sum(rows * loss for _, rows, loss in counted) / record.rows
