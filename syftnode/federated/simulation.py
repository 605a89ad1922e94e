"""`sy.simulate`: the same rounds as `sy.fit`, over one dataset split among simulated sites."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import nn

from syftnode import serde
from syftnode.datasets.row_source import RowSource
from syftnode.federated.alignment import Schema
from syftnode.federated.config import TrainConfig
from syftnode.federated.fitting import fit_sites
from syftnode.federated.history import Run
from syftnode.federated.learner import TRAINING
from syftnode.federated.local_site import LocalSiteClient
from syftnode.federated.options import Options
from syftnode.federated.site_client import Description
from syftnode.federated.site_pool import SitePool
from syftnode.federated.small_sites import SmallSites
from syftnode.federated.sources import Source
from syftnode.federated.splits import split_by_label, split_dirichlet, split_iid
from syftnode.protocol.errors import TrainingError
from syftnode.training.descent import LocalResult
from syftnode.training.gaps import Gaps
from syftnode.training.made_up import labels_of
from syftnode.training.packing import ONLY, Form, Packing
from syftnode.training.privacy import Noise
from syftnode.training.rows import Rows
from syftnode.training.selection import Selection
from syftnode.training.spec import TrainingSpec, digest_tensors
from syftnode.training.trainer import Trainer


class _Share(NamedTuple):
    """It holds the indices of a site's rows, and not a copy of them."""

    data: torch.Tensor
    targets: torch.Tensor
    gaps: Gaps
    rows: torch.Tensor


class _SimulatedSite(LocalSiteClient):
    def __init__(self, name: str, datasets: Mapping[str, _Share]) -> None:
        super().__init__(name)
        self._datasets = datasets

    def rows(self, spec: TrainingSpec) -> Rows:
        data, targets, _, rows = self._datasets[spec.dataset]
        return Rows(RowSource.of(data, targets).select(rows))

    def size(self, spec: TrainingSpec) -> tuple[int, int]:
        return (rows := len(self._datasets[spec.dataset].rows)), rows

    def describe(self, dataset: str, selection: Selection | None) -> Description:
        data, targets, gaps, rows = self._datasets[dataset]
        schema = Schema(tuple(data.shape[1:]), target_shape=tuple(targets.shape[1:]))
        facts = self.keys.public, labels_of(targets[rows] if len(rows) else targets), "", gaps
        return Description(schema, len(rows), (data.dtype, targets.dtype), *facts, Packing({ONLY: Form.of(data)}))


@lru_cache(maxsize=2)
def _spec(packed: bytes) -> TrainingSpec:
    return TrainingSpec.from_value(serde.deserialize(packed))


class _TrainCall:
    """The arguments of `Trainer.train`, in an object that Dask does not search for tasks."""

    def __init__(self, given: Any) -> None:
        self._given = given

    def run(self, spec: bytes, rows: Rows, noise: Noise | None) -> LocalResult:
        return Trainer(_spec(spec), rows, noise).train(*self._given)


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

    def trainer(self, spec: TrainingSpec, noise: Noise | None) -> Any:
        if not spec.trains:
            return super().trainer(spec, noise)
        data, targets, _, rows = self._datasets[spec.dataset]
        self._held = self._cluster.spec(spec), self._cluster.put(Rows(RowSource.of(data[rows], targets[rows]))), noise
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
    sites train in this process, in turn, or on the cluster of the `distributed.Client` given as `dask`. Many small
    sites train here as one batch.
    """
    chosen, config = Options(rounds, **options), config or TrainConfig()
    if config.inputs is not None or config.target is not None:
        raise TrainingError(
            "a simulation's tensors have no named columns; give DataFrames to VirtualWorkers, and use fit"
        )
    if chosen.checks and chosen.dp:
        raise TrainingError("a simulation with dp cannot validate; score the model on your own rows in a callback")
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
    digest = digest_tensors([data, targets, *parts], str(list(map(len, parts)))) if chosen.checkpoint else ""
    sources = {TRAINING: Source(f"simulation {digest}")}
    shares = {sources[TRAINING].dataset: [_Share(data, targets, gaps, part) for part in parts]}
    for role, pair in chosen.checks.items():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TrainingError(f"a simulation's {role} rows are a pair, (data, targets)")
        x, y = map(torch.as_tensor, pair)
        sources[role] = Source(f"{role} {digest_tensors([x, y]) if chosen.checkpoint else ''}")
        held_out, own_gaps = torch.arange(len(RowSource.of(x, y))).tensor_split(len(parts)), Gaps.of(x, y)
        shares[sources[role].dataset] = [_Share(x, y, own_gaps, part) for part in held_out]
    digits = len(str(len(parts) - 1))
    clients = [
        make_client(f"site-{number:0{digits}}", {name: each[number] for name, each in shares.items()})
        for number in range(len(parts))
    ]
    at_once = 1 if dask is None else max(2, 2 * sum(dask.nthreads().values()))
    small = SmallSites(
        RowSource.of(data, targets), {each.name: part for each, part in zip(clients, parts, strict=True)}
    )
    return fit_sites([(model, config)], clients, SitePool(at_once), sources, chosen, small)[0]
