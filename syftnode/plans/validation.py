"""The checks that a program passes once, when it is made or arrives. The interpreter relies on them."""

from collections.abc import Sequence
from typing import Any

import torch

from syftnode.ops import allowlist
from syftnode.plans import effects, numbers, structure
from syftnode.plans.parts import Input, Route, Slot, references
from syftnode.protocol import limits
from syftnode.protocol.errors import LimitError, PlanError
from syftnode.protocol.messages import Id, Operation, Ref

# Over all routes. A ResNet-152 has about 1,200 in its two modes, and an unrolled loop may have a few thousand.
OPERATIONS = 100_000
# Tracing makes at most 16 for each mode, and for inference.
ROUTES = 64
# Inputs, state and constants together, and a route's outputs. A transformer of a hundred layers has about 1,500.
TENSORS = 16_384
# Each dot in a state's name is a level of modules; real names have under 100 characters.
NAME_CHARACTERS = 256

_PLAIN = (type(None), bool, int, float, complex, str, torch.dtype, torch.device, torch.layout, torch.memory_format)


def within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise LimitError(f"a plan may have {limit:,} {what}, and this one has {count:,}; split it, or use fewer")


def check_name(name: str) -> str:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise PlanError("the names of a plan and of its state must be printable text")
    within(len(name), NAME_CHARACTERS, "characters in a name")
    return name


def check_plain(value: Any) -> None:
    if type(value) not in _PLAIN:
        raise PlanError(
            f"a plan cannot take, hold or return a {type(value).__name__}; "
            "use tensors, numbers and text, in lists, tuples and dicts"
        )
    if type(value) is torch.device and value.type != "cpu":
        raise PlanError(f"a plan cannot name the device {str(value)!r}; write 'cpu', which a node takes for its own")


def free_sizes(inputs: Sequence[Input]) -> int:
    free = {-size for each in inputs for size in each.shape if size < 0}
    if len(free) != max(free, default=0):
        raise PlanError("a plan's free sizes must be numbered -1, -2 and so on, with no gap")
    return len(free)


def check_program(
    inputs: Sequence[Input], state: Sequence[Slot], constants: int, routes: Sequence[Route], arguments: Any
) -> None:
    given = len(inputs) + len(state) + constants
    names = [check_name(name) for slot in state for name in slot.names]
    within(len(inputs) + len(names) + constants, TENSORS, "inputs, state tensors and constants")
    within(len({name[:at] for name in names for at, sign in enumerate(name) if sign == "."}), TENSORS, "modules")
    within(len(routes), ROUTES, "routes")
    within(sum(len(route.operations) + len(route.guard) for route in routes), OPERATIONS, "operations")
    within(max((len(each.shape) for each in inputs), default=0), limits.DIMENSIONS, "dimensions in an input")
    if not routes:
        raise PlanError("a plan needs at least one route")
    if len(set(names)) != len(names) or not all(slot.names for slot in state):
        raise PlanError("each tensor of a plan's state needs a name that no other has")
    if arguments is not None:
        _check_arguments(arguments, len(inputs))
    sizes = free_sizes(inputs)
    for route in routes:
        if any(each.name not in numbers.FUNCTIONS for each in route.guard):
            raise PlanError("a guard may only do arithmetic on sizes")
        _check_operations(route.guard, sizes)
        defined = _check_operations(route.operations, given)
        outputs = holes(route.output)
        within(len(outputs), TENSORS, "outputs")
        if not defined.issuperset(outputs):
            raise PlanError("the plan returns an id that nothing defines")
        if not effects.written(route.operations).isdisjoint(range(given - constants, given)):
            raise PlanError("the plan writes to one of its constants; make that tensor part of its state")


def holes(template: Any) -> list[Id]:
    """The ids in a template, whose other leaves must be plain values."""
    found = list(structure.leaves(template))
    for leaf in found:
        if type(leaf) is not Ref:
            check_plain(leaf)
    return [leaf.id for leaf in found if type(leaf) is Ref]


def _check_arguments(arguments: Any, inputs: int) -> None:
    ids = holes(arguments)
    if (
        type(arguments) is not tuple
        or [type(part) for part in arguments] != [tuple, dict]
        or len(ids) != inputs
        or set(ids) != set(range(inputs))
    ):
        raise PlanError("a plan's arguments must be a tuple and a dict that refer to each of its inputs once")


def _check_operations(operations: Sequence[Operation], given: int) -> set[Id]:
    """Returns the ids that are defined at the end."""
    defined: set[Id] = set(range(given))
    for number, operation in enumerate(operations):
        _check_form(operation, given)
        for value in (*operation.args, *(value for _, value in operation.kwargs)):
            for item in value if type(value) is list else (value,):
                if type(item) is not Ref:
                    check_plain(item)
        for each in references(operation):
            if each not in defined:
                raise PlanError(f"operation {number} ({operation.name}) reads the id {each!r} before it is defined")
        for result in operation.results:
            if result in defined:
                raise PlanError(f"operation {number} ({operation.name}) defines the id {result!r} a second time")
            if result is not None:
                defined.add(result)
    return defined


def _check_form(operation: Operation, given: int) -> None:
    name, args, results, keywords = operation[:4]
    if name in numbers.FUNCTIONS:
        if len(args) != numbers.OPERANDS[name] or keywords or len(results) != 1 or results[0] is None:
            raise PlanError(f"{name} takes {numbers.OPERANDS[name]} numbers, and its one result needs an id")
        return
    op, kwargs = allowlist.find(name), dict(keywords)
    if len(args) > len(op.places) or len(kwargs) != len(keywords) or not kwargs.keys() <= op.places.keys():
        raise PlanError(f"{op} takes the arguments {', '.join(op.places)}, and the plan gives it others")
    if op.single and len(results) > 1:
        raise PlanError(f"{op} has one result, and the plan names {len(results)}")
    if op.relayouts and any(type(each) is int and 0 <= each < given for each in effects.written_by(operation)):
        raise PlanError(f"{op} would change the shape of the plan's input or state in place; use a view instead")
