"""Where a name means something else in torch 1.4. Each entry turns today's function into the old one.

A key is a bare name, for every namespace that has it. A call that torch 1.4 refuses may succeed here, unless a program
could rely on its failing to keep an integer's dtype.
"""

from collections.abc import Callable
from typing import Any

import torch

from syftnode.compat.codec.payloads import KINDS
from syftnode.protocol.errors import OperationError

Tensor = torch.Tensor
Function = Callable[..., Any]
Change = Callable[[Any], Function]

CHANGED: dict[str, Change] = {}


def _changes(names: str) -> Callable[[Function], Function]:
    """Registers `old(today, *args, **kwargs)`."""

    def register(old: Function) -> Function:
        for name in names.split():
            CHANGED[name] = lambda today: lambda *args, **kwargs: old(today, *args, **kwargs)
        return old

    return register


def _replaces(names: str) -> Callable[[Function], Function]:
    """Registers `old(*args, **kwargs)`, which does not need today's function."""

    def register(old: Function) -> Function:
        CHANGED.update(dict.fromkeys(names.split(), lambda _: old))
        return old

    return register


def _is_whole(value: Any) -> bool:
    return not value.is_floating_point() if isinstance(value, Tensor) else isinstance(value, int)


# Integers stay integers.


@_replaces("div __div__ __truediv__")
def _divide(input: Any, other: Any, **options: Any) -> Tensor:
    return torch.div(input, other, rounding_mode="trunc" if _is_whole(input) and _is_whole(other) else None, **options)


@_replaces("div_ __idiv__ __itruediv__")
def _divide_in_place(tensor: Tensor, other: Any) -> Tensor:
    return tensor.div_(other, rounding_mode="trunc" if _is_whole(tensor) and _is_whole(other) else None)


@_replaces("__rdiv__ __rtruediv__")
def _divide_into(tensor: Tensor, other: Any) -> Tensor:
    if tensor.is_floating_point():
        return tensor.reciprocal() * other
    return _divide(other, tensor if _is_whole(other) else tensor.double()).to(tensor.dtype)


def _truncated(tensor: Tensor) -> Tensor:
    return tensor.trunc() if tensor.is_floating_point() else tensor


_replaces("__floordiv__")(lambda tensor, other: _truncated(_divide(tensor, other)))
_replaces("__rfloordiv__")(lambda tensor, other: _truncated(_divide_into(tensor, other)))


@_changes("addcdiv addcdiv_")
def _add_quotient(today: Function, tensor: Tensor, *args: Any, value: Any = 1, **options: Any) -> Tensor:
    if len(args) == 3:
        value, args = args[0], args[1:]
    if tensor.is_floating_point():
        return today(tensor, *args, value=value, **options)
    quotient = _divide(int(value) * args[0], args[1])
    return tensor.add_(quotient) if today.__name__.endswith("_") else torch.add(tensor, quotient, **options)


