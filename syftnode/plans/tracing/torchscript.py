"""Runs a TorchScript graph from Python, node by node, so that it can be traced like any other code.

TorchScript's own interpreter turns every size into a plain integer, which would fix the batch size.
"""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from syftnode.plans import numbers, structure
from syftnode.plans.tracing import internals
from syftnode.protocol.errors import PlanError


def _raise(message: Any = "", *_: Any) -> None:
    raise PlanError(f"its TorchScript code raised: {message}; check that it takes inputs of these shapes")


def _append(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items


def _divide(left: Any, right: Any, rounding: str | None = None) -> Any:
    return left // right if rounding == "floor" else torch.sym_int(left / right) if rounding else left / right


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


def _same(value: Any) -> Any:
    return value


# These apply to any arguments. A traced module wraps each size in a tensor, and here it stays a number.
_ALWAYS: dict[str, Callable[..., Any]] = {
    "size": lambda tensor, *dimension: tensor.size(*dimension) if dimension else list(tensor.shape),
    "dim": lambda tensor: tensor.dim(),
    "numel": lambda tensor: tensor.numel(),
    "len": lambda value: value.shape[0] if isinstance(value, torch.Tensor) else len(value),
    "dtype": lambda tensor: tensor.dtype,
    "device": lambda tensor: tensor.device,
    "type": lambda device: device.type,
    "requires_grad": lambda tensor: tensor.requires_grad,
    "is_grad_enabled": torch.is_grad_enabled,
    "is_autocast_enabled": lambda *_: False,
    "is_nested": lambda tensor: tensor.is_nested,
    "is_floating_point": lambda tensor: tensor.is_floating_point(),
    "Int": lambda value: torch.sym_int(_number(value)),
    "Float": lambda value: torch.sym_float(_number(value)),
    "Bool": bool,
    "ScalarImplicit": _number,
    "NumToTensor": _same,
    "unchecked_cast": _same,
    "Uninitialized": lambda: None,
    "warn": lambda *_: None,
    "RaiseException": _raise,
    "format": lambda text, *_: text,
    "ListConstruct": lambda *items: list(items),
    "TupleConstruct": lambda *items: items,
    "DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "ListUnpack": _same,
    "TupleUnpack": _same,
    "TupleIndex": operator.getitem,
    "__getitem__": operator.getitem,
    "__contains__": operator.contains,
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "__not__": operator.not_,
    "__range_length": lambda start, stop, step: len(range(start, stop, step)),
    "__derive_index": lambda index, start, step: start + index * step,
    "append": _append,
    "list": list,
}

# These apply when no argument is a tensor.
_PLAIN: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "mul", "floordiv", "pow")},
    "add": lambda left, right, scale=1: left + (right if scale == 1 else right * scale),
    "sub": lambda left, right, scale=1: left - right * scale,
    "div": _divide,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "sqrt": torch.sym_sqrt,
    "all": all,
    "any": any,
    "__and__": operator.and_,
    "__or__": operator.or_,
    "slice": lambda items, *bounds: items[slice(*bounds)],
}


class _GraphRunner:
    def __init__(self, constants: dict[int, Any]) -> None:
        self._constants = constants
        self._values: dict[int, Any] = {}

    def block(self, block: Any, given: Sequence[Any]) -> list[Any]:
        self._define(block.inputs(), given)
        for node in block.nodes():
            result = self._node(node, [self._values[each.unique()] for each in node.inputs()])
            several = node.outputsSize() > 1 or node.kind().endswith(("If", "Loop", "Unpack"))
            self._define(node.outputs(), result if several else [result][: node.outputsSize()])
        return [self._values[each.unique()] for each in block.outputs()]

    def _define(self, names: Any, values: Sequence[Any]) -> None:
        self._values.update(zip([name.unique() for name in names], values, strict=True))

    def _node(self, node: Any, args: list[Any]) -> Any:
        space, name = node.kind().split("::")
        if name == "Constant":
            return self._constants.get(node.output().unique())
        if name == "GetAttr":
            return getattr(args[0], node.s("name"))
        if name == "If":
            return self.block(list(node.blocks())[0 if args[0] else 1], ())
        if name == "Loop":
            limit, going, *carried = args
            for index in range(limit):
                if not going:
                    break
                going, *carried = self.block(next(node.blocks()), [index, *carried])
            return carried
        if name in _ALWAYS:
            return _ALWAYS[name](*args)
        if name in _PLAIN and not any(isinstance(arg, torch.Tensor) for arg in args):
            return _PLAIN[name](*args)
        if space != "aten":
            raise PlanError(f"its TorchScript code uses {node.kind()}; build the plan from the original module")
        overload, formal = internals.script_operator(node)
        args = [_as_declared(arg, str(each.type)) for arg, each in zip(args, formal, strict=True)]
        keywords = {each.name: arg for arg, each in zip(args, formal, strict=True) if each.kwarg_only}
        return overload(*args[: len(args) - len(keywords)], **keywords)


def _as_declared(value: Any, kind: str) -> Any:
    if kind == "Tensor" and type(value) in numbers.KINDS:
        is_float = isinstance(value, float | torch.SymFloat)
        return torch.scalar_tensor(value, dtype=torch.float64 if is_float else torch.int64)
    return value


def _constants(block: Any, found: dict[int, Any]) -> dict[int, Any]:
    for node in block.nodes():
        if node.kind() == "prim::Constant":
            # One that names a function is left over from inlining, and has no value.
            with contextlib.suppress(RuntimeError):
                value = node.output().toIValue()
                is_number = isinstance(value, torch.Tensor) and not value.dim()
                is_number = is_number and value.dtype in (torch.int64, torch.float64)
                found[node.output().unique()] = value.item() if is_number else value
        for inner in node.blocks():
            _constants(inner, found)
    return found


def as_python(function: Any) -> Callable[..., Any]:
    """A Python function for a TorchScript module or function. Any other code is returned unchanged."""
    if not isinstance(function, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return function
    is_module = isinstance(function, torch.jit.ScriptModule)
    graph = function.inlined_graph
    constants = _constants(graph, {})
    method: Any = getattr(function, "forward", function)
    formal = method.schema.arguments[is_module:]

    def run(*args: Any, **kwargs: Any) -> Any:
        rest = [kwargs.pop(each.name, each.default_value) for each in formal[len(args) :]]
        if kwargs:
            raise PlanError(f"its TorchScript code takes no argument {next(iter(kwargs))!r}")
        # The code may append to a constant list.
        fresh = structure.fill(constants, _same)
        return _GraphRunner(fresh).block(graph, [function] * is_module + [*args, *rest])[0]

    return run
