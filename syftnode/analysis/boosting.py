"""`sy.boost` and `sy.load_boosted`. They make a job's spec of the user's tables and names."""

import numbers
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from syftnode.analysis import coordinator
from syftnode.analysis.features import Features, listed_levels
from syftnode.analysis.mock import mock_of
from syftnode.analysis.models import as_table
from syftnode.analysis.sites import LocalSite, Site
from syftnode.analysis.table import Names, Table, as_names
from syftnode.boosting import specs as b
from syftnode.datasets.expressions import Expr
from syftnode.protocol.errors import AnalysisError
from syftnode.protocol.names import fold, listed
from syftnode.stats import specs as s

if TYPE_CHECKING:
    from syftnode.analysis.boosted import Boosted

_OBJECTIVES: dict[str, b.Objective] = {
    b.BINARY: b.BINARY,
    b.MULTICLASS: b.MULTICLASS,
    "multi:softmax": b.MULTICLASS,
    b.SQUARED: b.SQUARED,
}


def _settings(**given: Any) -> b.Settings:
    checked = {}
    for field in msgspec.structs.fields(b.Settings):
        value = given[field.name]
        if isinstance(value, numbers.Real) and not isinstance(value, bool):  # numpy's too
            value = int(value) if isinstance(value, numbers.Integral) else float(value)
        try:
            checked[field.name] = msgspec.convert(value, field.type)
        except msgspec.ValidationError as error:
            raise AnalysisError(f"{field.name} cannot be {value!r}: {str(error).lower().replace('`', '')}") from None
    return b.Settings(**checked)


def _is_mock(site: Site) -> bool:
    return isinstance(site, LocalSite) and site.is_mock


def _at_all_sites(train: Table, tables: Mapping[str, Table]) -> Table:
    """The training table, at the sites of every cohort. If it is a mock, so are the others."""
    sites, is_mock = {each.name: each for each in train._sites}, _is_mock(train._sites[0])
    for role, table in tables.items():
        if table.dataset != train.dataset:
            raise AnalysisError(f"{role} must be rows of the dataset {train.dataset!r}, as from split() or where()")
        if _is_mock(table._sites[0]) and not is_mock:
            raise AnalysisError(f"{role} is a mock, and the training rows are real; make both a mock, or neither")
        for site in table._sites:
            if site.name not in sites:
                sites[site.name] = mock_of(site, train.dataset) if is_mock else site
            elif not is_mock and site.node is not sites[site.name].node:
                raise AnalysisError(f"{role} has another node called {site.name!r}; make the tables of the same nodes")
    whole = train._with()
    whole._set_sites(list(sites.values()))
    return whole


def _default_features(table: Table, target: Expr) -> list[str]:
    """The columns of numbers and labels, but none that the target is made of."""
    told = set(map(fold, target.columns))
    named = {name: table._parse(name) for name in table._default_columns("number", "category")}
    return [
        name
        for name, expr in named.items()
        if told.isdisjoint(map(fold, expr.columns)) and (table._type(expr) != "category" or listed_levels(table, expr))
    ]


def _feature(table: Table, name: str, target: Expr) -> b.Values:
    if (expr := table._parse(name)) == target:
        raise AnalysisError(f"{name!r} is the target, and so cannot be a feature; leave it out")
    if table._type(expr) != "category":
        return b.Values(expr)
    if not 0 < len(listed_levels(table, expr)) <= s.MAX_LEVELS:
        raise AnalysisError(
            f"{name!r} needs from 1 to {s.MAX_LEVELS} levels that enough people have; group its labels with recode()"
        )
    return b.Values(expr, table._schemas.levels(expr))


def _implied(table: Table, target: Expr, metrics: list[str], num_class: int | None) -> b.Objective | None:
    """None if only the values can tell."""
    from syftnode.training.metrics.names import ERRORS

    if num_class is not None:
        return b.MULTICLASS
    if metrics and metrics[0] in ERRORS and table._type(target) != "category":
        return b.SQUARED
    if (classes := listed_levels(table, target)) or table._type(target) == "category":
        return b.MULTICLASS if len(classes) > 2 else b.BINARY
    return b.BINARY if metrics else None


def _target(table: Table, expr: Expr, objective: b.Objective | None, num_class: int | None) -> b.Values:
    is_count = isinstance(num_class, numbers.Integral) and 2 <= num_class <= b.MAX_CLASSES
    if num_class is not None and not (objective == b.MULTICLASS and is_count):
        raise AnalysisError(f"num_class is a whole number from 2 to {b.MAX_CLASSES}, for the objective {b.MULTICLASS}")
    if objective in (None, b.SQUARED):
        return b.Values(expr)
    classes = listed_levels(table, expr)
    if table._type(expr) == "category":
        if num_class not in (None, len(classes)):
            raise AnalysisError(f"{expr} has {len(classes)} listed levels; leave out num_class")
        return b.Values(expr, classes)
    if objective == b.MULTICLASS and not (classes or num_class):
        raise AnalysisError(f"{expr} is a number; say that its classes are 0, 1, 2 and so on with num_class=")
    counted = tuple(map(float, range(num_class or 2)))
    return b.Values(expr, counted if num_class or len(classes) < 2 else classes)


