"""A Program is a plan without its state: immutable, checked, and callable as a function of state and inputs."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import torch

from syftnode.plans import printing, structure, validation, wire
from syftnode.plans.interpreter import Call, PreparedRoute, interpret
from syftnode.plans.parts import Input, Route, Slot
from syftnode.protocol.errors import PlanError
from syftnode.serde.codecs import find_codec
from syftnode.serde.memory import bytes_of
from syftnode.serde.registry import Writer


class Program:
    def __init__(
        self,
        inputs: Sequence[Input],
        routes: Sequence[Route],
        state: Sequence[Slot] = (),
        constants: Sequence[torch.Tensor] = (),
        arguments: Any = None,
    ) -> None:
        """`arguments` is the template of a call's `(args, kwargs)`, or None if it gives just the inputs in order."""
        validation.check_program(inputs, state, len(constants), routes, arguments)
        self.inputs, self.routes, self.state = tuple(inputs), tuple(routes), tuple(state)
        self.constants, self.arguments = tuple(constants), arguments
        self._free = validation.free_sizes(inputs)
        self._prepared = [PreparedRoute(route, len(inputs) + len(state)) for route in routes]

    def __call__(self, state: Sequence[torch.Tensor], args: Sequence[Any], training: bool, /, **kwargs: Any) -> Any:
        """The outputs for this state, which has one tensor for each of `self.state`. It works under torch.func."""
        inputs = self.flatten(args, kwargs)
        route = self.choose(inputs, state, training)
        return structure.put_together(route.template, self.run(route, inputs, state))

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """A call's inputs, in order."""
        if self.arguments is None and not kwargs:
            return args
        positional, keywords = self.arguments or (None, {})
        found: list[Any] = [None] * len(self.inputs)
        structure.match(keywords, kwargs, found, "the call's kwargs")
        structure.match(positional, args, found, "the call's args")
        return found

    def choose(self, inputs: Sequence[Any], state: Sequence[Any], training: bool) -> PreparedRoute:
        """The route for these tensors. Raises if they break an assumption of the trace."""
        sizes = self._sizes(inputs)
        self.check_state(state)
        for route in self.routes_for(training):
            if (not route.inference or _is_inference([*inputs, *state])) and route.admits(sizes):
                return route
        raise PlanError(printing.no_route(self.inputs, self.routes, inputs, training))

    def routes_for(self, training: bool) -> list[PreparedRoute]:
        return [route for route in self._prepared if route.training in (None, training)]

    def check_state(self, state: Sequence[Any]) -> None:
        if len(state) != len(self.state):
            raise PlanError(f"this plan's state has {len(self.state)} tensors, and it was given {len(state)}")
        for slot, tensor in zip(self.state, state, strict=True):
            if not isinstance(tensor, torch.Tensor) or tensor.shape != slot.shape or tensor.dtype is not slot.dtype:
                raise PlanError(
                    f"this plan's {slot.name!r} must be {printing.tensor_type(slot.dtype, slot.shape)}, "
                    f"not {printing.found(tensor)}; build the plan again for another shape or dtype"
                )

    def run(
        self, route: PreparedRoute, inputs: Sequence[Any], state: Sequence[Any], call: Call | None = None
    ) -> list[Any]:
        """The flat outputs of the route that `choose` gave for these tensors."""
        given = [*inputs, *state, *self.constants]
        for position, tensor in enumerate(inputs):
            # The trace saw contiguous inputs, and may rely on their strides.
            if not tensor.is_contiguous() and position not in route.written:
                given[position] = tensor.contiguous()
        return interpret(route.body, dict(enumerate(given)), route.outputs, call)

    def _sizes(self, inputs: Sequence[Any]) -> list[int]:
        if len(inputs) != len(self.inputs):
            raise PlanError(f"this plan takes {len(self.inputs)} tensors, and it was given {len(inputs)}")
        sizes: list[Any] = [None] * self._free
        for position, (expected, tensor) in enumerate(zip(self.inputs, inputs, strict=True)):
            if not _fits(expected, tensor, sizes):
                raise PlanError(printing.misfit(self.inputs, position, tensor))
        return sizes

    @cached_property
    def written(self) -> frozenset[str]:
        """The names of the state tensors that some route may write to."""
        first = len(self.inputs)
        positions = {at - first for route in self._prepared for at in route.written if at >= first}
        return frozenset(name for at in positions for name in self.state[at].names)

    @cached_property
    def digest(self) -> str:
        """A SHA-256 of the operations, guards, constants and signature; not of the state's values."""
        tree = (
            wire.write_code(Writer(), self.inputs, self.routes, self.arguments),
            [(slot.names, str(slot.dtype), slot.shape, slot.parameter, slot.persistent) for slot in self.state],
            [(str(constant.dtype), tuple(constant.shape)) for constant in self.constants],
        )
        digest = hashlib.sha256(find_codec("msgpack", limit=None).encode(tree))
        for constant in self.constants:
            digest.update(bytes_of(constant.contiguous()))
        return digest.hexdigest()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __str__(self) -> str:
        return printing.listing("plan", self)


def _is_inference(tensors: Sequence[Any]) -> bool:
    return (
        not torch.is_grad_enabled()
        and not torch.is_autocast_enabled("cpu")
        and all(type(tensor) in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)
    )


def _fits(expected: Input, tensor: Any, sizes: list[Any]) -> bool:
    """Notes the free sizes in `sizes` as it meets them."""
    if (
        not isinstance(tensor, torch.Tensor)
        or tensor.dtype is not expected.dtype
        or tensor.dim() != len(expected.shape)
    ):
        return False
    for wanted, size in zip(expected.shape, tensor.shape, strict=True):
        if wanted < 0:
            if sizes[~wanted] is None:
                sizes[~wanted] = size
            wanted = sizes[~wanted]
        if size != wanted:
            return False
    return True
