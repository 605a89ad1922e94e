"""Which of a connection's assertions go with a request.

`torch._assert_async` has no result, so nothing that is requested depends on it. A request carries the assertions that
are about its own data, and leaves out those that would have it read or compute something else.
"""

from collections.abc import Sequence, Set

from syftnode.worker.recording.footprint import Footprint
from syftnode.worker.recording.recorded import Read, Recorded, RecordedOp, Source, Value, ancestry, read_by


class _RequestScope:
    """What a request computes and reads, before it has any assertion."""

    def __init__(self, steps: Set[RecordedOp], outputs: Sequence[Recorded]) -> None:
        self._steps = steps
        self._origins = {id(value.origin) for step in steps for value in step.inputs()}
        self._origins.update(id(tensor.value.origin) for tensor in outputs)
        self._footprints: dict[Source, Footprint] = {}
        for source, whole, view in (*(read for step in steps for read in step.reads), *read_by(outputs)):
            if source not in self._footprints:
                self._footprints[source] = Footprint(whole)
            self._footprints[source].add(view)

    def reads_some_of(self, read: Read) -> bool:
        return read.source in self._footprints and self._footprints[read.source].overlaps(read.view)

    def computes(self, value: Value) -> bool:
        return value.origin in self._steps if type(value.origin) is RecordedOp else False

    def lacks(self, value: Value) -> bool:
        """Whether this is one of the requester's own tensors, such as a weight, that the request does not use."""
        origin = value.origin
        return not isinstance(origin, RecordedOp | Source) and origin.numel() > 1 and id(origin) not in self._origins


def _is_condition(step: RecordedOp) -> bool:
    return all(layout is None or layout[0] == "bool" for layout in step.layouts)


def about(assertions: Sequence[RecordedOp], steps: Set[RecordedOp], outputs: Sequence[Recorded]) -> list[RecordedOp]:
    """The assertions that compare a tensor which the request uses, or that use only the request's inputs."""
    if not assertions:
        return []
    request = _RequestScope(steps, outputs)
    compares_its_own: set[RecordedOp] = set()
    has_other_inputs: set[RecordedOp] = set()
    for step in sorted(ancestry(assertions, known=steps), key=lambda step: step.number):
        shared = [request.reads_some_of(read) for read in step.reads]
        inputs, parents = step.inputs(), step.parents()
        if not all(shared) or any(map(request.lacks, inputs)) or not has_other_inputs.isdisjoint(parents):
            has_other_inputs.add(step)
        if _is_condition(step) and (
            any(shared) or any(map(request.computes, inputs)) or not compares_its_own.isdisjoint(parents)
        ):
            compares_its_own.add(step)
    return [step for step in assertions if step in compares_its_own or step not in has_other_inputs]
