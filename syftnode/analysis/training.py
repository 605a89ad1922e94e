"""`sy.fit`, `sy.sweep` and `sy.evaluate`. They take a Table, or nodes and a dataset's name."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from torch import nn

from syftnode.analysis.mock_site import MockSiteClient
from syftnode.analysis.selecting import check_made_alike, resolved
from syftnode.analysis.sites import LocalSite
from syftnode.analysis.table import Table
from syftnode.client.base import BaseWorker
from syftnode.federated.config import TrainConfig
from syftnode.federated.fitting import fit_sites, node_clients
from syftnode.federated.history import Run, Sweep
from syftnode.federated.learner import TRAINING
from syftnode.federated.measures import Evaluation
from syftnode.federated.options import Asked, Options, check_dp
from syftnode.federated.preparation import Remembered
from syftnode.federated.scoring import Scoring, evaluate_sites
from syftnode.federated.site_client import SiteClient
from syftnode.federated.site_pool import SitePool
from syftnode.federated.sources import Source
from syftnode.federated.state import model_state
from syftnode.federated.strategies.buffered import FedBuff
from syftnode.protocol.errors import TrainingError
from syftnode.protocol.names import listed
from syftnode.training.metrics.names import Scores
from syftnode.training.privacy import DP

Data = Table | Sequence[BaseWorker]


def _is_mock(table: Table) -> bool:
    return isinstance(site := table._sites[0], LocalSite) and site.is_mock


def _check_types(model: Any, config: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, and not a {type(model).__name__}")
    if not isinstance(config, TrainConfig):
        raise TypeError(f"the config must be a sy.TrainConfig, and not a {type(config).__name__}")


class _Rows:
    """The rows that a call names first."""

    def __init__(self, data: Data, dataset: Any) -> None:
        self._given = data if isinstance(data, Table) else None
        if isinstance(data, Table):
            self._nodes, self.source = [each.node for each in data._sites], self._source(data)
        elif isinstance(dataset, str):
            self._nodes, self.source = [data] if isinstance(data, BaseWorker) else list(data), Source(dataset)
        else:
            raise TypeError("expected a sy.Table, or else nodes and a dataset's name")

    @staticmethod
    def _source(table: Table) -> Source:
        return Source(table.dataset, table._steps, table.min_cell)

    @cached_property
    def _table(self) -> Table:
        return self._given or Table(self._nodes, self.source.dataset)

    def defaults(self) -> dict[str, Any]:
        """The keywords that a table was made with."""
        if (table := self._given) is None:
            return {}
        found = {"secure": table._secure and len(self._nodes) > 1, "approval_timeout": table.approval_timeout}
        return {name: each for name, each in (found | {"reason": table._reason or None}).items() if each is not None}

    def config(self, model: nn.Module, config: TrainConfig, classes: Any, asked: Asked, trains: bool) -> TrainConfig:
        _check_types(model, config)
        if config.inputs is None and config.target is None:
            return config
        return resolved(self._table, config, classes, Remembered.of(model), asked.metrics, trains)

    def held_out(self, role: str, rows: Any, configs: Iterable[TrainConfig]) -> Source:
        if isinstance(rows, str) and not self._is_mock:
            return Source(rows, (), self.source.min_cell)
        if not isinstance(rows, Table):
            raise TrainingError(f"the {role} rows must be a sy.Table, as from split(), or another dataset's name")
        if {id(each.node) for each in rows._sites} != set(map(id, self._nodes)):
            raise TrainingError(
                f"the {role} rows are at {listed(rows.sites)}, and must be at the nodes that train; score the model at "
                "other sites afterwards, with sy.evaluate"
            )
        if (_is_mock(rows) and not self._is_mock) or (self._is_mock and rows.dataset != self.source.dataset):
            raise TrainingError(f"the training and {role} rows must both be real, or both from one mock")
        for each in configs:
            check_made_alike(rows, each)
        return self._source(rows)

    @property
    def _is_mock(self) -> bool:
        return self._given is not None and _is_mock(self._given)

    def sites(self, options: Options) -> tuple[Sequence[SiteClient], SitePool]:
        if not self._is_mock:
            return node_clients(self._nodes, self.source.dataset, options), SitePool(at_once=None)
        sites: Any = self._table._sites
        return [MockSiteClient(each, self.source.dataset) for each in sites], SitePool(at_once=1)


def _train(models: Sequence[tuple[nn.Module, TrainConfig]], rows: _Rows, options: Options) -> list[Run]:
    ready = [(model, rows.config(model, config, options.classes, options.asked, True)) for model, config in models]
    configs = [config for _, config in ready]
    checks = {role: rows.held_out(role, each, configs) for role, each in options.checks.items()}
    return fit_sites(ready, *rows.sites(options), {TRAINING: rows.source, **checks}, options)


def fit(
    model: nn.Module,
    nodes: Data,
    dataset: str | TrainConfig | None = None,
    config: TrainConfig | int | None = None,
    rounds: int = 10,
    **options: Any,
) -> Run:
    """Train `model` in place: `fit(model, table, config)`, or `fit(model, nodes, "name", config)`.

    If it raises, the model is as the last whole round left it, or else the best, and the error's `run` has the history.
    """
    rows, given = _Rows(nodes, dataset), config
    if isinstance(nodes, Table) and dataset is not None:
        given, rounds = dataset, rounds if config is None else config  # type: ignore[assignment]
    chosen: Any = TrainConfig() if given is None else given
    return _train([(model, chosen)], rows, Options(rounds, **rows.defaults() | options))[0]


def _made(make_model: Callable[..., nn.Module], config: TrainConfig) -> nn.Module:
    parameters = inspect.signature(make_model).parameters.values()
    needs_config = any(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
    return make_model(config) if needs_config else make_model()


def _trained_ids(model: nn.Module, config: TrainConfig) -> list[int]:
    _check_types(model, config)
    entries, (_, shared, own) = model.state_dict(keep_vars=True), model_state(model, config.frozen, config.local)
    return [id(entries[name]) for name in shared.joined(own).names]


def _unlike(configs: Sequence[TrainConfig], monitored: str) -> str | None:
    """Why their validations cannot be compared."""
    if any(each.target != configs[0].target for each in configs):
        return "they have different targets"
    if monitored == "loss" and any(each.loss != configs[0].loss for each in configs):
        return "they have different losses; monitor a metric, as with metrics=['auc']"
    return None


def sweep(
    make_model: Callable[..., nn.Module],
    nodes: Data,
    dataset: str | Sequence[TrainConfig] | None = None,
    configs: Sequence[TrainConfig] | None = None,
    *,
    rounds: int = 10,
    **options: Any,
) -> Sweep:
    """Train a new model for each config, on one approval: `sweep(make_model, table, configs, validate=...)`.

    `make_model` takes nothing, or else the config. The keywords are those of `fit`.
    """
    rows, given = _Rows(nodes, dataset), dataset if isinstance(nodes, Table) and configs is None else configs
    chosen = Options(rounds, **rows.defaults() | options)
    if isinstance(make_model, nn.Module) or not callable(make_model):
        raise TrainingError("a sweep needs a function that makes a new model, such as lambda: nn.Linear(5, 2)")
    if isinstance(given, str | TrainConfig | None) or not (listed_configs := list(given)):
        raise TrainingError("a sweep needs a list of one or more sy.TrainConfig")
    if chosen.checkpoint is not None or chosen.personal or isinstance(chosen.strategy, FedBuff):
        raise TrainingError("a sweep takes no checkpoint, earlier personal layers or FedBuff; use fit for those")
    models = [(_made(make_model, config), config) for config in listed_configs]
    trained = [each for model, config in models for each in _trained_ids(model, config)]
    if len(set(trained)) < len(trained):
        raise TrainingError(
            "the sweep's models share parameters or buffers that train; have make_model build or copy them anew"
        )
    runs = _train(models, rows, chosen)
    for run, (model, _) in zip(runs, models, strict=True):
        run.model = model
    return Sweep(runs, chosen.monitored, _unlike(listed_configs, chosen.monitored))


def evaluate(
    model: nn.Module,
    nodes: Data,
    dataset: str | TrainConfig | None = None,
    config: TrainConfig | None = None,
    *,
    metrics: str | Sequence[str] = (),
    scores: Scores | None = None,
    bounds: Sequence[float] | None = None,
    secure: bool | None = None,
    dp: DP | None = None,
    personal: Mapping[str, Any] | None = None,
    columns: Sequence[str] | None = None,
    classes: Sequence[str] | Sequence[int] | None = None,
    approval_timeout: float | None = None,
    reason: str | None = None,
) -> Evaluation:
    """Score a model: `evaluate(model, table)`, or `evaluate(model, nodes, "name")`.

    The config is by default the one that `fit` last trained this model with. On private data the metrics are a
    release, so each owner has to approve, unless `dp` has them noised and charged to a budget.
    """
    rows, known, asked = _Rows(nodes, dataset), Remembered.of(model), Asked.of(metrics, scores, bounds)
    given: Any = dataset if isinstance(nodes, Table) and config is None else config
    check_dp(dp)
    if given is None and known.config is True:
        raise TrainingError(
            "this model was trained with its own inputs, transform, loss or rule for gaps, which pickling it dropped; "
            "pass the config"
        )
    stated = {"secure": secure, "approval_timeout": approval_timeout, "reason": reason}
    options: dict[str, Any] = rows.defaults() | {name: each for name, each in stated.items() if each is not None}
    scoring = Scoring(asked, dp, known.personal if personal is None else personal, columns, classes, **options)
    ready = rows.config(model, given or known.config or TrainConfig(), classes, asked, False)
    return evaluate_sites(model, ready, *rows.sites(Options()), rows.source, scoring)
