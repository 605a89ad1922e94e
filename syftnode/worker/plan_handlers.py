"""The handlers of the messages that run plans on a node.

A run works on aliases of the stored tensors, so that none of those ever requires grad or changes its layout. What it
stores in turn is row-major and shares no memory with anything, since the client's autograd assumes so.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from syftnode.ops.allowlist import Operator
from syftnode.ops.conform import conform, matches
from syftnode.ops.internals import differentiate
from syftnode.ops.randomness import drawing
from syftnode.plans import gradients
from syftnode.protocol.errors import OperationError, PlanError, ProtocolError, SyftError
from syftnode.protocol.messages import Id
from syftnode.tensors.programs.messages import OpenedPlan, OpenPlan, PlanBackward, PlanOutcome, RunPlan, SetPlanState
from syftnode.tensors.programs.plan import Plan
from syftnode.tensors.programs.prediction import row_major_layout
from syftnode.worker.kernels import check_dense, with_ids
from syftnode.worker.recording.recorded import Recorded
from syftnode.worker.store import Inherited
from syftnode.worker.taped_runs import TAPE_BYTES, TapedRuns

Tensor = torch.Tensor


class _Tape(NamedTuple):
    """The node's autograd graph of one run. It has no type code, so it cannot be fetched."""

    name: str
    leaves: dict[int, Tensor]
    outputs: list[Any]
    steps: list[tuple[Any, int]]  # the graph's node for each operator that computed, with that operator's number


