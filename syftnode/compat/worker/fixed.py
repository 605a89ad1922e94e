"""PySyft 0.2's fixed precision: integers, scaled by a power of the base, and truncated toward zero.

Sums and products are exact to the last digit of the original's. Any other function is computed on the values and
rounded, since the node holds them in the clear. A result that does not fit is an error, where the original wraps round.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from syftnode.compat.codec.objects import Chain, Fixed, Foreign, PySyftLabels, mapped
from syftnode.plans.structure import leaves
from syftnode.protocol.errors import EncodingError, RangeError

Tensor = torch.Tensor
Run = Callable[[tuple[Any, ...], dict[str, Any]], Any]

_SUMS = frozenset({"add", "radd", "iadd", "sub", "rsub", "isub"})
_PRODUCTS = frozenset({"mul", "rmul", "imul", "matmul", "mm", "bmm", "mv", "dot"})
_QUOTIENTS = frozenset({"div", "idiv", "truediv", "itruediv"})
# They only pick and arrange elements, so they act on the integers, and a view stays a view.
_ARRANGING = frozenset(
    """
    getitem t transpose permute view view_as reshape reshape_as flatten squeeze unsqueeze expand expand_as narrow select
    split chunk unbind contiguous clone copy detach cat stack repeat flip roll index_select gather diagonal neg zero
    """.split()  # noqa: SIM905
)
_EXACT_DOUBLES = 2**52


def with_child(layer: Chain, child: Any) -> Any:
    """A layer of the same kind around another child."""
    return dataclasses.replace(layer, child=child, labels=PySyftLabels())


def check(layer: Fixed) -> None:
    whole = type(layer.base) is int and type(layer.precision) is int
    if layer.dtype not in ("long", "int") or not whole or layer.base < 2 or not 0 <= layer.precision < 64:
        raise EncodingError('fixed precision needs a dtype of "long" or "int", a base from 2, and a whole precision')
    if layer.scale > torch.iinfo(layer.integers).max:
        raise RangeError(f"{layer.base}**{layer.precision} does not fit a {layer.dtype}; lower precision_fractional")
    if not isinstance(layer.child, Foreign | None) and getattr(layer.child, "dtype", None) is not layer.integers:
        raise EncodingError(f"a fixed-precision tensor must hold plain integers of its dtype, {layer.dtype!r}")


def _fitting(estimate: Tensor, like: Fixed, limit: int = 2**63) -> None:
    if not bool((estimate.abs() < min(limit, torch.iinfo(like.integers).max + 1)).all()):
        raise RangeError("a value is too large for its fixed precision, or not finite; lower precision_fractional")


def _encoded(value: Any, like: Fixed) -> Any:
    if type(value) is Fixed:
        return value.child
    if not isinstance(value, Tensor):
        return int(value * like.scale)
    value = value.detach()
    _fitting(value.double() * like.scale, like)
    return ((value if value.is_floating_point() else value.long()) * like.scale).to(like.integers)


def fix(
    tensor: Tensor,
    field: int | None = None,
    dtype: str | None = "long",
    base: int = 10,
    precision_fractional: int = 3,
    kappa: int = 1,
    **about_the_client: Any,
) -> Fixed:
    if dtype not in ("long", "int") and type(field) is int:
        dtype = "int" if field <= 2**32 else "long"
    layer = Fixed(None, PySyftLabels(), str(dtype), base, precision_fractional, kappa)
    check(layer)
    layer.child = _encoded(tensor, layer)
    return layer


def unfix(layer: Fixed) -> Tensor:
    return layer.child.float() / layer.scale


def _checked(run: Run, args: tuple[Any, ...], like: Fixed) -> Tensor:
    """Run it on the integers, once a run on doubles has shown that they will not wrap round."""
    _fitting(run(mapped(lambda x: x.to(torch.float64, copy=True) if isinstance(x, Tensor) else x, args), {}), like)
    return run(args, {})


def _is_whole(value: Any) -> bool:
    return type(value) is int or (isinstance(value, Tensor) and not value.is_floating_point())


def _arithmetic(verb: str, run: Run, left: Any, right: Any, like: Fixed) -> Tensor:
    """With `left` copied, so that it may be an in-place operator."""
    is_scaled = [verb in _SUMS or not _is_whole(each) for each in (left, right)]
    left, right = (
        _encoded(each, like) if scaled else each for each, scaled in zip((left, right), is_scaled, strict=True)
    )
    left = left.clone() if isinstance(left, Tensor) else left
    if verb in _QUOTIENTS:
        factor = like.scale ** (1 + is_scaled[1] - is_scaled[0])
        _fitting(torch.as_tensor(left, dtype=torch.float64) * factor, like)
        return run((left * factor, right), {})
    result = _checked(run, (left, right), like)
    return result.div(like.scale, rounding_mode="trunc") if verb in _PRODUCTS and all(is_scaled) else result


def _on_values(run: Run, args: tuple[Any, ...], kwargs: dict[str, Any], like: Fixed) -> Any:
    def decoded(value: Any) -> Any:
        if type(value) is Fixed:
            _fitting(value.child.double(), like, _EXACT_DOUBLES)
            return value.child.double() / like.scale
        return value.detach().double() if isinstance(value, Tensor) and value.is_floating_point() else value

    def rounded(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        scaled = (value.double() * like.scale).round()
        _fitting(scaled, like, _EXACT_DOUBLES)
        return scaled.to(like.integers)

    return mapped(rounded, run(mapped(decoded, args), mapped(decoded, kwargs)))


def apply(name: str, in_place: bool, run: Run, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`run` is the named function on plain tensors, and some of the arguments are in fixed precision."""
    given = list(leaves((args, kwargs)))
    like, *others = (each for each in given if type(each) is Fixed)
    if any((each.dtype, each.base, each.precision) != (like.dtype, like.base, like.precision) for each in others):
        raise EncodingError("these tensors differ in their fixed precision; give fix_precision() the same settings")
    verb = name.rpartition(".")[2].strip("_")
    if kwargs.get("out") is not None or kwargs.get("inplace") or (in_place and type(args[0]) is not Fixed):
        raise EncodingError("fixed-precision values cannot be written there; assign the result instead")
    if verb == "float_prec":
        return unfix(*args)
    if verb == "setitem":
        return run((args[0].child, args[1], _encoded(args[2], like)), {})
    if verb in _ARRANGING and not (verb in ("cat", "stack") and any(isinstance(each, Tensor) for each in given)):
        result = run(*mapped(lambda x: x.child if type(x) is Fixed else x, (args, kwargs)))
        if in_place:
            return args[0]
    elif (verb in _SUMS or verb in _PRODUCTS or verb in _QUOTIENTS) and len(args) == 2 and not kwargs:
        result = _arithmetic(verb, run, args[0], args[1], like)
    else:
        result = _on_values(run, args, kwargs, like)
    if in_place:
        args[0].child.copy_(result)
        return args[0]
    return mapped(lambda x: with_child(like, x) if isinstance(x, Tensor) else x, result)
