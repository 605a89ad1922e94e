"""`sy.simulate`: the same rounds as `sy.fit`, over one dataset split among simulated sites."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import nn

from syftnode import serde
from syftnode.datasets.row_source import RowSource
from syftnode.federated.config import TrainConfig
from syftnode.federated.fitting import Options, fit_sites
from syftnode.federated.history import Run
from syftnode.federated.site_client import Description
from syftnode.federated.site_pool import SitePool
from syftnode.federated.splits import split_by_label, split_dirichlet, split_iid
from syftnode.privacy.secure_sum import Keys
from syftnode.process.failures import explain
from syftnode.protocol.errors import SyftError, TrainingError
from syftnode.protocol.messages import JobState
from syftnode.training.descent import LocalResult
from syftnode.training.gaps import Gaps
from syftnode.training.made_up import labels_of
from syftnode.training.site import Rows, Site, Trainer
from syftnode.training.spec import TrainingSpec, digest_tensors


class _SimulatedSite:
    """A `SiteClient` with the site inside it. It holds the indices of its rows, and not a copy of them."""

    def __init__(self, name: str, data: torch.Tensor, targets: torch.Tensor, gaps: Gaps, rows: torch.Tensor) -> None:
        self.name = name
        self._data, self._targets, self._gaps, self._rows = data, targets, gaps, rows
        self._keys = Keys.from_secret(name.encode())  # A simulated site has nothing to hide from its own process.
        self._site: Site | None = None
        self._request: Any = None

    def rows(self) -> Rows:
        return Rows(RowSource.of(self._data, self._targets).select(self._rows))

    def describe(self) -> Description:
        targets = self._targets[self._rows]
        found = Description.of(self._data, targets, ((), ()), self._keys.public, labels_of(targets), "", self._gaps)
        return found._replace(rows=len(self._rows))

    def trainer(self, spec: TrainingSpec) -> Any:
        return Trainer(spec, self.rows())

    def open(self, spec: TrainingSpec | str, reason: str) -> JobState:
        assert isinstance(spec, TrainingSpec)  # Only jobs on private data are reopened by their ids.
        self._site = Site(spec, self._keys, self.trainer(spec))
        return spec.public_state(len(self._rows))

    def step(self, step: str, given: Any) -> Any:
        assert self._site is not None
        try:
            # Without secure aggregation it trains only when it is collected, so updates do not pile up.
            if step == "round" and "threshold" not in given:
                self._request = given
                return None
            if step == "collect":
                request, self._request = self._request, None
                self._site.answer("round", request)
            return self._site.answer(step, given)
        except SyftError:
            raise
        except Exception as cause:
            raise explain(cause, "training", self.name) from cause

    def cancel(self) -> None:
        pass

    def close(self, final: bool) -> None:
        self._site = None


@lru_cache(maxsize=2)
def _spec(packed: bytes) -> TrainingSpec:
    return TrainingSpec.from_value(serde.deserialize(packed))


class _TrainCall:
    """The arguments of `Trainer.train`, in an object that Dask does not search for tasks."""

    def __init__(self, given: Any) -> None:
        self._given = given

    def run(self, spec: bytes, rows: Rows) -> LocalResult:
        return Trainer(_spec(spec), rows).train(*self._given)


class _Cluster:
    def __init__(self, client: Any) -> None:
        self.client = client
        self._specs: dict[str, Any] = {}

    def put(self, value: Any) -> Any:
        return self.client.scatter([value], hash=False)[0]

    def spec(self, spec: TrainingSpec) -> Any:
        """The sites' specs differ only in their names, so one copy serves all."""
        if spec.run not in self._specs:
            self._specs[spec.run] = self.put(serde.serialize(spec.to_value()))
        return self._specs[spec.run]


class _DaskSite(_SimulatedSite):
    """Its rows live on the cluster, and its training runs there."""

    def __init__(self, cluster: _Cluster, *site: Any) -> None:
        super().__init__(*site)
        self._cluster = cluster

    def trainer(self, spec: TrainingSpec) -> Any:
        own = self._data[self._rows], self._targets[self._rows]
        self._held = self._cluster.spec(spec), self._cluster.put(Rows(RowSource.of(*own)))
        return self

    def train(self, *given: Any) -> LocalResult:
        call = self._cluster.put(_TrainCall(given))
        return self._cluster.client.submit(_TrainCall.run, call, *self._held, pure=False).result()


def simulate(
    model: nn.Module,
    data: Any,
    targets: Any,
    config: TrainConfig | None = None,
    rounds: int = 10,
    *,
    sites: int = 10,
    split: str | Sequence[torch.Tensor] = "iid",
    alpha: float = 0.5,
    labels_per_site: int = 2,
    dask: Any = None,
    **options: Any,
) -> Run:
    """Train `model`, in place, as `sy.fit` would if the rows were spread over `sites` sites.

    `split` is "iid", "dirichlet" (with `alpha`), "label" (with `labels_per_site`), or each site's row numbers. The
    sites train in this process, in turn, or on the cluster of the `distributed.Client` given as `dask`.
    """
    chosen = Options(rounds, **options)
    data, targets = torch.as_tensor(data), torch.as_tensor(targets)
    rows, gaps = len(RowSource.of(data, targets)), Gaps.of(data, targets)
    if isinstance(split, str) and chosen.checkpoint and chosen.seed is None:
        raise TrainingError("a simulation with a checkpoint needs a seed, so that a resumed run has the same sites")
    splits: dict[str, Callable[[], list[torch.Tensor]]] = {
        "iid": lambda: split_iid(rows, sites, seed=chosen.seed),
        "dirichlet": lambda: split_dirichlet(targets, sites, alpha, seed=chosen.seed),
        "label": lambda: split_by_label(targets, sites, labels_per_site, seed=chosen.seed),
    }
    if isinstance(split, str) and split not in splits:
        raise TrainingError(f"split is one of {', '.join(splits)}, or a list of each site's row numbers")
    parts = splits[split]() if isinstance(split, str) else [torch.arange(rows)[torch.as_tensor(part)] for part in split]
    make_client: Any = _SimulatedSite if dask is None else partial(_DaskSite, _Cluster(dask))
    digits = len(str(len(parts) - 1))
    clients = [make_client(f"site-{number:0{digits}}", data, targets, gaps, part) for number, part in enumerate(parts)]
    at_once = 1 if dask is None else max(2, 2 * sum(dask.nthreads().values()))
    digest = digest_tensors([data, targets, *parts], str(list(map(len, parts)))) if chosen.checkpoint else ""
    return fit_sites(model, clients, SitePool(at_once), f"simulation {digest}", config, chosen)