class PlanHandlers(TapedRuns):
    def open(self, message: OpenPlan) -> OpenedPlan:
        record = self._plan(message.id).record()
        return OpenedPlan(*record._replace(state=[self._namespace.lend(tensor) for tensor in record.state]))

    def set_state(self, message: SetPlanState) -> None:
        plan, state = self._plan(message.plan), [self._namespace.resolve(each) for each in message.state]
        if any(type(tensor) not in (Tensor, Recorded) for tensor in state):
            raise PlanError("the state of a plan on a node must be plain or private tensors")
        plan._replace_state(state, plan.training if message.training is None else message.training)

    def run(self, message: RunPlan, called: bool) -> PlanOutcome | None:
        where = ["a plan"]
        undo = None if called else lambda error: self._spoil(message, error)
        with self._reporting(where, (*message.results, message.tape), undo):
            return self._run(message, called, where)

    def backward(self, message: PlanBackward) -> None:
        where = ["a plan's backward pass"]
        with self._reporting(where, [object_id for _, object_id in message.wanted], None):
            self._backward(message, where)

    def _plan(self, object_id: Id) -> Plan:
        plan = self._namespace.resolve(object_id)
        if type(plan) is not Plan:
            raise PlanError(f"object {object_id!r} is not a plan")
        return plan

    def _tensors(self, ids: Sequence[Id]) -> list[Tensor]:
        values = [self._namespace.resolve(object_id) for object_id in ids]
        self._store.check_readable(values)
        for object_id, value in zip(ids, values, strict=True):
            if type(value) is not Tensor:
                raise PlanError(f"object {object_id!r} is not a plain tensor, and a plan on a node takes nothing else")
        return values

    def _run(self, message: RunPlan, called: bool, where: list[str]) -> PlanOutcome | None:
        self._stop_if_refused()
        plan = self._plan(message.plan)
        program, store, where[0] = plan.program, self._store, f"the plan {plan.name!r}"
        inputs = self._tensors(message.inputs)
        state = self._tensors(message.state) if message.state else plan.state_tensors()
        if not message.state:
            store.check_readable(state)
        with torch.set_grad_enabled(bool(message.tracked)):
            route = program.choose(inputs, state, plan.training if message.training is None else message.training)
        aliases = [tensor.detach() for tensor in (*inputs, *state)]
        store.before_write([aliases[position] for position in route.written])
        store.read_only.update(constant.untyped_storage() for constant in program.constants)
        if any(position >= len(aliases) for position in message.tracked):
            raise ProtocolError("a tracked position must be that of an input or a state tensor")
        leaves = {position: aliases[position].requires_grad_() for position in message.tracked}
        steps: list[tuple[Any, int]] = []
        run_operator, refusal, last = self._kernels.call, self._refusal, [""]

        def call(op: Operator, args: list[Any], kwargs: dict[str, Any]) -> Any:
            if error := refusal():
                raise Inherited(error)
            last[0] = op.name
            result = run_operator(op, args, kwargs)
            if leaves and type(result) is Tensor and not op.views and result.grad_fn:
                steps.append((result.grad_fn, op.number))
            return result

        def compute() -> list[Any]:
            return program.run(route, aliases[: len(inputs)], aliases[len(inputs) :], call)

        try:
            with torch.set_grad_enabled(bool(leaves)):
                outputs, rng = (
                    drawing(message.rng, self._device.device, compute) if route.may_draw else (compute(), None)
                )
        except Exception:
            where += [f"aten.{name}" for name in last if name]
            raise
        results = _in_own_memory(outputs, [*aliases, *program.constants])
        store.charge(sum(result.nbytes for result in results if type(result) is Tensor))
        if message.tape is not None:
            store.charge(TAPE_BYTES)
            self._namespace.put(message.tape, _Tape(plan.name, leaves, outputs, steps))
        if message.results or not called:
            self._keep(results, message)
            results = []
        if not called:
            return None
        lent = [self._namespace.lend(each) if type(each) is Tensor else each for each in results]
        return PlanOutcome(tuple(lent), tuple(gradients.sources(outputs, aliases)), rng)

    def _keep(self, results: Sequence[Any], message: RunPlan) -> None:
        for result, object_id, layout in with_ids(results, message.results, message.layouts or None):
            if layout and type(result) is not Tensor:
                raise OperationError("it gave no tensor where the client expected one")
            if object_id is not None:
                self._namespace.put(object_id, conform(result, layout, shares_memory=False) if layout else result)

    def _spoil(self, message: RunPlan, error: SyftError) -> None:
        """Mark as spoiled all that the failed run might have written to. The client assumes that it did."""
        objects = self._namespace.objects
        if type(plan := objects.get(message.plan)) is not Plan:
            # Without the plan its writes are unknown, but most plans that write at all write to their state.
            targets = [objects.get(each) for each in message.state]
        else:
            state = [objects.get(each) for each in message.state] or plan.state_tensors()
            given = [*map(objects.get, message.inputs), *state]
            routes = plan.program.routes_for(plan.training if message.training is None else message.training)
            targets = [given[position] for route in routes for position in route.written if position < len(given)]
        self._store.spoil([target for target in targets if isinstance(target, Tensor)], error)

    def _backward(self, message: PlanBackward, where: list[str]) -> None:
        self._stop_if_refused()
        tape = self._namespace.resolve(message.tape)
        if type(tape) is not _Tape:
            raise PlanError(f"object {message.tape!r} is not the tape of a plan's run")
        where[0] = f"the backward pass of the plan {tape.name!r}"
        if len(message.gradients) != len(tape.outputs) or any(at not in tape.leaves for at, _ in message.wanted):
            raise ProtocolError("it needs a gradient (or nil) for each result, and may want only tracked positions")
        # Autograd counts the writes that happened. It cannot see one that failed, or that was only recorded.
        self._store.check_readable(list(tape.leaves.values()))
        pairs = [pair for pair in zip(tape.outputs, message.gradients, strict=True) if pair[1] is not None]
        given = self._tensors([object_id for _, object_id in pairs if object_id is not None])
        outputs, leaves = [output for output, _ in pairs], [tape.leaves[position] for position, _ in message.wanted]
        if any(type(each) is not Tensor or each.shape != grad.shape for each, grad in zip(outputs, given, strict=True)):
            raise PlanError("each gradient must have the shape of the result that it belongs to")

        def before(number: int, _: Any) -> None:
            self._stop_if_refused()
            self._running[0] = number

        with contextlib.ExitStack() as stack:
            for node, number in tape.steps:
                stack.enter_context(node.register_prehook(functools.partial(before, number)))
            found = differentiate(outputs, given, leaves, keep_graph=True, create_graph=False)
        results = _in_own_memory(
            [torch.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True)], given
        )
        self._store.charge(sum(result.nbytes for result in results))
        for (_, object_id), result in zip(message.wanted, results, strict=True):
            self._namespace.put(object_id, result)


def _in_own_memory(values: Sequence[Any], others: Sequence[Tensor]) -> list[Any]:
    """The values outside autograd, each row-major and in memory of its own."""
    taken = {tensor.untyped_storage() for tensor in others}
    results = []
    for value in check_dense(values):
        if isinstance(value, Tensor):
            value, layout = value.detach(), row_major_layout(value.dtype, value.shape)
            if value.untyped_storage() in taken or not matches(value, layout.wire):
                value = layout.empty(value.device).copy_(value)
            taken.add(value.untyped_storage())
        results.append(value)
    return results
