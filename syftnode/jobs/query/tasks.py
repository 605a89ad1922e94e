"""What a job process does with a noised query. Its file has the dataset's name and the query."""

from collections.abc import Callable
from typing import Any

from syftnode.datasets.schema import queried_part
from syftnode.jobs.context import Context
from syftnode.jobs.kind import Output, Reading
from syftnode.jobs.query.kind import QueryReview
from syftnode.privacy.queries import Histogram, Query, read_query
from syftnode.protocol.errors import ProtocolError
from syftnode.serde.blob_reader import read_value

_SHOWN_CHARACTERS = 400


def _read(context: Context) -> tuple[str, Query]:
    match read_value(context.program):
        case (str(name), asked):
            return name, read_query(asked)
    raise ProtocolError("a query is filed with its dataset's name; see docs/protocol.md")


def review(context: Context) -> QueryReview:
    """All that can be wrong with a query is found here, before anything is charged."""
    name, query = _read(context)
    about = context.about(name)
    rows, columns, targets = about["tensors"]["data"]["shape"][0], [], False
    if query.reads_values:
        part, place, field = queried_part(about, query.column)
        targets = part == "targets"
        columns = [] if targets else [field.name if field else f"column {place}"]
    shape = (len(query.edges) - 1,) if isinstance(query, Histogram) else ()
    return QueryReview(
        datasets={name: Reading(about["version"], rows, rows, columns, targets)},
        outputs=[Output(f"a noised {type(query).__name__.lower()}", "numbers", shape)],
        bytes=8 * (shape[0] if shape else 1),
        warnings=[],
        operators={},
        program=[repr(query)[:_SHOWN_CHARACTERS]],
        abridged=False,
        epsilon=query.epsilon,
        of_people=bool(about["people"]),
    )


def serve(context: Context) -> Callable[[str, Any], Any]:
    name, query = _read(context)
    parts = context.rows()[name]
    return lambda step, given: query.run(
        parts.column(query.column) if query.reads_values else parts["data"], parts.people
    )
