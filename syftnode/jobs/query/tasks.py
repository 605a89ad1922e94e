"""What a job process does with a noised query. Its file has the dataset's name and the query."""

from collections.abc import Callable
from typing import Any

from syftnode.jobs.context import Context
from syftnode.jobs.kind import Output, Reading
from syftnode.jobs.query.kind import QueryReview
from syftnode.privacy.queries import Count, Histogram, Query, answer, read_query
from syftnode.protocol.errors import ProtocolError
from syftnode.serde.blob_reader import read_value
from syftnode.worker.host import layout_of

_SHOWN_CHARACTERS = 400


def _read(context: Context) -> tuple[str, Query]:
    match read_value(context.program):
        case (str(name), asked):
            tensors = context.about(name)["tensors"]
            return name, read_query(asked, {part: layout_of(facts) for part, facts in tensors.items()})
    raise ProtocolError("a query is filed with its dataset's name; see docs/protocol.md")


def review(context: Context) -> QueryReview:
    """All that can be wrong with a query is found here, before anything is charged."""
    name, query = _read(context)
    about = context.about(name)
    rows, is_count = about["tensors"]["data"]["shape"][0], isinstance(query, Count)
    columns = []
    if not is_count and query.column is not None:
        columns = [about["columns"][query.column] if about["columns"] else f"column {query.column}"]
    shape = (len(query.edges) - 1,) if isinstance(query, Histogram) else ()
    return QueryReview(
        datasets={name: Reading(about["version"], rows, rows, columns, targets=not (is_count or columns))},
        outputs=[Output(f"a noised {type(query).__name__.lower()}", "numbers", shape)],
        bytes=8 * (shape[0] if shape else 1),
        warnings=[],
        operators={},
        program=[repr(query)[:_SHOWN_CHARACTERS]],
        abridged=False,
        epsilon=query.epsilon,
    )


def serve(context: Context) -> Callable[[str, Any], Any]:
    name, query = _read(context)
    tensors = context.rows()[name]
    return lambda step, given: answer(query, tensors)
