"""A program as text for people: its listing, and the errors that say what it takes."""

from collections.abc import Sequence
from typing import Any

import torch

from syftnode.plans import numbers, structure
from syftnode.plans.parts import Input, Route
from syftnode.protocol.messages import Id, Operation, Ref

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "and": "and", "or": "or"},
}
_LONGEST_CONDITION = 400


class _Word(str):
    __repr__ = str.__str__


def _size(size: int) -> str:
    return str(size) if size >= 0 else "batch" if size == -1 else f"size{-size}"


def tensor_type(dtype: torch.dtype, shape: Sequence[int]) -> str:
    return f"{str(dtype).removeprefix('torch.')}[{', '.join(map(_size, shape))}]"


def found(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return f"a {type(value).__name__}"


def _signature(inputs: Sequence[Input]) -> str:
    return ", ".join(f"x{position}: {tensor_type(*each)}" for position, each in enumerate(inputs))


def misfit(inputs: Sequence[Input], position: int, value: Any) -> str:
    return (
        f"this plan takes ({_signature(inputs)}), and x{position} has another shape or dtype: it is {found(value)}; "
        "convert it, or build the plan again for such an input, or with -1 in args_shape for a size that varies"
    )


def no_route(inputs: Sequence[Input], routes: Sequence[Route], given: Sequence[Any], training: bool) -> str:
    mode = "training" if training else "eval"
    conditions = [
        condition(route.guard) for route in routes if route.training in (None, training) and not route.inference
    ]
    if not conditions:
        return f"this plan's code could not be traced in {mode} mode; build it in that mode to see why"
    return (
        f"in {mode} mode this plan takes ({_signature(inputs)}) only if {' or '.join(conditions)}, which rules out "
        f"the shapes {', '.join(map(found, given))}; build it again for inputs of those shapes"
    )


def _text(value: Any, names: dict[Id, str]) -> str:
    def word(leaf: Any) -> Any:
        return _Word(names.get(leaf.id) or f"v{leaf.id!r}") if type(leaf) is Ref else leaf

    return repr(structure.fill(value, word))


def _expression(operation: Operation, names: dict[Id, str]) -> str:
    args = [_text(value, names) for value in operation.args]
    sign = _INFIX.get(operation.name.removeprefix(numbers.PREFIX)) if operation.name in numbers.FUNCTIONS else None
    if sign:
        return f" {sign} ".join(args)
    keywords = [f"{name}={_text(value, names)}" for name, value in operation.kwargs]
    return f"{operation.name}({', '.join(args + keywords)})"


def condition(guard: Sequence[Operation]) -> str:
    names: dict[Id, str] = {}
    text = ""
    for operation in guard:
        for value in operation.args:
            if type(value) is Ref and type(value.id) is int and value.id not in names:
                names[value.id] = _size(~value.id)
        text = _expression(operation, names)
        text = text if len(text) <= _LONGEST_CONDITION else text[:_LONGEST_CONDITION] + "..."
        names.update((result, f"({text})") for result in operation.results if result is not None)
    return text


def listing(name: str, program: Any) -> str:
    """A `Program`, written like a Python function."""
    words = [f"x{position}" for position in range(len(program.inputs))]
    lines = [f"def {name}({_signature(program.inputs)}):"]
    for slot in program.state:
        words.append(f"self.{slot.name}")
        kind = "parameter" if slot.parameter else "buffer"
        lines.append(f"    {kind} {' = '.join(slot.names)}: {tensor_type(slot.dtype, slot.shape)}")
    for position, constant in enumerate(program.constants):
        words.append(f"c{position}")
        values = f" = {constant.tolist()}" if 0 < constant.numel() <= 8 else ""
        lines.append(f"    constant c{position}: {found(constant)}{values}")
    names: dict[Id, str] = dict(enumerate(words))
    for route in program.routes:
        mode = {None: "", True: "training", False: "not training"}[route.training]
        when = [part for part in (mode, "autograd is off" * route.inference, condition(route.guard)) if part]
        if when:
            lines.append(f"    if {' and '.join(f'({part})' for part in when) if len(when) > 1 else when[0]}:")
        indent = " " * (8 if when else 4)
        for operation in route.operations:
            results = ", ".join("_" if each is None else _text(Ref(each), names) for each in operation.results)
            lines.append(f"{indent}{results}{' = ' if results else ''}{_expression(operation, names)}")
        lines.append(f"{indent}return {_text(route.output, names)}")
    return "\n".join(lines)
