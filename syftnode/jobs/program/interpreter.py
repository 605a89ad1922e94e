"""Runs an approved program on private rows: the interpreter of plans, with each result checked against the review."""

import copy
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch

from syftnode.ops import allowlist
from syftnode.ops.allowlist import Operator
from syftnode.ops.layout import Layout
from syftnode.plans.interpreter import Instruction, dead_after, interpret, prepare
from syftnode.plans.wire import padded
from syftnode.process.devices import Device
from syftnode.process.failures import explain
from syftnode.process.ipc import IDLE
from syftnode.protocol.codes import Code
from syftnode.protocol.messages import Id, Operation, Ref
from syftnode.serde.messages import KEYWORDS
from syftnode.serde.registry import Reader, Tree
from syftnode.worker.kernels import Kernels, check_dense, conformed
from syftnode.worker.recording.program import RecordedProgram
from syftnode.worker.store import Failed, fills_storage, refuse_writes

_REF = int(Code.REF)

Run = Callable[[Mapping[int, torch.Tensor]], list[Any]]
"""From a tensor for each of a program's sources, which it does not write to, to the values of its outputs."""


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


def _read(reader: Reader, fields: Tree) -> Operation:
    """Only the arguments need decoding. The review has checked the other fields, which are used as they are."""
    name, args, ids, kwargs, layouts, rng = padded(fields, 6)
    values = [Ref(each[1][0]) if type(each) is tuple and each[0] == _REF else reader.value(each) for each in args or ()]
    return Operation(name, tuple(values), ids or (), KEYWORDS.read(reader, kwargs) if kwargs else (), layouts, rng)


def compiled(program: RecordedProgram, device: Device, running: Any, reusable: bool = False) -> Run:
    """Unless it is `reusable`, the function can be called only once, and takes less memory."""
    rows = set[torch.UntypedStorage]()
    kernels = Kernels(device, running, partial(refuse_writes, rows))

    def call(op: Operator, operation: Operation, /, *args: Any, **kwargs: Any) -> Any:
        ids, given = operation.results, _computed([*args])
        try:
            result, _, written = kernels.call_on_stored(op, given, kwargs, operation.rng, renames=bool(ids))
            results = conformed(op, check_dense(op.flatten(result)), ids, operation.layouts, written)
        except Exception as cause:
            raise explain(cause, str(op)) from None
        finally:
            running[0] = IDLE
        for position, each in enumerate(results):
            if ids[position] is not None and isinstance(each, torch.Tensor) and not op.hands_back(position):
                results[position] = _confined(op, each, is_dataset=each.untyped_storage() in rows)
        return op.unflatten(results) if ids else None

    def function_of(operation: Operation) -> Callable[..., Any]:
        return partial(call, allowlist.find(operation.name), operation)

    # A program may have millions of operations, so each is read when it is needed, and no list of them is kept.
    read = partial(_read, Reader())
    dead = dead_after(map(read, reversed(program.operations)), program.outputs)
    instructions: Iterable[Instruction] = prepare(map(read, program.operations), dead, function_of)
    if reusable:
        instructions = list(instructions)

    def run(sources: Mapping[int, torch.Tensor]) -> list[Any]:
        rows.update(tensor.untyped_storage() for tensor in sources.values())
        values: dict[Id, Any] = {
            number: device.place(copy.deepcopy(constant) if reusable else constant)
            for number, constant in program.constants.items()
        }
        values.update(sources.items())
        return _computed(interpret(instructions, values, program.outputs))

    return run


def _computed(values: list[Any]) -> list[Any]:
    """Raises if one of these is a result that its operator did not give."""
    for value in values:
        if type(value) is Failed:
            raise value.error
    return values