def _check_alike(table: Table, others: Mapping[str, Table], exprs: Mapping[str, Expr]) -> None:
    """The training table's derived columns apply to every cohort, so no other table may have its own."""
    for expr in exprs.values():
        table._schemas.check_labels(expr, table._accepted)
    for role, other in others.items():
        for name, expr in exprs.items():
            if fold(name) in other._assigned and other._named(name) != expr:
                raise AnalysisError(
                    f"{name!r} is not made in {role} as in the training table; assign it before split()"
                )


def boost(
    train: Table,
    target: str,
    features: Names | None = None,
    *,
    validate: Table | None = None,
    test: Table | None = None,
    objective: str | None = None,
    num_class: int | None = None,
    metrics: Names = (),
    n_estimators: int = 100,
    max_depth: int = 6,
    learning_rate: float = 0.3,
    reg_lambda: float = 1.0,
    gamma: float = 0.0,
    min_child_weight: float = 1.0,
    max_bin: int = 256,
    early_stopping_rounds: int | None = None,
) -> "Boosted":
    """Gradient-boosted trees over all sites, with XGBoost's settings, on one approval from each owner.

    `features` are all the other numbers and categories, unless they are named. `metrics` are of the `validate` rows
    after each round, and of the `test` rows at the end. Early stopping goes by the last metric, or else by the loss.
    """
    from syftnode.analysis.boosted import Boosted
    from syftnode.analysis.local_rows import types_in
    from syftnode.boosting import checks, exchange
    from syftnode.boosting.model_file import Model

    others = {role: as_table(each) for role, each in {"validate": validate, "test": test}.items() if each is not None}
    table, asked = _at_all_sites(as_table(train), others), [str(each).lower() for each in as_names(metrics)]
    if objective is not None and objective not in _OBJECTIVES:
        raise AnalysisError(f"objective must be one of {listed(map(repr, _OBJECTIVES))}")
    if isinstance(features, Features):
        raise AnalysisError("trees need no imputing or standardising; pass the columns' names as features")
    outcome = table._parse(target)
    chosen = _OBJECTIVES[objective] if objective else _implied(table, outcome, asked, num_class)
    names = _default_features(table, outcome) if features is None else as_names(features)
    if not 0 < len(names) <= s.MAX_COLUMNS:
        raise AnalysisError(f"trees take from 1 to {s.MAX_COLUMNS} features, and not {len(names)}; name them")
    inputs = tuple(_feature(table, name, outcome) for name in names)
    _check_alike(
        table, others, {target: outcome} | {name: each.value for name, each in zip(names, inputs, strict=True)}
    )
    cohorts = {role: b.Cohort(each._steps, tuple(each.sites)) for role, each in {"train": train, **others}.items()}
    spec = b.Spec(
        b.VERSION,
        table.dataset,
        {each.name: each.key for each in table._sites},
        max(each.min_cell for each in (train, *others.values())),
        cohorts["train"],
        cohorts.get("validate"),
        cohorts.get("test"),
        _target(table, outcome, chosen, num_class),
        inputs,
        chosen,
        tuple(asked),
        _settings(
            n_estimators=n_estimators,
            max_depth=max_depth,
            learning_rate=learning_rate,
            reg_lambda=reg_lambda,
            gamma=gamma,
            min_child_weight=min_child_weight,
            max_bin=max_bin,
            early_stopping_rounds=early_stopping_rounds,
        ),
    )
    for site in table._sites:
        checks.check(spec, site.schema.types, site.schema.has_people)
        site.check(spec)
    s.decode(subject := msgspec.msgpack.encode(spec), b.Spec, "the boosting job")
    relay = partial(exchange.relay, most_steps=checks.most_steps(spec))
    (found,) = coordinator.run_jobs([(spec, subject, table._sites)], relay, train.approval_timeout, train._reason)
    labels = b.Values(outcome, found.forest.classes).grouping.labels
    return Boosted(Model(target, names, inputs, types_in(table, s.columns_in(inputs)), found, labels))


def load_boosted(path: str | os.PathLike[str]) -> "Boosted":
    """The model that `sy.boost`'s result saved there. It needs neither XGBoost nor a node."""
    from syftnode.analysis.boosted import Boosted
    from syftnode.boosting.model_file import parsed

    return Boosted(parsed(Path(path).read_bytes()))
