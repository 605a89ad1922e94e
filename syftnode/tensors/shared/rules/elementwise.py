"""Arithmetic, comparison and logic, element by element."""

from collections.abc import Callable
from typing import Any

import torch

from syftnode.protocol.errors import EncodingError, OperationError, OperatorNotAllowedError
from syftnode.tensors.decompositions import add_derived, whole_power
from syftnode.tensors.shared.arithmetic import ONE, ZERO, add, combine, multiply, subtract
from syftnode.tensors.shared.comparison import differ, equal, extreme, less, negated, rectified, select
from syftnode.tensors.shared.division import divide
from syftnode.tensors.shared.rules.common import aten, cast, dtype_of, exact, numbers_only, rule, truth
from syftnode.tensors.shared.secret import Secret
from syftnode.tensors.shared.tensor import AdditiveSharingTensor as Shared
from syftnode.tensors.shared.tensor import value
from syftnode.tensors.shared.values import Value, bound_of, group_of, lift, public

add_derived(Shared)


def _either(first: Value, second: Value) -> Secret:
    return combine((1, first), (1, second), (-1, multiply(first, second)), proven=1)


@rule("add.Tensor add.Scalar")
def _add(x: Any, y: Any, alpha: Any = 1) -> Shared:
    if dtype_of(x, y) is torch.bool:
        return Shared.of(_either(value(x), value(y)) if alpha else combine((1, value(x)), (0, value(y))), torch.bool)
    return Shared.of(combine((1, value(x)), (int(public(alpha)), value(y))))


@rule("sub.Tensor sub.Scalar")
def _subtract(x: Any, y: Any, alpha: Any = 1) -> Shared:
    numbers_only("subtraction", x, y)
    return Shared.of(combine((1, value(x)), (-int(public(alpha)), value(y))))


@rule("neg")
def _negate(x: Shared) -> Shared:
    numbers_only("negation", x)
    return Shared.of(combine((-1, x.secret())))


@rule("mul.Tensor mul.Scalar")
def _multiply(x: Any, y: Any) -> Shared:
    return Shared.of(multiply(value(x), value(y)), dtype_of(x, y))


@rule("pow.Tensor_Scalar")
def _power(x: Shared, exponent: Any) -> Shared:
    if int(public(exponent)) < 0:
        raise OperationError("integers have no negative powers; call fix_precision() before share()")
    result = whole_power(x.secret(), exponent, multiply) if exponent else lift(ONE, x.group).expand(x.shape)
    return Shared.of(result, dtype_of(x, exponent))


rule("pow_.Scalar")(lambda x, exponent: aten.copy_(x, _power(x, exponent)))


def _divide(x: Any, y: Any, floor: bool) -> tuple[Secret, Secret]:
    numbers_only("division", x, y)
    return divide(value(x), value(y), floor)


