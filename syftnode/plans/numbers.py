"""Arithmetic on sizes and other plain numbers: the only operations in a plan that are not aten's.

They have Python's meaning, but an integer must fit 64 bits, so that no short plan can compute an enormous one.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from syftnode.protocol.errors import PlanError

PREFIX = "number."

# The symbolic kinds appear when a plan is called while another is being built.
KINDS = frozenset({int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool})


def _power(base: Any, exponent: Any) -> Any:
    if type(base) is int and type(exponent) is int and abs(base) > 1 and exponent > 64:
        raise OverflowError
    return base**exponent


def _check(condition: Any) -> bool:
    if not condition:
        raise PlanError("these inputs' values break an assumption that the plan was built on; print it to see which")
    return True


_UNARY: dict[str, Callable[..., Any]] = {
    "neg": operator.neg,
    "abs": abs,
    "not": torch.sym_not,
    "float": torch.sym_float,
    "trunc": torch.sym_int,
    "floor": math.floor,
    "ceil": math.ceil,
    "round": round,
    "sqrt": torch.sym_sqrt,
    "check": _check,
}
_BINARY: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "truediv": operator.truediv,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "pow": _power,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "and": operator.and_,
    "or": operator.or_,
}


def _bounded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*operands: Any) -> Any:
        if not KINDS.issuperset(map(type, operands)):
            raise PlanError(f"{PREFIX}{name} takes numbers; use an aten operator for tensors")
        try:
            result = function(*operands)
            if type(result) is complex or (type(result) is int and not -(2**63) <= result < 2**63):
                raise OverflowError
        except (ArithmeticError, ValueError, TypeError):
            raise PlanError(f"{PREFIX}{name} has no real 64-bit result for these inputs; check their sizes") from None
        return result

    return call


FUNCTIONS = {PREFIX + name: _bounded(name, function) for name, function in (_UNARY | _BINARY).items()}
OPERANDS = {PREFIX + name: 1 if name in _UNARY else 2 for name in _UNARY | _BINARY}
