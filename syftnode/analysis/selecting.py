"""Turns the names in a TrainConfig into the records that sites get. They hold for any table with those columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from torch import nn

from syftnode.analysis.features import Features, feature_set, listed_levels
from syftnode.analysis.table import Table
from syftnode.datasets.expressions import Expr
from syftnode.federated.config import TrainConfig
from syftnode.federated.text import Tokenize
from syftnode.protocol.errors import TrainingError
from syftnode.protocol.names import fold, fold_label, listed
from syftnode.stats.levels import Level
from syftnode.training.features import FeatureSet
from syftnode.training.metrics.names import CLASSIFYING, TASKS
from syftnode.training.packing import ONLY
from syftnode.training.selection import Array, Classes, Input, Target, Text, Values
from syftnode.training.view import are_numbers

_OF_NUMBERS = ("mse", "l1", "huber", nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss)
_EXPECTED: dict[Any, Any] = {
    **dict.fromkeys(("cross_entropy", "nll", nn.CrossEntropyLoss, nn.NLLLoss), "labels"),
    **dict.fromkeys(("bce", "bce_with_logits", nn.BCELoss, nn.BCEWithLogitsLoss), "binary"),
}


def _loss_kind(config: TrainConfig) -> Any:
    return config.loss.lower() if isinstance(config.loss, str) else type(config.loss)


def _whole(table: Table, given: Any) -> Array | Text | None:
    """A column that is taken as it is stored."""
    if isinstance(given, Tokenize):
        return Text(given.record())
    schema = table._sites[0].schema
    field = schema.fields.get(fold(given)) if isinstance(given, str) and fold(given) not in table._assigned else None
    if field is None or fold(given) in schema.usable or field.type == "id":
        return None
    if field.type == "text":
        raise TrainingError(f"{field.name!r} is text; give it as sy.Tokenize({field.name!r}, tokenizer)")
    return Array(field.name)


def _input(table: Table, given: Any) -> Input:
    if isinstance(given, FeatureSet | Array | Text):
        return given
    if isinstance(given, Features):
        return given._set
    if not isinstance(given, str | Tokenize | list | tuple) and not hasattr(given, "tolist"):
        raise TrainingError(
            f"an input is table.features(...), sy.Tokenize(...) or columns' names, and not a {type(given).__name__}"
        )
    return _whole(table, given) or feature_set(table, given)


def _classes(table: Table, value: Expr, classes: Sequence[Any] | None, known: Sequence[str]) -> Classes:
    own, is_labels = listed_levels(table, value), table._type(value) == "category"
    if classes is None or not len(classes):
        is_known = {fold_label(str(each)) for each in own} <= set(map(fold_label, known))
        classes = known if known and is_known else own
    try:
        levels: tuple[Level, ...] = tuple(map(str if is_labels else float, classes))
    except ValueError:
        raise TrainingError(f"the target {value} is a number, so classes must be numbers too") from None
    if not levels:
        raise TrainingError(f"no label of {value} is common enough to be listed; name them with classes=[...]")
    named = {fold_label(str(each)) for each in levels}
    if missing := [each for each in own if fold_label(str(each)) not in named]:
        raise TrainingError(
            f"{value} also has {listed(map(repr, missing))}; add to classes, or leave those rows out with where()"
        )
    return Classes(value, levels)


def _target(table: Table, config: TrainConfig, classes: Any, known: Sequence[str]) -> Target:
    given = config.target
    if isinstance(given, Values | Classes | Array | Text):
        return given
    if whole := _whole(table, given):
        return whole
    if not isinstance(given, str):
        if not isinstance(given, list | tuple) or not given:
            raise TrainingError("the target is a column's name, an expression, a list of those, or sy.Tokenize(...)")
        return Values(tuple(table._event(table._parse(each)) for each in given), stacked=True)
    table._schemas.check_labels(value := table._parse(given), table._accepted)
    if table._type(value) != "category" and (classes is None or not len(classes)):
        if not (known and are_numbers(known) and table._type(value) == "number" and _loss_kind(config) in _EXPECTED):
            return Values((value,))
        classes = known
    if _loss_kind(config) in _OF_NUMBERS:
        raise TrainingError(
            f"{given!r} has classes, and the loss is for numbers; use loss='cross_entropy', or give each a number "
            "with recode()"
        )
    return _classes(table, value, classes, known)


def resolved(
    table: Table, config: TrainConfig, classes: Any, known_classes: Sequence[str], metrics: Sequence[str]
) -> TrainConfig:
    """`known_classes` are those that the model was last trained with."""
    inputs = target = None
    if config.inputs is not None:
        given = config.inputs if isinstance(config.inputs, Mapping) else {ONLY: config.inputs}
        inputs = {str(name): _input(table, each) for name, each in given.items()}
    if config.target is not None:
        target = _target(table, config, classes, known_classes)
    if isinstance(target, Values):
        classifies = any(TASKS[name] == CLASSIFYING for name in metrics)
        by_metrics = ("binary" if target.stacked else "labels") if classifies else "numbers"
        expected = _EXPECTED.get(_loss_kind(config), by_metrics)
        target = Values(
            target.values, target.stacked, "numbers" if target.stacked and expected == "labels" else expected
        )
    ready = replace(config, inputs=inputs, target=target)
    for name, value in _features(ready) if isinstance(config.target, str) else ():
        if value in _targets(ready):
            raise TrainingError(f"{name!r} is the target, and so cannot be an input; leave it out")
    check_made_alike(table, config, ready)
    return ready


def _features(ready: TrainConfig) -> list[tuple[str, Expr]]:
    sets = (each for each in (ready.inputs or {}).values() if isinstance(each, FeatureSet))
    return [(feature.name, feature.value) for each in sets for feature in each.features]


def _targets(ready: TrainConfig) -> tuple[Expr, ...]:
    target = ready.target
    return target.values if isinstance(target, Values) else (target.value,) if isinstance(target, Classes) else ()


def check_made_alike(table: Table, config: TrainConfig, ready: TrainConfig) -> None:
    """`ready` reads the stored columns, so it would pass over this table's own `assign` or `recode` of one."""
    made = {key: each for key, (_, each) in table._assigned.items()}

    def passed_over(value: Expr) -> list[str]:
        if value in made.values():
            return []
        own = [str(value.value)] if value.op == "column" and fold(str(value.value)) in made else []
        return own + [name for each in value.args for name in passed_over(each)]

    for name, value in (*_features(ready), *zip_longest(config.target_names(), _targets(ready))):
        is_other = value and name and fold(name) in made and made[fold(name)] not in value.nodes()
        if names := [name] if is_other else passed_over(value) if value else []:
            raise TrainingError(
                f"{names[0]!r} is made in another way in this table than for the model's inputs or target; assign or "
                "recode it before split() and features(), or give a config that was made from this table"
            )
