"""Which values a list of operations may write to, or share memory with, worked out without running it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from syftnode.ops import allowlist
from syftnode.plans import numbers
from syftnode.plans.parts import references
from syftnode.protocol.messages import Id, Operation, Ref

# torch defines these by others, and they may hand back an argument or a view of one although no schema says so.
_MAY_ALIAS = frozenset(
    """
    dropout feature_dropout alpha_dropout feature_alpha_dropout type_as sum_to_size einsum meshgrid cartesian_prod
    atleast_1d atleast_2d atleast_3d broadcast_tensors conj_physical diff set_
    """.split()  # noqa: SIM905
)


def _ids(value: Any) -> list[Id]:
    return [ref.id for ref in allowlist.instances(Ref, [value])]


def written_by(operation: Operation) -> list[Id]:
    if operation.name in numbers.FUNCTIONS:
        return []
    op, kwargs = allowlist.find(operation.name), dict(operation.kwargs)
    places = op.written_places(operation.args, kwargs)
    return [each for place in places for each in _ids(allowlist.at(place, operation.args, kwargs))]


def shared_with(operations: Sequence[Operation], ids: Iterable[Id]) -> set[Id]:
    """These ids, and those of all the values whose memory they may be using."""
    parents: dict[Id, list[list[Id]]] = defaultdict(list)
    for operation in operations:
        if operation.name in numbers.FUNCTIONS:
            continue
        op, sources = allowlist.find(operation.name), written_by(operation)
        targets = [each for each in operation.results if each is not None]
        if op.packet in _MAY_ALIAS:
            targets, sources = targets + sources, references(operation)
        elif op.views:
            sources = _ids(allowlist.at(next(iter(op.places.values())), operation.args, dict(operation.kwargs)))
        elif not any(op.returned):
            continue
        for target in targets:
            parents[target].append(sources)
    reached, waiting = set(ids), list(ids)
    while waiting:
        for sources in parents.pop(waiting.pop(), ()):
            fresh = set(sources) - reached
            reached |= fresh
            waiting += fresh
            sources.clear()  # The other results of that operation need not look again.
    return reached


def written(operations: Sequence[Operation]) -> set[Id]:
    """Every id whose values may change."""
    return shared_with(operations, [each for operation in operations for each in written_by(operation)])
