"""The two ways to run a plan on a node: in one message, or operator by operator on pointers."""

from collections.abc import Sequence
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.ops.allowlist import Operator, instances
from syftnode.ops.layout import READ_ONLY, Layout
from syftnode.ops.randomness import as_state, state_of
from syftnode.plans import Program
from syftnode.plans.interpreter import PreparedRoute
from syftnode.protocol.errors import PlacementError, PlanError
from syftnode.serde import simplify
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.pointer.handle import Handle, Location
from syftnode.tensors.pointer.tensor import PointerTensor, PrivateTensor, bring_to
from syftnode.tensors.programs.messages import PlanBackward, RunPlan
from syftnode.tensors.programs.prediction import predict_run, row_major_layout

_DIRECT = (PointerTensor, PrivateTensor)
_WORK = 2**18  # Enough to flush the outbox, so that the node starts the plan at once.


def run_stepwise(program: Program, route: PreparedRoute, inputs: Sequence[Any], state: Sequence[Any]) -> list[Any]:
    """Run in the client, on any kind of tensor. With pointers, constants and new tensors are sent to their node."""
    location = next((each.location for each in (*inputs, *state) if type(each) in _DIRECT), None)
    if location is None:
        return program.run(route, inputs, state)
    constants = set(map(id, program.constants))
    sent: dict[int, Any] = {}

    def bring(leaf: Any) -> Any:
        if id(leaf) in constants and id(leaf) not in sent:
            sent[id(leaf)] = PointerTensor.from_local(leaf, location)
        return sent.get(id(leaf), leaf)

    def call(op: Operator, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if constants:
            args, kwargs = internals.tree_map(bring, (args, kwargs))
        result = op.call(*args, **kwargs)
        is_made_here = type(result) is torch.Tensor and not instances(torch.Tensor, args, kwargs)
        return PointerTensor.from_local(result, location) if is_made_here else result

    return program.run(route, inputs, state, call)


def check_placement(location: Location, tensors: Sequence[Any]) -> None:
    for tensor in tensors:
        if not isinstance(tensor, TensorLayer):
            raise PlacementError(
                f"this plan is on node {location.id!r}, and a local tensor is never sent by accident; "
                "call .send(node) on it first"
            )
        if type(tensor) in _DIRECT and tensor.location is not location:  # type: ignore[attr-defined]
            raise PlacementError(
                f"this plan is on node {location.id!r}, and one of its tensors is on another node or connection; "
                "move() that first"
            )


def run_remotely(
    plan: Handle, program: Program, route: PreparedRoute, inputs: Sequence[Any], state: Sequence[Any], training: bool
) -> Sequence[Any]:
    tensors = [*inputs, *state]
    is_plain = all(type(tensor) is PointerTensor and tensor._handle.location is plan.location for tensor in tensors)
    if not is_plain:
        check_placement(plan.location, tensors)
    tracked = (
        tuple([at for at, tensor in enumerate(tensors) if tensor.requires_grad]) if torch.is_grad_enabled() else ()
    )
    # A node records single operators on private tensors. And only the client can apply autocast, or tell autograd of a
    # write to a tensor that it tracks.
    if not is_plain or torch.is_autocast_enabled("cpu") or (tracked and not set(tracked).isdisjoint(route.written)):
        return run_stepwise(program, route, inputs, state)
    run = _RemoteCall(plan, program, route, tensors, tracked, training)
    outputs = _Differentiable.apply(run, *[tensors[position] for position in tracked]) if tracked else run.start()
    for position in route.written:
        if position < len(inputs):
            torch.autograd.graph.increment_version(tensors[position])
    return outputs


class _RemoteCall:
    def __init__(
        self,
        plan: Handle,
        program: Program,
        route: PreparedRoute,
        tensors: Sequence[Any],
        tracked: tuple[int, ...],
        training: bool,
    ) -> None:
        self.location = location = plan.location
        self.tracked = tracked
        self.tape = Handle(location, next(location.channel.ids)) if tracked else None
        self.sources: Sequence[tuple[int, ...]] = ()
        self._may_draw = route.may_draw
        is_refused = any(tensors[position]._handle.layout.flags & READ_ONLY for position in route.written)
        self._prediction = None if is_refused else predict_run(program, route, tensors, tracked)
        ids, count = tuple([tensor._handle.id for tensor in tensors]), len(program.inputs)
        tape = self.tape.id if self.tape else None
        self._message = RunPlan(plan.id, ids[:count], (), training, ids[count:], tape=tape, tracked=tracked)

    def start(self) -> Sequence[Any]:
        location, channel, expected = self.location, self.location.channel, self._prediction
        if expected is None or expected.draws is None:
            rng = state_of(torch.default_generator) if self._may_draw else None
            outcome = channel.ask(self._message._replace(rng=rng))
            if rng:
                torch.default_generator.set_state(as_state(outcome.rng))
            results, self.sources = outcome.results, outcome.sources
        else:
            results = [Handle(location, next(channel.ids), x) if type(x) is Layout else x for x in expected.outputs]
            message = self._message._replace(
                results=tuple([each.id if type(each) is Handle else None for each in results]),
                layouts=tuple([each.layout.wire if type(each) is Handle else None for each in results]),
                rng=state_of(torch.default_generator) if expected.draws else None,
            )
            channel.post(simplify(message), _WORK)
            if expected.draws:
                expected.replay_draws()
            self.sources = expected.sources
        return [PointerTensor.from_handle(each) if type(each) is Handle else each for each in results]


class _Differentiable(torch.autograd.Function):
    """The node keeps its own graph of the run, the tape, for as long as autograd keeps this call's saved tensors."""

    @staticmethod
    def forward(ctx: Any, run: _RemoteCall, *leaves: torch.Tensor) -> tuple[Any, ...]:
        outputs = run.start()
        token: Any = torch.empty(0, device="cpu")
        token.tape = run.tape
        ctx.save_for_backward(token)
        ctx.set_materialize_grads(False)
        ctx.tape, ctx.location, ctx.tracked, ctx.sources = token.tape.id, run.location, run.tracked, run.sources
        ctx.shapes = [(leaf.dtype, leaf.shape) for leaf in leaves]
        constant = [output for output, found in zip(outputs, run.sources, strict=True) if not found]
        ctx.mark_non_differentiable(*[output for output in constant if isinstance(output, torch.Tensor)])
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        (_token,) = ctx.saved_tensors  # This raises, as torch does, once an earlier backward pass has freed the graph.
        if torch.is_grad_enabled():
            raise PlanError(
                "a plan that ran in one message has no second derivative; for create_graph=True, "
                "call pointer_plan.stepwise(...) instead"
            )
        location, channel = ctx.location, ctx.location.channel
        given = [bring_to(g, location) if g is not None and at else None for g, at in zip(gradients, ctx.sources)]  # noqa: B905
        if any(type(gradient) is PrivateTensor for gradient in given):
            raise PlanError(
                "this plan ran on public inputs in one message, and its gradient is private; "
                "call pointer_plan.stepwise(...) instead"
            )
        reached = {
            at for gradient, found in zip(given, ctx.sources, strict=True) if gradient is not None for at in found
        }
        handles = {
            position: Handle(location, next(channel.ids), row_major_layout(*shape))
            for position, shape in zip(ctx.tracked, ctx.shapes, strict=True)
            if position in reached
        }
        ids = tuple([None if gradient is None else gradient._handle.id for gradient in given])
        if handles:
            wanted = tuple([(position, handle.id) for position, handle in handles.items()])
            channel.post(simplify(PlanBackward(ctx.tape, ids, wanted)), _WORK)
        return None, *[PointerTensor.from_handle(handles[at]) if at in handles else None for at in ctx.tracked]
