"""torch.export's graph as a list of Operations.

Ids are provisional here: "x0" is an input, "t0" one of the subject's tensors, "c0" a literal, and a number a result.
"""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from syftnode.ops import allowlist
from syftnode.ops.internals import OpOverload
from syftnode.plans import numbers, structure
from syftnode.plans.parts import references
from syftnode.plans.tracing import internals
from syftnode.plans.tracing.capture import Capture
from syftnode.protocol.errors import PlanError
from syftnode.protocol.messages import Id, Operation, Ref

# These tell torch's compiler something, and a plan's own checks cover it.
_HINTS = frozenset({"_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size"})
_SIZES = frozenset({"sym_size.int", "sym_numel"})
_RENAMED = {"lift_fresh_copy": "clone", "lift_fresh": "clone", "detach_": "detach"}
_NUMBERS = {"sym_int": "trunc", "_sym_sqrt": "sqrt", "and_": "and", "or_": "or", "not_": "not"}


class Lowered(NamedTuple):
    operations: list[Operation]
    output: Any
    formulas: dict[Id, Any]  # for each number among the results, its value in terms of the trace's sizes
    shapes: list[tuple[Any, ...]]  # the inputs', as the trace left them


class _Lowering:
    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.formulas: dict[Id, Any] = {}
        self._ids = itertools.count()

    def emit(self, name: str, *args: Any) -> Ref:
        result = next(self._ids)
        self.operations.append(Operation(name, args, (result,)))
        return Ref(result)

    def graph(self, module: Any, given: Sequence[Any], with_grad: bool) -> Any:
        values: dict[Any, Any] = {}
        placeholders = iter(given)

        def look_up(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [look_up(item) for item in value]
            return values[value] if isinstance(value, torch.fx.Node) else value

        for node in module.graph.nodes:
            if node.op == "placeholder":
                values[node] = next(placeholders)
            elif node.op == "get_attr":
                values[node] = getattr(module, node.target)
            elif node.op == "output":
                return look_up(node.args[0])
            elif node.target is operator.getitem:
                values[node] = values[node.args[0]][node.args[1]]
            elif isinstance(node.target, OpOverload):
                kwargs = {name: look_up(value) for name, value in node.kwargs.items() if name != "pin_memory"}
                values[node] = self._operator(node, look_up(node.args), kwargs, with_grad)
            else:
                values[node] = self._python(node, look_up(node.args))
            if isinstance(value := node.meta.get("val"), tuple(numbers.KINDS)) and type(values[node]) is Ref:
                self.formulas[values[node].id] = internals.expression(value)

    def _python(self, node: Any, args: list[Any]) -> Any:
        name = node.target.__name__
        if name == internals.SET_GRAD:
            return self.graph(args[1], args[2:], args[0])
        if name == "sym_sum":
            return functools.reduce(functools.partial(self.emit, "number.add"), structure.leaves(args))
        if name == "sym_ite" and args[1:] == [1, 0]:  # how torch reads a truth value, as in `torch._check(b.item())`
            return self.emit("number.add", args[0], 0)
        known = numbers.PREFIX + _NUMBERS.get(name, name.removeprefix("sym_"))
        if numbers.OPERANDS.get(known) != len(args):
            raise PlanError(f"it uses {name}, which a plan cannot hold; write that part with tensor operators")
        return self.emit(known, *args)

    def _operator(self, node: Any, args: list[Any], kwargs: dict[str, Any], with_grad: bool) -> Any:
        name = allowlist.describe(node.target).name
        if name in _HINTS:
            return None
        if name == "_assert_scalar":
            return self.emit("number.check", args[0])
        op = allowlist.find(_RENAMED.get(name, name))
        # A result that is an argument keeps that argument's id, and so its place in autograd's graph.
        returned = [place and allowlist.at(place, args, kwargs) for place in op.returned]
        if not with_grad and not op.relayouts:
            tensors = set(references(Operation(name, tuple(args), (), tuple(kwargs.items()))))
            detached = {
                each: self.emit("detach", Ref(each)) for each in sorted(tensors - self.formulas.keys(), key=str)
            }
            args, kwargs = structure.fill((args, kwargs), lambda x: detached.get(x.id, x) if type(x) is Ref else x)
        if returned and all(returned):
            flat, results = returned, []
        else:
            several = isinstance(node.meta.get("val"), list | tuple)
            results = [next(self._ids) for _ in (op.flatten(node.meta["val"]) if several else op.returned)]
            flat = [Ref(each) for each in results]
        self.operations.append(Operation(op.name, tuple(args), tuple(results), tuple(kwargs.items())))
        return op.unflatten(flat)


def lower(capture: Capture, inputs: int, literals: list[torch.Tensor]) -> Lowered:
    """`literals` gathers the tensors that the code wrote out, each once, over all of a plan's traces."""
    exported, lowering = capture.exported, _Lowering()
    given, shapes, users = [], [], itertools.count()
    placeholders = [node for node in exported.graph.nodes if node.op == "placeholder"]
    for node, spec in zip(placeholders, exported.graph_signature.input_specs, strict=True):
        if spec.target is not None:
            if not all(map(is_literal, node.users)):
                raise PlanError("it uses a tensor in a way that tracing cannot follow; make that tensor an input")
            given.append(Ref(f"c{_literal(exported.constants[spec.target], literals)}"))
        elif (position := next(users)) < inputs:
            given.append(Ref(f"x{position}"))
            shapes.append(tuple(node.meta["val"].shape))
        else:
            given.append(Ref(f"t{position - inputs}"))
    outputs = lowering.graph(exported.graph_module, given, True)
    output = structure.put_together(capture.output, outputs)
    return Lowered(prune(lowering.operations, output), output, lowering.formulas, shapes)


def is_literal(node: torch.fx.Node) -> bool:
    """Whether the node stands for a tensor that the code wrote out."""
    return str(node.target).startswith("aten.lift_fresh")


def _literal(tensor: torch.Tensor, literals: list[torch.Tensor]) -> int:
    def content(each: torch.Tensor) -> Any:
        return each.dtype, each.shape, each.reshape(-1).view(torch.uint8).numpy().tobytes()

    tensor = tensor.detach().clone(memory_format=torch.contiguous_format)
    for position, known in enumerate(literals):
        if known.shape == tensor.shape and content(known) == content(tensor):
            return position
    literals.append(tensor)
    return len(literals) - 1


def prune(operations: Sequence[Operation], output: Any) -> list[Operation]:
    """Without the arithmetic on sizes that nothing reads. All else stays, since it may draw, write or fail."""
    needed = {leaf.id for leaf in structure.leaves(output) if type(leaf) is Ref}
    kept = []
    for operation in reversed(operations):
        is_pure = operation.name in _SIZES or (operation.name in numbers.FUNCTIONS and operation.name != "number.check")
        if not is_pure or not needed.isdisjoint(operation.results):
            kept.append(operation)
            needed.update(references(operation))
    return kept[::-1]


def renamed(operations: Sequence[Operation], output: Any, values: dict[Id, Any], first: int) -> tuple[Any, Any]:
    """With `values` in the place of those ids, and the other results numbered in order from `first`."""
    values, ids = dict(values), itertools.count(first)

    def change(template: Any) -> Any:
        return structure.fill(template, lambda leaf: values.get(leaf.id, leaf) if type(leaf) is Ref else leaf)

    result = []
    for name, args, results, kwargs, *_ in operations:
        args, kwargs = change((args, kwargs))
        if results and all(each in values for each in results):
            continue
        fresh = tuple(next(ids) for _ in results)
        values.update((old, Ref(new)) for old, new in zip(results, fresh, strict=True) if old is not None)
        result.append(Operation(name, args, fresh, kwargs))
    return tuple(result), change(output)