@rule("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _quotient(x: Any, y: Any, *, rounding_mode: str | None = None) -> Shared:
    if rounding_mode not in ("floor", "trunc"):
        raise EncodingError(
            "`/` gives fractions, and shares hold integers; use `//`, or fix_precision() before share()"
        )
    return Shared.of(_divide(x, y, rounding_mode == "floor")[0])


rule("floor_divide_.Tensor floor_divide_.Scalar")(lambda x, y: aten.copy_(x, torch.floor_divide(x, y)))
rule("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")(lambda x, y: Shared.of(_divide(x, y, True)[1]))
rule("fmod.Tensor fmod.Scalar")(lambda x, y: Shared.of(_divide(x, y, False)[1]))
rule("floor ceil round trunc")(lambda x: Shared.of(x.secret(), x.dtype))


def _comparing(name: str, test: Callable[[Value, Value], Secret]) -> None:
    rule(f"{name}.Tensor {name}.Scalar")(lambda x, y: Shared.of(test(exact(x), exact(y)), torch.bool))


_comparing("lt", less)
_comparing("gt", lambda x, y: less(y, x))
_comparing("le", lambda x, y: negated(less(y, x)))
_comparing("ge", lambda x, y: negated(less(x, y)))
_comparing("eq", equal)
_comparing("ne", lambda x, y: negated(equal(x, y)))


def _connective(name: str, join: Callable[[Value, Value], Secret]) -> None:
    @rule(f"logical_{name}")
    def logical(x: Any, y: Any) -> Shared:
        return Shared.of(join(truth(x), truth(y)), torch.bool)

    @rule(f"bitwise_{name}.Tensor bitwise_{name}.Scalar")
    def bitwise(x: Any, y: Any) -> Shared:
        if dtype_of(x, y) is not torch.bool:
            raise OperatorNotAllowedError(f"bitwise_{name} takes shared truth values, not integers; compare them first")
        return logical(x, y)


_connective("and", multiply)
_connective("or", _either)
_connective("xor", differ)


@rule("logical_not")
def _not(x: Shared) -> Shared:
    return Shared.of(negated(x.secret()) if x.dtype is torch.bool else equal(x.secret(), ZERO), torch.bool)


@rule("bitwise_not")
def _invert(x: Shared) -> Shared:
    return _not(x) if x.dtype is torch.bool else Shared.of(subtract(-ONE, x.secret()))


@rule("relu")
def _relu(x: Shared) -> Shared:
    return Shared.of(rectified(x.secret(), 0)[0], x.dtype)


@rule("abs")
def _magnitude(x: Shared) -> Shared:
    return Shared.of(rectified(x.secret(), -1)[0], x.dtype)


@rule("sign sgn")
def _sign(x: Shared) -> Shared:
    return Shared.of(subtract(less(ZERO, x.secret()), less(x.secret(), ZERO), proven=1), x.dtype)


rule("maximum fmax")(lambda x, y: Shared.of(extreme(value(x), value(y), largest=True), dtype_of(x, y)))
rule("minimum fmin")(lambda x, y: Shared.of(extreme(value(x), value(y), largest=False), dtype_of(x, y)))


@rule("clamp clamp.Tensor clamp_min clamp_min.Tensor")
def _clamp(x: Any, low: Any = None, high: Any = None) -> Shared:
    limits = [(value(limit), largest) for limit, largest in ((low, True), (high, False)) if limit is not None]
    if not limits:
        raise OperationError("clamp needs a min or a max")
    result = lift(value(x), group_of([value(x), *(limit for limit, _ in limits)]))
    for limit, largest in limits:
        result = extreme(result, limit, largest)
    if len(limits) == 2:
        result = result.within(max(bound_of(limit) for limit, _ in limits))
    return Shared.of(result, dtype_of(*(each for each in (x, low, high) if each is not None)))


rule("clamp_max clamp_max.Tensor")(lambda x, high: _clamp(x, None, high))
rule("hardtanh")(lambda x, low=-1, high=1: _clamp(x, exact(low), exact(high)))


def _choose(condition: torch.Tensor, chosen: Value, otherwise: Value, dtype: torch.dtype) -> Shared:
    if condition.dtype is not torch.bool:
        raise OperationError(f"a condition must be a tensor of truth values, not of {condition.dtype}")
    return Shared.of(select(value(condition), chosen, otherwise), dtype)


rule("where.self")(lambda condition, x, y: _choose(condition, value(x), value(y), dtype_of(x, y)))


@rule("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(x: torch.Tensor, mask: torch.Tensor, number: Any) -> Shared:
    return _choose(mask, cast(number, x.dtype), value(x), dtype_of(x))


@rule("threshold_backward")
def _threshold_backward(grad: torch.Tensor, x: torch.Tensor, threshold: Any) -> Shared:
    kept = lift(value(x), group_of([value(x), value(grad)]))
    return Shared.of(multiply(less(exact(threshold), kept), value(grad)))


@rule("threshold")
def _threshold(x: Shared, threshold: Any, number: Any) -> Shared:
    return Shared.of(select(less(exact(threshold), x.secret()), x.secret(), exact(number)))


@rule("addcmul")
def _add_product(x: Any, left: Any, right: Any, **options: Any) -> Shared:
    group = group_of([value(each) for each in (x, left, right)])
    first = value(left) if isinstance(right, Shared) else lift(value(left), group)
    return Shared.of(add(value(x), combine((int(public(options.get("value", 1))), multiply(first, value(right))))))
