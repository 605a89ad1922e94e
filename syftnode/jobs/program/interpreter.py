"""Runs an approved program on private rows."""

from typing import Any, NoReturn

import torch

from syftnode.jobs.program.review import operations, refs
from syftnode.ops import allowlist
from syftnode.ops.allowlist import Operator
from syftnode.ops.layout import Layout
from syftnode.process.devices import Device
from syftnode.protocol.errors import OperationError
from syftnode.worker.executor import Executor, fills_storage
from syftnode.worker.recording.program import RecordedProgram
from syftnode.worker.store import Inherited, Namespace, Store


class _Nothing:
    """A job has no node to ask."""

    def __getattr__(self, name: str) -> NoReturn:
        raise OperationError("a job cannot use its node")


def _confined(op: Operator, result: torch.Tensor, is_dataset: bool) -> torch.Tensor:
    """A result that the review took for a new tensor, in memory that holds its own elements and nothing else.

    Some operators hand back their input, and some copy all of its storage. Either would let `as_strided` reach rows
    and columns that the owner was told are not read.
    """
    is_blank = "empty" in op.packet
    if op.views and not (op.composite and is_dataset):
        return result
    if fills_storage(result) and not (is_dataset or is_blank):
        return result
    confined = Layout.of(result).empty(result.device)
    torch.empty(0, dtype=torch.uint8, device=result.device).set_(confined.untyped_storage()).zero_()
    once = tuple(slice(None) if stride else slice(1) for stride in result.stride())
    if not is_blank:
        confined[once].copy_(result[once])
    return confined


def run(
    program: RecordedProgram, datasets: dict[str, dict[str, torch.Tensor]], device: Device, running: Any
) -> list[Any]:
    """The program's outputs, through the same executor as a user's own operations."""
    store = Store("this node", _Nothing())
    namespace = Namespace(store, restarted=False)
    executor = Executor(namespace, device, running)
    for number, source in program.sources.items():
        namespace.put(number, datasets[source.dataset][source.part])
        store.read_only.add(datasets[source.dataset][source.part].untyped_storage())
    for number, constant in program.constants.items():
        namespace.put(number, device.place(constant))

    last_use: dict[Any, int] = {}
    for position, operation in enumerate(operations(program)):
        last_use.update(dict.fromkeys((*refs((operation.args, operation.kwargs)), *operation.results), position))
    dying: dict[int, list[Any]] = {}
    for number in last_use.keys() - program.outputs.keys():
        dying.setdefault(last_use[number], []).append(number)

    for position, fields in enumerate(program.operations):
        try:
            executor.run(fields, False, None)
        except Inherited as inherited:
            raise inherited.error from None
        op = allowlist.find(fields[0])
        for place, number in enumerate((fields[2] or ()) if len(fields) > 2 else ()):
            result = namespace.objects.get(number)
            if isinstance(result, torch.Tensor) and not op.hands_back(place):
                namespace.put(number, _confined(op, result, is_dataset=result.untyped_storage() in store.read_only))
        for number in dying.pop(position, ()):
            namespace.objects.pop(number, None)
    try:
        return [namespace.resolve(number) for number in program.outputs]
    except Inherited as inherited:
        raise inherited.error from None
