"""Turns the names in a TrainConfig into the records that sites get. They hold for any table with those columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from syftnode.analysis.adapting import features_in, unknown_levels, value_in
from syftnode.analysis.features import Features, feature_set, listed_levels
from syftnode.analysis.table import Table
from syftnode.datasets.expressions import Expr
from syftnode.federated.config import TrainConfig
from syftnode.federated.preparation import Remembered
from syftnode.federated.text import Tokenize
from syftnode.protocol.errors import TrainingError
from syftnode.protocol.names import fold, fold_label, listed
from syftnode.stats.levels import Level
from syftnode.training.features import FeatureSet, Number
from syftnode.training.metrics.names import CLASSIFYING, TASKS
from syftnode.training.packing import ONLY
from syftnode.training.selection import Array, Classes, Input, Target, Text, Values
from syftnode.training.view import are_numbers

_OF_NUMBERS = ("mse", "l1", "huber", nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss)
_EXPECTED: dict[Any, Any] = {
    **dict.fromkeys(("cross_entropy", "nll", nn.CrossEntropyLoss, nn.NLLLoss), "labels"),
    **dict.fromkeys(("bce", "bce_with_logits", nn.BCELoss, nn.BCEWithLogitsLoss), "binary"),
}


@dataclass(frozen=True)
class _Resolved(TrainConfig):
    """Its inputs and target are records. `names` are the target's, as the user gave them."""

    names: tuple[str, ...] = ()

    def target_names(self) -> list[str]:
        return list(self.names)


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
    if isinstance(given, Features | FeatureSet):
        return features_in(table, given._set if isinstance(given, Features) else given)
    if isinstance(given, Array | Text):
        return given
    if not isinstance(given, str | Tokenize | list | tuple) and not hasattr(given, "tolist"):
        raise TrainingError(
            f"an input is table.features(...), sy.Tokenize(...) or columns' names, and not a {type(given).__name__}"
        )
    return _whole(table, given) or feature_set(table, given)


def _classes(table: Table, value: Expr, classes: Sequence[Any], known: Sequence[str], trains: bool) -> Classes:
    own, is_labels = listed_levels(table, value), table._type(value) == "category"
    is_new_target = trains and own and set(map(fold_label, known)).isdisjoint(fold_label(str(each)) for each in own)
    if not (classes or known or trains):
        raise TrainingError(
            f"this model does not remember which label of {value} each output stands for; pass them in its order, "
            "as classes=run.classes"
        )
    try:
        levels: tuple[Level, ...] = tuple(
            map(str if is_labels else float, classes or (not is_new_target and known) or own)
        )
    except ValueError:
        raise TrainingError(f"the target {value} is a number, so classes must be numbers too") from None
    if not levels:
        raise TrainingError(f"no label of {value} is common enough to be listed; name them with classes=[...]")
    if unknown := unknown_levels(table, value, levels):
        raise TrainingError(
            f"{value} has {listed(map(repr, unknown))}, and the model's classes are {listed(map(repr, levels))}; "
            "pass classes=[...] with the label for each output, or use recode(), or leave those rows out with where()"
        )
    return Classes(value, levels)


def _target(table: Table, config: TrainConfig, classes: Sequence[Any], known: Sequence[str], trains: bool) -> Target:
    given, names = config.target, config.target_names()
    if isinstance(given, Array | Text):
        return given
    if whole := _whole(table, given):
        return whole
    if isinstance(given, Values) and given.stacked:
        return Values(tuple(map(partial(value_in, table), names, given.values)), stacked=True)
    if isinstance(given, list | tuple) and given:
        return Values(tuple(table._event(table._parse(each)) for each in given), stacked=True)
    if isinstance(given, Values | Classes):
        value = value_in(table, names[0], given.value if isinstance(given, Classes) else given.values[0])
    elif isinstance(given, str):
        table._schemas.check_labels(value := table._parse(given), table._accepted)
    else:
        raise TrainingError("the target is a column's name, an expression, a list of those, or sy.Tokenize(...)")
    if table._type(value) != "category" and not classes:
        is_numbered = known and are_numbers(known) and table._type(value) == "number"
        if not (is_numbered and (isinstance(given, Classes) or _loss_kind(config) in _EXPECTED)):
            return Values((value,))
        classes = known
    if _loss_kind(config) in _OF_NUMBERS:
        raise TrainingError(
            f"{names[0]!r} has classes, and the loss is for numbers; use loss='cross_entropy', or give each a number "
            "with recode()"
        )
    return _classes(table, value, classes, known, trains)


def _check_inputs(config: TrainConfig, inputs: Mapping[str, Input], target: Target | None, known: Remembered) -> None:
    sets = {name: each for name, each in inputs.items() if isinstance(each, FeatureSet)}
    for name, each in sets.items():
        if (before := (known.features or {}).get(name, each.names)) != each.names:
            raise TrainingError(
                f"the model was trained on the inputs {listed(before)}, and these are {listed(each.names)}; pass the "
                "table.features(...) that it was trained with, or to change them, load its state dict into a new model"
            )
    for feature in (feature for each in sets.values() for feature in each.features):
        if _target_values(target) == (feature.value,):
            raise TrainingError(f"{feature.name!r} is the target, and so cannot be an input; leave it out")
        if config.fillna is not None and isinstance(feature, Number) and (feature.centre, feature.scale) != (0, 1):
            raise TrainingError("fillna would act after standardising; fill the gaps with features(..., impute=...)")


def _target_values(target: Target | None) -> tuple[Expr, ...]:
    return target.values if isinstance(target, Values) else (target.value,) if isinstance(target, Classes) else ()


def resolved(
    table: Table, config: TrainConfig, classes: Any, known: Remembered, metrics: Sequence[str], trains: bool
) -> TrainConfig:
    inputs = target = None
    if config.target is not None:
        target = _target(table, config, [] if classes is None else list(classes), known.classes, trains)
    if isinstance(target, Values):
        classifies = any(TASKS[name] == CLASSIFYING for name in metrics)
        by_metrics = ("binary" if target.stacked else "labels") if classifies else "numbers"
        expected = _EXPECTED.get(_loss_kind(config), by_metrics)
        target = Values(
            target.values, target.stacked, "numbers" if target.stacked and expected == "labels" else expected
        )
    if config.inputs is not None:
        given = config.inputs if isinstance(config.inputs, Mapping) else {ONLY: config.inputs}
        _check_inputs(config, inputs := {str(name): _input(table, e) for name, e in given.items()}, target, known)
    made: dict[str, Any] = {"inputs": inputs, "target": target, "names": tuple(config.target_names())}
    return _Resolved(**vars(config) | made)


def check_made_alike(table: Table, ready: TrainConfig) -> None:
    """One job's inputs and target are the same for all its rows."""
    sets = (each for each in (ready.inputs or {}).values() if isinstance(each, FeatureSet))
    features = [(feature.name, feature.value) for each in sets for feature in each.features]
    for name, value in (*features, *zip(ready.target_names(), _target_values(ready.target), strict=False)):
        if value_in(table, name, value) != value:
            raise TrainingError(f"{name!r} is made in another way for the held-out rows; assign it before split()")
