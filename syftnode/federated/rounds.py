"""One round at a time, from the state to the next state. Real, simulated and Dask sites all go through here."""

import queue
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from syftnode.crypto.secure_sum import SecureSumError, SumCoordinator, safe_threshold
from syftnode.federated.aggregation import Aggregation
from syftnode.federated.checkpoint import Progress
from syftnode.federated.history import Round
from syftnode.federated.preparation import Sites
from syftnode.federated.site_client import SiteClient
from syftnode.federated.site_pool import BULKY_AT_ONCE
from syftnode.federated.strategies import FedBuff, Strategy
from syftnode.federated.validation import validate_update
from syftnode.process.allocator import return_freed_memory
from syftnode.protocol.checks import is_number
from syftnode.protocol.errors import SyftError, TrainingError, UpdateError
from syftnode.training.secure import vector_length
from syftnode.training.site import derive_seed, sum_terms, verifier
from syftnode.training.spec import TrainingSpec
from syftnode.training.updates import StateDict, Update


@dataclass
class Rounds:
    sites: Sites
    job: TrainingSpec
    strategy: Strategy
    progress: Progress
    sample: int | None
    min_nodes: int | None
    timeout: float | None

    def _aggregation(self) -> Aggregation:
        return Aggregation(self.strategy, self.progress.state, self.job.layout, len(self.sites.links))

    def _order(self, link: SiteClient, aggregation: Aggregation, index: int, turn: int, **more: Any) -> dict[str, Any]:
        state = dict(sorted(self.progress.state.items()))
        seed, sealed = derive_seed(self.progress.seed, "training", turn), self.progress.sealed.get(link.name)
        return {
            "state": state,
            "terms": vars(aggregation.terms),
            "index": index,
            "seed": seed,
            "sealed": sealed,
            **more,
        }

    def _update(self, link: SiteClient, answer: Any) -> tuple[Update, int]:
        """A site's update, and the most rows that it may claim."""
        if not isinstance(answer, dict) or not {"count", "changes", "extras"} <= answer.keys():
            raise UpdateError("it is not an update")
        return Update(answer["count"], answer["changes"], answer["extras"]), self.sites.descriptions[link.name].rows

    def _answers(
        self,
        record: Round,
        links: Sequence[SiteClient],
        step: str,
        given: Callable[[SiteClient], Any],
        bulky: bool = False,
    ) -> Iterator[tuple[SiteClient, Any]]:
        """The answers of the sites that give one. The others are noted as dropped."""
        for link, answer in self.sites.crew.ask(links, lambda link: link.step(step, given(link)), self.timeout, bulky):
            if isinstance(answer, SyftError):
                record.dropped[link.name] = str(answer)
            else:
                yield link, answer
            del answer
            if bulky and len(links) > BULKY_AT_ONCE:
                return_freed_memory()

    @staticmethod
    def _require(record: Round, counted: int, needed: int) -> None:
        if counted < needed:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in sorted(record.dropped.items()))
            raise TrainingError(
                f"round {record.number} needs {needed} sites, and {counted} counted. The model is as the round before "
                f"left it; mend the sites, or let a round go on without some by min_nodes.{reasons}"
            )

    def play(self, index: int) -> Round:
        """Advances `progress`, unless it raises."""
        links = sorted(self.sites.links, key=lambda link: link.name)
        if self.sample is not None and self.sample < len(links):
            links = random.Random(derive_seed(self.progress.seed, index)).sample(links, self.sample)
        record, aggregation = Round(index + 1, dropped=dict(self.sites.absent)), self._aggregation()
        needed = max(self.min_nodes or len(links), self.strategy.min_sites)
        play = self._plain if self.job.threshold is None else self._secure
        self.progress.state, sealed = play(record, links, aggregation, needed)
        self.progress.sealed.update(
            {name: sealed[name] for name in record.participants if isinstance(sealed[name], bytes)}
        )
        return record

    def _plain(
        self, record: Round, links: Sequence[SiteClient], aggregation: Aggregation, needed: int
    ) -> tuple[StateDict, dict[str, Any]]:
        index = record.number - 1
        trained = dict(self._answers(record, links, "round", lambda link: self._order(link, aggregation, index, index)))
        self._require(record, len(trained), needed)
        counted: dict[str, tuple[int, Any]] = {}
        sealed = {}
        for link, answer in self._answers(record, list(trained), "collect", lambda _: None, bulky=True):
            try:
                update, rows = self._update(link, answer)
                aggregation.add(link.name, update, max_count=rows)
                counted[link.name], sealed[link.name] = (update.count, answer.get("loss")), answer.get("sealed")
            except UpdateError as error:
                record.dropped[link.name] = f"its update was refused: {error}"
            answer = update = None  # type: ignore[assignment]
        self._require(record, len(counted), needed)
        _tally(record, sorted(counted.items()))
        return aggregation.finish(), sealed

    def _secure(
        self, record: Round, links: Sequence[SiteClient], aggregation: Aggregation, needed: int
    ) -> tuple[StateDict, dict[str, Any]]:
        index, by_name = record.number - 1, {link.name: link for link in links}
        names, threshold = sorted(by_name), max(self.job.threshold or 0, safe_threshold(len(links)))
        needed = max(needed, threshold)
        self._require(record, len(links), needed)
        size = vector_length(aggregation.template)
        agreed = {"sites": names, "threshold": threshold, "previous": self.progress.previous}
        terms = sum_terms(self.job, self._order(links[0], aggregation, index, index, **agreed), size)
        summing = SumCoordinator(terms, verifier(self.job.participants))

        def stage(step: str, at: Any, given: Callable[[SiteClient], Any], least: int) -> dict[str, Any]:
            answers = self._answers(record, [by_name[name] for name in at], step, given)
            named = {link.name: answer for link, answer in answers}
            self._require(record, len(named), least)
            return named

        sealed = {}
        try:
            adverts = stage("round", names, lambda link: self._order(link, aggregation, index, index, **agreed), needed)
            roster = summing.collect_keys(adverts)
            mail = summing.route_shares(stage("share", [row[0] for row in roster], lambda _: roster, needed))
            masking = [by_name[name] for name in mail]
            for link, answer in self._answers(record, masking, "mask", lambda link: mail[link.name], bulky=True):
                try:
                    summing.add(link.name, answer["words"].numpy().view(np.uint64))
                    sealed[link.name] = answer["sealed"]
                except (SecureSumError, TypeError, LookupError, AttributeError, ValueError) as error:
                    record.dropped[link.name] = f"its masked update was refused: {error}"
                answer = None
            record.dropped.update(summing.refused)
            self._require(record, len(sealed), needed)
            survivors = summing.close_inputs()
            # From here on a site's update is in the sum, whether or not the site stays.
            confirmed = summing.collect_confirmations(stage("confirm", survivors, lambda _: survivors, threshold))
            total, weight = summing.finish(
                stage("reveal", [row[0] for row in confirmed], lambda _: confirmed, threshold)
            )
        except SecureSumError as error:
            raise TrainingError(f"secure aggregation failed in round {record.number}: {error}") from None
        record.participants, record.rows = sorted(survivors), round(total[-2])
        record.dropped = {name: reason for name, reason in record.dropped.items() if name not in survivors}
        record.loss = None if self.job.dp else float(total[-1]) / max(record.rows, 1)
        state = aggregation.finish_secure(total[:-1], weight, len(survivors))
        self.progress.previous = terms.job if self.job.control else ""
        return state, sealed

    def play_buffered(self, first: int) -> Iterator[Round]:
        """FedBuff: each site starts again from the newest model as soon as it is free. It ends when it is closed."""
        strategy, crew, progress = self.strategy, self.sites.crew, self.progress
        assert isinstance(strategy, FedBuff)
        done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        began: dict[SiteClient, tuple[int, StateDict, float]] = {}
        idle, alive = sorted(self.sites.links, key=lambda link: link.name), set(self.sites.links)
        needed, turn = self.min_nodes or len(alive), first * strategy.buffer_size
        try:
            for index in range(first, 2**62):
                record, aggregation = Round(index + 1, dropped=dict(self.sites.absent)), self._aggregation()
                counted: list[tuple[str, tuple[int, Any]]] = []
                while len(counted) < strategy.buffer_size:
                    while idle and len(began) < (self.sample or len(alive)):
                        link, turn = idle.pop(0), turn + 1
                        order = self._order(link, aggregation, index, turn)
                        began[link] = (
                            index,
                            {name: progress.state[name] for name in self.job.layout.buffers},
                            time.monotonic(),
                        )
                        crew.start(link, partial(_whole_round, order), done)
                    link, outcome = self._next_done(done, began)
                    since, buffers, _ = began.pop(link)
                    try:
                        if isinstance(outcome, Exception):
                            raise outcome
                        crew.forget(link)
                        update, rows = self._update(link, outcome)
                        validate_update(update, aggregation.template, max_count=rows)
                    except SyftError as error:
                        record.dropped[link.name] = self.sites.absent[link.name] = str(error)
                        alive.discard(link)
                        self._require(record, len(alive), max(needed, 1))
                        continue
                    idle.append(link)
                    try:
                        update = strategy.discount(update, index - since, buffers, progress.state, self.job.layout)
                    except UpdateError as error:
                        record.dropped[link.name] = f"its update was refused: {error}"
                        continue
                    aggregation.add(f"{len(counted)} {link.name}", update)
                    counted.append((link.name, (update.count, outcome.get("loss"))))
                _tally(record, counted)
                progress.state = aggregation.finish()
                yield record
        finally:
            crew.cancel(began)

    def _next_done(self, done: "queue.SimpleQueue[Any]", began: dict[SiteClient, Any]) -> tuple[SiteClient, Any]:
        while True:
            try:
                link, outcome = done.get(timeout=0.05)
                if link in began:
                    return link, outcome
            except queue.Empty:
                for link, (*_, since) in began.items():
                    if self.timeout is not None and time.monotonic() - since > self.timeout:
                        self.sites.crew.cancel([link])
                        return link, TrainingError(f"it did not answer within {self.timeout:g} seconds")


def _whole_round(order: dict[str, Any], link: SiteClient) -> Any:
    link.step("round", order)
    return link.step("collect", None)


def _tally(record: Round, counted: Sequence[tuple[str, tuple[int, Any]]]) -> None:
    """From each participant's rows and loss."""
    record.participants = sorted({name for name, _ in counted})
    record.rows = sum(rows for _, (rows, _) in counted)
    if all(is_number(loss) for _, (_, loss) in counted):
        record.loss = sum(rows * loss for _, (rows, loss) in counted) / record.rows
