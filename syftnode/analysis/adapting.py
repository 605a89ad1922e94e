"""A model's inputs and target on a table other than the one that they were made from, such as another hospital's."""

from msgspec.structs import replace

from syftnode.analysis.table import Table
from syftnode.datasets.expressions import Expr
from syftnode.datasets.frames import OTHER
from syftnode.protocol.errors import TrainingError
from syftnode.protocol.names import fold, fold_label, listed
from syftnode.stats import specs as s
from syftnode.stats.levels import Level
from syftnode.training.features import FeatureSet, OneHot


def _is_instance(expr: Expr, pattern: Expr) -> bool:
    """Whether it is the pattern, with anything in the place of that one's columns."""
    if pattern.op == "column":
        return True
    is_alike = (expr.op, expr.value, len(expr.args)) == (pattern.op, pattern.value, len(pattern.args))
    return is_alike and all(map(_is_instance, expr.args, pattern.args))


def value_in(table: Table, name: str, value: Expr) -> Expr:
    """`value` reads stored columns. Those that this table assigns or recodes are taken as it makes them."""
    made = {key: each for key, (_, each) in table._assigned.items()}
    if (own := made.get(fold(name))) is not None:
        if not _is_instance(own, value):
            raise TrainingError(
                f"{name!r} is made in another way in this table than for the model, which has {value}; bring its "
                "columns to the form that the training sites store, and then make it in the same way"
            )
        return own

    def adapted(part: Expr) -> Expr:
        if part in made.values():
            return part
        if part.op == "column":
            return made.get(fold(str(part.value)), part)
        return Expr(part.op, part.value, tuple(map(adapted, part.args)))

    return adapted(value)


def unknown_levels(table: Table, value: Expr, levels: tuple[Level, ...]) -> list[Level]:
    """Those that the sites list beside these, unless the cohort may leave them out."""
    if not set(s.columns_in(tuple(each for each in table._steps if isinstance(each, s.Where)))).isdisjoint(
        value.columns
    ):
        return []
    known, own = {fold_label(str(each)) for each in levels}, [e for e in table._schemas.levels(value) if e != OTHER]
    unknown = [each for each in own if fold_label(str(each)) not in known]
    return [] if OTHER in levels and unknown != own else unknown


def features_in(table: Table, features: FeatureSet) -> FeatureSet:
    found = FeatureSet(tuple(replace(e, value=value_in(table, e.name, e.value)) for e in features.features))
    for each in found.features:
        if isinstance(each, OneHot) and (unknown := unknown_levels(table, each.value, each.levels)):
            raise TrainingError(
                f"{each.name!r} has {listed(map(repr, unknown))} here, and the model knows "
                f"{listed(map(repr, each.levels))}; map them with recode(), or leave those rows out with where()"
            )
    return found
