"""The sites of a run: checking them against each other, opening their jobs, and asking them for steps."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from torch import nn

from syftnode.federated.alignment import Alignment, align
from syftnode.federated.config import TrainConfig
from syftnode.federated.site_client import Description, NodeSiteClient, SiteClient
from syftnode.federated.site_pool import LARGE_AT_ONCE, SitePool
from syftnode.process.allocator import return_freed_memory
from syftnode.protocol.errors import RequestDeniedError, RequestTimeoutError, SyftError, TrainingError
from syftnode.protocol.messages import JobState
from syftnode.tensors.pointer.requests import WAIT_SECONDS, status_line
from syftnode.training.features import FeatureSet
from syftnode.training.selection import Classes, Selection
from syftnode.training.spec import TrainingSpec
from syftnode.training.view import are_numbers

_REMEMBERED = "syftnode_training"
_NEEDED = ("transform", "fillna", "inputs", "target", "output", "augment")

Rows = tuple[str, Selection | None]
"""A dataset, and what a job makes of it."""


class Remembered(NamedTuple):
    """What `fit` stores on a model, for later calls.

    A copy of the model has all of it. A pickle drops the configuration, which may hold a lambda, and has in its place
    whether `evaluate` needs it.
    """

    columns: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    config: Any = None
    personal: dict[str, Any] | None = None
    features: dict[str, list[str]] | None = None
    """The names within each input that is made of features."""

    @classmethod
    def of(cls, model: nn.Module) -> "Remembered":
        return cls(*getattr(model, _REMEMBERED, ()))

    @classmethod
    def keep(cls, model: nn.Module, alignment: Alignment, config: TrainConfig, personal: dict[str, Any] | None) -> None:
        features = {name: each.names for name, each in (config.inputs or {}).items() if isinstance(each, FeatureSet)}
        setattr(model, _REMEMBERED, cls(alignment.columns, alignment.classes, config, personal, features))

    def __deepcopy__(self, memo: object) -> "Remembered":
        return self

    def __reduce__(self) -> Any:
        config = self.config
        is_needed = (
            config.loss != TrainConfig.loss or config.dropna or any(getattr(config, n) is not None for n in _NEEDED)
        )
        return tuple, (tuple(self._replace(config=is_needed)),)


class Sites:
    """The sites of one run. A site that fails before round one is left out, as long as `min_sites` remain."""

    def __init__(
        self,
        clients: Sequence[SiteClient],
        pool: SitePool,
        min_sites: int | None,
        seconds: float | None,
        wanted: Sequence[Rows],
    ) -> None:
        self.names = [client.name for client in clients]
        if not clients or len(set(self.names)) != len(clients):
            raise TrainingError(f"a run needs one or more nodes with different ids, and these are {self.names[:10]}")
        self.clients = list(clients)
        self.pool = pool
        self.absent: dict[str, str] = {}
        self._min_sites = len(clients) if min_sites is None else min_sites
        self._seconds = seconds
        self._wanted = list(wanted)
        self._described = dict(self.each(lambda client: [client.describe(*each) for each in wanted], seconds))

    def described(self, dataset: str, selection: Selection | None) -> dict[str, Description]:
        """For rows that were `wanted`."""
        place = self._wanted.index((dataset, selection))
        return {site: each[place] for site, each in self._described.items()}

    def each(
        self, task: Callable[[SiteClient], Any], seconds: float | None, clients: Sequence[SiteClient] | None = None
    ) -> Iterator[tuple[str, Any]]:
        """Run `task` at each site, and yield the names and results in the sites' order."""
        outcomes = dict(self.pool.ask(self.clients if clients is None else clients, task, seconds))
        for client in [client for client in self.clients if client in outcomes]:
            if isinstance(error := outcomes[client], SyftError):
                self.clients.remove(client)
                self.absent[client.name] = str(error)
                if len(self.clients) < self._min_sites:
                    raise type(error)(f"site {client.name!r} cannot take part: {error}") from None
            else:
                yield client.name, outcomes[client]

    def step(
        self, step: str, given: Mapping[str, Any], seconds: float | None, large: bool = False
    ) -> Iterator[tuple[str, Any]]:
        """Ask the sites in `given` for a step of the job. Yields each name with its answer or SyftError, as they come.

        With `large`, only a few answers are on their way at once. Drop each before taking the next.
        """
        clients = {client.name: client for client in self.clients}
        asked = [clients[name] for name in given]
        answers = self.pool.ask(asked, lambda client: client.step(step, given[client.name]), seconds, large)
        for client, answer in answers:
            yield client.name, answer
            del answer
            if large and self.pool.has_threads and len(asked) > LARGE_AT_ONCE:
                return_freed_memory()

    def align(
        self, model: nn.Module, dataset: str, selection: Selection | None, columns: Any, classes: Any
    ) -> Alignment:
        known_columns, known_classes, *_ = Remembered.of(model)
        schemas = {name: description.schema for name, description in self.described(dataset, selection).items()}
        named = next(iter(schemas.values()))
        if selection and selection.inputs:  # Those are in the model's order, unless it knows them in another.
            known_columns = known_columns if sorted(known_columns) == sorted(named.columns) else ()
        columns = columns or (named.columns and known_columns)
        if selection and isinstance(selection.target, Classes):
            classes = selection.target.names
        if classes is None or not len(classes):
            classes = known_classes if named.classes or are_numbers(known_classes) else ()
        return align(schemas, columns=columns or None, classes=[str(each) for each in classes] or None)

    def open(self, template: TrainingSpec, reason: str, kept: Mapping[str, str]) -> dict[str, JobState]:
        """File the job at each site, but for those whose id is `kept` from before."""

        def file(client: SiteClient) -> JobState:
            return client.open(kept.get(client.name) or replace(template, site=client.name), reason)

        return dict(self.each(file, self._seconds and max(self._seconds, 120)))  # A node checks the job first.

    def await_approval(self, states: dict[str, JobState], timeout: float | None) -> None:
        start = time.monotonic()

        def refreshed(client: SiteClient) -> JobState:
            assert isinstance(client, NodeSiteClient)  # No other site has an owner.
            left = WAIT_SECONDS if timeout is None else start + timeout - time.monotonic()
            state = client.await_decision(min(max(left, 0), WAIT_SECONDS))
            if state.status == "pending" and timeout is not None and time.monotonic() - start >= timeout:
                why = f" ({state.note})" if state.note else ""
                raise RequestTimeoutError(f"its owner did not approve job {state.id} within {timeout:g} seconds{why}")
            if state.status not in ("pending", "active"):
                said = f": {state.note!r}" if state.note else ""
                raise RequestDeniedError(f"job {state.id} is {state.status}{said}; talk to the node's owner")
            return state

        with status_line() as show:
            while waiting := [client for client in self.clients if states[client.name].status != "active"]:
                jobs = ", ".join(f"{states[client.name].id} on {client.name!r}" for client in waiting)
                why = "".join(dict.fromkeys(f", since {note}" for each in waiting if (note := states[each.name].note)))
                show(f"Waiting for the owners to approve {jobs}{why} ({time.monotonic() - start:.0f} s)")
                states.update(self.each(refreshed, self._seconds, waiting))

    def close(self, clients: Sequence[SiteClient], final: bool) -> None:
        """A site that has gone needs no closing, so failures here are dropped."""
        for _ in self.pool.ask(clients, lambda client: client.close(final), 10):
            pass
