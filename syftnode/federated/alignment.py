"""Matching the sites' columns and classes by name, before the first round."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from syftnode.node.readers.labels import Classes
from syftnode.node.readers.names import fold
from syftnode.protocol.errors import DatasetError
from syftnode.training.view import SiteView


@dataclass(frozen=True)
class Schema:
    """What a site says of its dataset. Names are empty where it has none."""

    row_shape: tuple[int, ...]
    columns: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    target_shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class Alignment:
    """The model's inputs and outputs by name, and how each site brings its rows into that form."""

    columns: tuple[str, ...]
    classes: tuple[str, ...]
    views: dict[str, SiteView]


def align(
    schemas: Mapping[str, Schema], *, columns: Sequence[str] | None = None, classes: Sequence[str] | None = None
) -> Alignment:
    """Columns are in the first site's order, and classes are those of all sites, sorted as a node sorts them.

    A trained model is tied to both, so pass its `columns` and `classes` to evaluate it or train it further. Sites may
    have columns besides those given, but no other classes.
    """
    if not schemas:
        raise DatasetError("there are no sites to train on")
    _require_same(schemas, "named columns", lambda schema: bool(schema.columns))
    _require_same(schemas, "named classes", lambda schema: bool(schema.classes))
    _require_same(schemas, "the targets' shape", lambda schema: tuple(schema.target_shape))
    first = next(iter(schemas.values()))
    if not first.columns:
        _require_same(schemas, "a row's shape", lambda schema: tuple(schema.row_shape))
    if (columns and not first.columns) or (classes and not first.classes):
        raise DatasetError("columns or classes were given by name, but the sites' datasets have no such names")
    wanted = tuple(columns or first.columns)
    labels = tuple(classes or Classes(label for schema in schemas.values() for label in schema.classes).names)
    views = {
        site: SiteView(_match_columns(site, schema, wanted, bool(columns)), _match_classes(site, schema, labels))
        for site, schema in schemas.items()
    }
    if not classes:
        _require_overlap(views, schemas)
    return Alignment(wanted, labels, views)


def _require_same(schemas: Mapping[str, Schema], what: str, read: Callable[[Schema], object]) -> None:
    (first, expected), *others = ((site, read(schema)) for site, schema in schemas.items())
    for site, found in others:
        if found != expected:
            raise DatasetError(
                f"the sites differ in {what}: {expected} at {first!r} and {found} at {site!r}; "
                "ask the owners to host the dataset in one form"
            )


def _shown(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:80]) for name in names[:10]) + (", ..." if len(names) > 10 else "")


def _match_columns(site: str, schema: Schema, wanted: Sequence[str], allow_extra: bool) -> tuple[int, ...] | None:
    own, keys = {fold(name): index for index, name in enumerate(schema.columns)}, dict.fromkeys(map(fold, wanted))
    if len(own) != len(schema.columns) or len(keys) != len(wanted):
        raise DatasetError(f"a column is named twice, at site {site!r} or among those asked for; rename one")
    if own and tuple(schema.row_shape) != (len(own),):
        raise DatasetError(f"site {site!r} names {len(own)} columns, but its rows have the shape {schema.row_shape}")
    missing = [name for name in wanted if fold(name) not in own]
    extra = [] if allow_extra else [name for name in schema.columns if fold(name) not in keys]
    if missing or extra:
        faults = [f"{verb} {_shown(names)}" for verb, names in (("lacks", missing), ("also has", extra)) if names]
        raise DatasetError(
            f"the columns of site {site!r} do not match: it {' and '.join(faults)}; "
            "name the columns that all sites have, or ask its owner to rename them"
        )
    order = tuple(own[key] for key in keys)
    return None if order == tuple(range(len(own))) else order


def _match_classes(site: str, schema: Schema, labels: Sequence[str]) -> tuple[int, ...] | None:
    known = Classes([*labels, *schema.classes])
    index = {key: place for place, key in enumerate(known.encode(labels).tolist())}
    if len(index) != len(labels):
        raise DatasetError("a class is named twice among those asked for")
    keys = known.encode(schema.classes).tolist()
    if unknown := [name for name, key in zip(schema.classes, keys, strict=True) if key not in index]:
        raise DatasetError(f"site {site!r} has classes that the model has no output for: {_shown(unknown)}")
    places = tuple(index[key] for key in keys)
    return None if places == tuple(range(len(places))) else places


def _require_overlap(views: Mapping[str, SiteView], schemas: Mapping[str, Schema]) -> None:
    """Refuses "B, M" beside "benign, malignant", which would otherwise be trained as four classes.

    A site with a single class gives no such sign, and is let through.
    """
    held = {site: set(view.classes or range(len(schemas[site].classes))) for site, view in views.items()}
    apart = {site: classes for site, classes in held.items() if len(classes) > 1}
    linked = apart.pop(next(iter(apart))) if apart else set()
    while joining := [site for site, classes in apart.items() if classes & linked]:
        linked.update(*(apart.pop(site) for site in joining))
    for site in apart:
        raise DatasetError(
            f"site {site!r} has the classes {_shown(schemas[site].classes)}, and other sites have none of them. "
            "If they are the same classes by other names, ask its owner to rename them; if not, list all classes"
        )
