"""The handlers of the messages that run a recurrent layer whole. It works on aliases of the stored tensors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from syftnode.ops import allowlist, recurrent, traits
from syftnode.ops.allowlist import Operator
from syftnode.ops.conform import conform
from syftnode.ops.layout import Layout
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import ProtocolError
from syftnode.protocol.messages import Id, RecurrentBackward, RunRecurrent, WireLayout
from syftnode.serde.memory import row_major
from syftnode.worker.kernels import with_ids
from syftnode.worker.taped_runs import TAPE_BYTES, TapedRuns

Tensor = torch.Tensor


class _Tape(NamedTuple):
    """It has no type code, so it cannot be fetched."""

    op: Operator
    inputs: list[Tensor]
    leaves: list[Tensor]
    outputs: Sequence[Tensor]


class RecurrentHandlers(TapedRuns):
    def commands(self) -> dict[int, Callable[[Any], Any]]:
        return {Code.RUN_RECURRENT: self._run, Code.RECURRENT_BACKWARD: self._backward}

    def offered(self, _: Any = None) -> tuple[str, ...]:
        """A GPU has other kernels for whole layers than for their single operators."""
        return tuple(traits.RECURRENT) if self._device.is_cpu else ()

    def _tensors(self, ids: Sequence[Id]) -> list[Tensor]:
        values = [self._namespace.resolve(object_id) for object_id in ids]
        self._store.check_readable(values)
        if not all(isinstance(value, Tensor) for value in values):
            raise ProtocolError("its inputs and gradients must be tensors")
        return values

    def _run(self, message: RunRecurrent) -> None:
        with self._reporting([f"aten.{message.name[:80]}"], (*message.results, message.tape), None):
            self._stop_if_refused()
            op = allowlist.find(message.name)
            if op.name not in self.offered() or len(message.inputs) < 4:
                raise ProtocolError("it needs an operator that ListRecurrent gives, a sequence, a state and parameters")
            if any(position >= len(message.inputs) for position in message.tracked):
                raise ProtocolError("a tracked position must be that of an input")
            sequence, *others = self._tensors(message.inputs)
            # The client refuses the others if they change, since only it can tell a write through `.data`.
            inputs = [sequence.detach(), *[tensor.data for tensor in others]]
            if not recurrent.is_layer(op.name, inputs, message.bidirectional):
                raise ProtocolError("the shapes of its sequence, state and parameters are not those of one layer")
            # Even without a tape, torch chooses how to multiply by what requires grad.
            leaves = [inputs[position].requires_grad_() for position in message.tracked]
            with torch.set_grad_enabled(message.tape is not None):
                outputs = self._kernels.call(op, recurrent.arguments(inputs, message.bidirectional), {})
            for output, object_id, layout in with_ids(outputs, message.results, message.layouts):
                self._keep(object_id, output.detach(), layout)
            if message.tape is not None:
                self._store.charge(TAPE_BYTES)
                self._namespace.put(message.tape, _Tape(op, inputs, leaves, outputs))

    def _backward(self, message: RecurrentBackward) -> None:
        where = ["a recurrent layer's backward pass"]
        with self._reporting(where, [object_id for ids in message.wanted for object_id in ids], None):
            self._stop_if_refused()
            tape = self._namespace.resolve(message.tape)
            if type(tape) is not _Tape:
                raise ProtocolError(f"object {message.tape!r} is not the tape of a recurrent layer")
            where[0] = f"the backward pass of {tape.op}"
            # Autograd counts the writes that happened. It cannot see one that failed, or that was only recorded.
            self._store.check_readable(tape.inputs)
            given = [None if each is None else self._tensors([each])[0] for each in message.gradients]
            if all(gradient is None for gradient in given):
                raise ProtocolError("it needs a gradient for at least one result")
            if (len(given), len(message.wanted)) != (len(tape.outputs), len(tape.leaves)) or any(
                gradient is not None and gradient.shape != output.shape
                for gradient, output in zip(given, tape.outputs, strict=True)
            ):
                raise ProtocolError("it needs a gradient (or nil) of each result's shape, and ids for each position")
            self._running[0] = tape.op.number
            in_terms = [len(ids) > 1 for ids in message.wanted]
            found = recurrent.gradients(tape.outputs, given, tape.leaves, in_terms, message.keeps_tape)
            for leaf, terms, ids in zip(tape.leaves, found, message.wanted, strict=True):
                dtype, shape = Layout.of(leaf).wire[:2]
                for term, object_id, _ in with_ids(terms, ids, None):
                    self._keep(object_id, term, (dtype, shape, row_major(shape), 0, 0))

    def _keep(self, object_id: Id, result: Tensor, layout: WireLayout) -> None:
        self._store.charge(result.nbytes)
        self._namespace.put(object_id, conform(result, layout, shares_memory=False))