@_changes("clamp_min clamp_min_ clamp_max clamp_max_ remainder remainder_ fmod fmod_ __mod__ __rpow__")
def _with_whole_scalars(today: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    def cast(value: Any) -> Any:
        return int(value) if type(value) is float and not tensor.is_floating_point() else value

    return today(tensor, *map(cast, args), **{name: cast(value) for name, value in kwargs.items()})


@_changes("clamp clamp_")
def _clamp(today: Function, tensor: Tensor, min: Any = None, max: Any = None, **options: Any) -> Tensor:
    if type(min) in (int, float) and type(max) in (int, float) and min > max:
        crossed = tensor.masked_fill(~(tensor < min), max).masked_fill(tensor < min, min)
        return tensor.copy_(crossed) if today.__name__.endswith("_") else crossed
    return _with_whole_scalars(today, tensor, min, max, **options)


@_changes("pow pow_ __pow__")
def _power(today: Function, base: Any, exponent: Any, **options: Any) -> Tensor:
    if type(exponent) is float and _is_whole(base):
        if exponent.is_integer():
            return today(base, int(exponent), **options)
        result = base.double().pow(exponent).to(base.dtype)
        return base.copy_(result) if today.__name__.endswith("w_") else result
    return today(int(base) if type(base) is float and _is_whole(exponent) else base, exponent, **options)


@_replaces("__lshift__")
def _shift_left(tensor: Tensor, bits: Any) -> Tensor:
    return tensor * 2**bits if tensor.is_floating_point() else tensor << bits


@_replaces("__rshift__")
def _shift_right(tensor: Tensor, bits: Any) -> Tensor:
    """It shifts zeros in, whatever the sign."""
    if tensor.is_floating_point():
        return tensor / 2**bits
    sign_copies = (torch.full_like(tensor, torch.iinfo(tensor.dtype).min) >> bits) << 1
    return (tensor >> bits) & ~sign_copies


_replaces("__ilshift__")(lambda tensor, bits: tensor.copy_(_shift_left(tensor, bits)))
_replaces("__irshift__")(lambda tensor, bits: tensor.copy_(_shift_right(tensor, bits)))
_changes("trace")(lambda today, tensor: today(tensor).to(tensor.dtype))


@_changes(
    "acos asin atan atan2 cos cosh digamma erf erfc erfinv exp expm1 lgamma log log10 log1p log2 reciprocal rsqrt "
    "sigmoid sin sinh sqrt tan tanh"
)
def _on_floats_only(today: Function, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if not input.is_floating_point():
        raise OperationError(f"torch 1.4 has no such function of {input.dtype}; convert with float() first")
    return _row_major(today, input, *args, **kwargs)


@_changes("cat stack")
def _of_one_dtype(today: Function, tensors: Any, *args: Any, **kwargs: Any) -> Tensor:
    if len(dtypes := {tensor.dtype for tensor in tensors}) > 1:
        raise OperationError(f"torch 1.4 joins tensors of one dtype, and these have {sorted(map(str, dtypes))}")
    return today(tensors, *args, **kwargs)


# Of equal extremes, the last one counts.


def _last_index(find: Function, input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if dim is None:
        return _last_index(find, input.flatten(), 0)
    if not input.dim():
        return find(input, dim, keepdim)
    ordered = input.detach().to(torch.uint8) if input.dtype is torch.bool else input.detach()
    last = input.shape[dim] - 1 - find(ordered.flip(dim), dim, keepdim)
    if not input.is_floating_point():
        return last
    return torch.where(ordered.isnan().any(dim, keepdim), find(ordered, dim, keepdim), last)  # but the first NaN


_changes("argmax argmin")(_last_index)


@_changes("max min")
def _extreme(today: Function, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    if "out" in kwargs or not (type(args[0]) is int if args else "dim" in kwargs):
        return today(input, *args, **kwargs)

    def along(dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
        indices = _last_index(torch.argmax if today.__name__ == "max" else torch.argmin, input, dim, keepdim=True)
        values = input.gather(dim, indices)
        return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))

    return along(*args, **kwargs)


# Masks, defaults and layouts


def _as_mask(mask: Any) -> Any:
    return mask.bool() if isinstance(mask, Tensor) and mask.dtype is torch.uint8 else mask


@_changes("masked_select masked_fill masked_fill_ masked_scatter masked_scatter_")
def _masked(today: Function, input: Tensor, mask: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return today(input, _as_mask(mask), *args, **kwargs)


@_changes("__setitem__ index_put index_put_")
def _indexed(today: Function, input: Tensor, index: Any, *args: Any, **kwargs: Any) -> Any:
    return today(input, tuple(map(_as_mask, index)) if type(index) is tuple else _as_mask(index), *args, **kwargs)


@_changes("fake_quantize_per_channel_affine")
def _fake_quantize(today: Function, input: Tensor, scale: Tensor, zero_point: Tensor, *args: Any) -> Tensor:
    return today(input, scale, zero_point.int(), *args)


@_changes("frobenius_norm")
def _frobenius_norm(today: Function, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return today(input, *args, **kwargs) if args or kwargs else input.norm()


@_changes("native_layer_norm")
def _layer_norm(today: Function, input: Tensor, weight: Any, bias: Any, M: int, N: int, eps: float) -> Any:
    flat = (each if each is None else each.flatten() for each in (weight, bias))
    result, mean, inverse_deviation = today(input.reshape(M, N), (N,), *flat, eps)
    return result.view(input.shape), mean.flatten(), inverse_deviation.flatten()


@_changes("full")
def _full(today: Function, *args: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    return today(*args, dtype=dtype or (None if "out" in options else torch.float32), **options)


@_changes("linspace logspace")
def _spaced(today: Function, start: Any, end: Any, steps: int = 100, *args: Any, **options: Any) -> Tensor:
    return today(start, end, steps, *args, **options)


@_changes(
    "clone to type_as bfloat16 bool byte char double float half int long short abs neg ceil floor round trunc frac "
    "sign empty_like zeros_like ones_like full_like rand_like randn_like randint_like eq ne lt le gt ge __eq__ __ne__ "
    "__lt__ __le__ __gt__ __ge__ __neg__ __abs__"
)
def _row_major(today: Function, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """A new tensor does not take after its input's strides, so `view` works on it."""
    result = today(input, *args, **kwargs)
    return result if result is input or "memory_format" in kwargs or "out" in kwargs else result.contiguous()


@_changes("type")
def _type(today: Function, tensor: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        return today(tensor).replace(".cuda.", ".")
    named = {f"torch.{kind}Tensor": each for kind, each in KINDS.items()}
    if not isinstance(dtype := named.get(dtype, dtype), torch.dtype):
        raise OperationError('give a dtype, or a name such as "torch.LongTensor"')
    return _row_major(Tensor.to, tensor, dtype)


@_replaces("new")
def _new(tensor: Tensor, *args: Any) -> Tensor:
    """torch's own also takes a storage, or an address."""
    if len(args) == 1 and type(args[0]) is torch.Size:
        return tensor.new_empty(args[0])
    if all(type(each) is int for each in args):
        return tensor.new_empty(args or (0,))
    (data,) = args
    return data.view_as(data) if isinstance(data, Tensor) and data.dtype is tensor.dtype else tensor.new_tensor(data)


@_changes("detach_")
def _detach(today: Function, tensor: Tensor) -> Tensor:
    return today(tensor) if tensor.grad_fn else tensor.requires_grad_(False)


_replaces("real conj")(lambda input: input.clone(memory_format=torch.contiguous_format))
_replaces("imag angle")(lambda input: input.masked_fill(input.new_ones((), dtype=torch.bool), 0))
_replaces("manual_seed")(lambda seed: torch.default_generator.manual_seed(seed) and None)
_replaces("seed")(lambda: torch.default_generator.seed())


@_replaces("interpolate upsample")
def _interpolate(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", align_corners: bool | None = None
) -> Tensor:
    """A scale only sets the result's size."""
    recompute = None if scale_factor is None else True
    return torch.nn.functional.interpolate(input, size, scale_factor, mode, align_corners, recompute)


_replaces("upsample_nearest")(lambda input, size=None, scale_factor=None: _interpolate(input, size, scale_factor))
_replaces("upsample_bilinear")(
    lambda input, size=None, scale_factor=None: _interpolate(input, size, scale_factor, "bilinear", True)
)


@_replaces("dropout2d dropout3d")
def _drop_channels(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """The first dimension is the batch's, however many there are."""
    return (torch.feature_dropout_ if inplace else torch.feature_dropout)(input, p, training)
