"""Matching the sites' columns and classes by name, before the first round."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from syftnode.datasets.labels import Classes, is_placeholder
from syftnode.protocol.errors import DatasetError
from syftnode.protocol.names import fold, fold_label
from syftnode.training.view import NO_CLASS, SiteView, shown

Targets = tuple[tuple[str, tuple[str, ...]], ...]
"""Of several targets, each one's name and listed levels."""


@dataclass(frozen=True)
class Schema:
    """The shapes and names of a site's dataset. `columns` and `classes` are empty if it has no names."""

    row_shape: tuple[int, ...]
    columns: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    target_shape: tuple[int, ...] = ()
    targets: Targets = ()


@dataclass(frozen=True)
class Alignment:
    """The model's inputs and outputs by name, and how each site brings its rows into that form."""

    columns: tuple[str, ...]
    classes: tuple[str, ...]
    views: dict[str, SiteView]
    unnamed_at: tuple[str, ...] = ()
    """The sites whose hidden rare labels may be missing from `classes`. Empty if the user gave the classes."""


def align(
    schemas: Mapping[str, Schema], *, columns: Sequence[str] | None = None, classes: Sequence[str] | None = None
) -> Alignment:
    """Columns are in the first site's order, and classes are those of all sites, sorted as a node sorts them.

    A trained model is tied to both, so pass its `columns` and `classes` to evaluate it or train it further. Sites may
    have columns besides those given, but no other classes. For whole-number targets, `classes` are the labels in order.
    """
    if not schemas:
        raise DatasetError("there are no sites to train on")
    _require_same(schemas, "named columns", lambda schema: bool(schema.columns))
    _require_same(schemas, "named classes", lambda schema: bool(schema.classes))
    _require_same(schemas, "the targets' shape", lambda schema: tuple(schema.target_shape))
    if named := {site: schema for site, schema in schemas.items() if schema.targets}:
        _require_same(named, "their targets and those targets' levels", _folded_targets)
    first = next(iter(schemas.values()))
    if not first.columns:
        _require_same(schemas, "a row's shape", lambda schema: tuple(schema.row_shape))
    if columns and not first.columns:
        raise DatasetError("columns were given by name, but the sites' data is an array, whose columns have no names")
    for site, schema in schemas.items():
        if schema.columns and tuple(schema.row_shape) != (len(schema.columns),):
            raise DatasetError(
                f"site {site!r} names {len(schema.columns)} columns, but its rows have the shape {schema.row_shape}"
            )
    wanted = tuple(columns or first.columns)
    listed = (label for schema in schemas.values() for label in schema.classes if not is_placeholder(label))
    labels = tuple(classes or (first.classes if len(schemas) == 1 else Classes(listed).names))
    views = {
        site: SiteView.match(site, (schema.columns, schema.classes), (wanted, labels), allow_extra=bool(columns))
        for site, schema in schemas.items()
    }
    if classes:
        return Alignment(wanted, labels, views)
    _require_overlap(views, schemas)
    return Alignment(wanted, labels, views, tuple(site for site in views if NO_CLASS in (views[site].classes or ())))


def _folded_targets(schema: Schema) -> list[str]:
    return [f"{fold(name)}{[*map(fold_label, levels)] or ''}" for name, levels in schema.targets]


def _require_same(schemas: Mapping[str, Schema], what: str, read: Callable[[Schema], object]) -> None:
    (first, expected), *others = ((site, read(schema)) for site, schema in schemas.items())
    for site, found in others:
        if found != expected:
            raise DatasetError(
                f"the sites differ in {what}: {expected} at {first!r} and {found} at {site!r}; "
                "ask the owners to host the dataset in one form"
            )


def _require_overlap(views: Mapping[str, SiteView], schemas: Mapping[str, Schema]) -> None:
    """Refuses "B, M" beside "benign, malignant", which would otherwise be trained as four classes.

    A site with a single class is accepted, since one unmatched name is no sign of a mistake.
    """
    held = {site: set(view.classes or range(len(schemas[site].classes))) - {NO_CLASS} for site, view in views.items()}
    apart = {site: classes for site, classes in held.items() if len(classes) > 1}
    shared_classes = apart.pop(next(iter(apart))) if apart else set()
    while joining := [site for site, classes in apart.items() if classes & shared_classes]:
        shared_classes.update(*(apart.pop(site) for site in joining))
    for site in apart:
        raise DatasetError(
            f"site {site!r} has the classes {shown(schemas[site].classes)}, and other sites have none of them. "
            "If they are the same classes by other names, ask its owner to rename them. If not, list all classes "
            "with classes=[...]"
        )
