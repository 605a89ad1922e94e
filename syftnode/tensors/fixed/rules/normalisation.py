"""Batch, layer and group normalisation, forward and backward."""

from fractions import Fraction
from typing import Any

import torch

from syftnode.tensors.fixed import approximations
from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.frame import Frame, rule
from syftnode.tensors.fixed.rules.arithmetic import count, evaluate, root_of_squares
from syftnode.tensors.fixed.rules.layers import Sizes, but_channels, by_channel
from syftnode.tensors.fixed.tensor import FixedPrecisionTensor

aten = z.aten

# The inverse of a large deviation is small, and is then multiplied by large values, so it gets 8 more bits.
_FINER = 256
_INVERSE_ROOT = Fraction(-1, 2)


def _centred(x: Any, dims: Sizes, eps: float) -> tuple[Any, Any, Any]:
    """`x` less its mean, that mean, and the inverse of its deviation."""
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    inverse = root_of_squares(Frame(x, finer=_FINER), centred, dims, True, count(x, dims), eps, _INVERSE_ROOT)
    return centred, mean, inverse


def _inverse_root(variance: Any, eps: float) -> Any:
    if not isinstance(variance, FixedPrecisionTensor):
        return (variance + eps).rsqrt()

    def in_secret(x: z.Integers, scale: int) -> z.Integers:
        return approximations.power(z.add(z.multiply(x, scale), round(eps * scale**2)), scale**2, _INVERSE_ROOT)

    frame = Frame(variance, finer=_FINER)
    return evaluate(frame, frame.read(variance), variance.dtype, lambda values: (values + eps).rsqrt(), in_secret)


def _gained(x: Any, inverse: Any, weight: Any = None) -> Any:
    """`x * inverse * weight`, by channel. The small two are multiplied first, and keep their finer scale."""
    frame = Frame(x, inverse, weight, finer=_FINER)
    if weight is None:
        gain = frame.read(inverse)
    elif isinstance(inverse, FixedPrecisionTensor) or isinstance(weight, FixedPrecisionTensor):
        gain = frame.product(aten.mul.Tensor, inverse, weight)
    else:
        gain = frame.read(inverse * weight)
    return x * FixedPrecisionTensor.holding(by_channel(gain.integers, x), frame.precision, gain.scale, x.dtype)


def _scaled_and_shifted(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _standard_backward(grad: Any, standard: Any, dims: Sizes) -> Any:
    """Through `standard = (x - mean) * inverse`, but for a factor of `inverse / count`.

    That comes last: a rounded mean would shift all the elements alike, and later sums would multiply that error.
    """
    along = (grad * standard).sum(dims, keepdim=True)
    return grad * count(grad, dims) - grad.sum(dims, keepdim=True) - standard * along


@rule("native_batch_norm")
def batch_norm(x: Any, weight: Any, bias: Any, means: Any, variances: Any, *settings: Any) -> Any:
    training, momentum, eps = settings
    dims = but_channels(x)
    if training:
        centred, mean, inverse = _centred(Frame(x, weight, bias, means).fixed(x, x.dtype), dims, eps)
        mean, inverse = mean.flatten(), inverse.flatten()
        if means is not None:
            means.lerp_(mean, momentum)
            variances.lerp_((centred * centred).sum(dims) / (count(x, dims) - 1), momentum)
    else:
        centred, inverse = x - by_channel(means, x), _inverse_root(variances, eps)
    result = _gained(Frame(x, weight, bias, means, variances).fixed(centred, x.dtype), inverse, weight)
    result = result if bias is None else result + by_channel(bias, x)
    return (result, mean, inverse) if training else (result, result.new_empty(0), result.new_empty(0))


@rule("native_batch_norm_backward")
def batch_norm_backward(grad: Any, x: Any, weight: Any, means: Any, variances: Any, *rest: Any) -> Any:
    mean, inverse, training, eps, wanted = rest
    if not training:
        mean, inverse = means, _inverse_root(variances, eps)
    dims, frame = but_channels(x), Frame(grad, x, weight, mean, inverse)
    standard = _gained(frame.fixed(x - by_channel(mean, x), x.dtype), inverse)
    of_input = None
    if wanted[0] and training:
        of_input = _gained(_standard_backward(grad, standard, dims), inverse, weight) / count(x, dims)
    elif wanted[0]:
        of_input = _gained(frame.fixed(grad, grad.dtype), inverse, weight)
    return of_input, (grad * standard).sum(dims) if wanted[1] else None, grad.sum(dims) if wanted[2] else None


@rule("native_layer_norm")
def layer_norm(x: Any, shape: Sizes, weight: Any, bias: Any, eps: float) -> Any:
    aten.native_layer_norm(torch.empty(x.shape, device="meta"), shape, None, None, eps)  # torch checks the shape.
    x = Frame(x, weight, bias).fixed(x, x.dtype)
    centred, mean, inverse = _centred(x, list(range(-len(shape), 0)), eps)
    return _scaled_and_shifted(centred * inverse, weight, bias), mean, inverse


@rule("native_layer_norm_backward")
def layer_norm_backward(grad: Any, x: Any, shape: Sizes, mean: Any, inverse: Any, weight: Any, *rest: Any) -> Any:
    wanted, standard = rest[-1], (x - mean) * inverse
    inner, dims = _scaled_and_shifted(grad, weight, None), list(range(-len(shape), 0))
    return (
        _standard_backward(inner, standard, dims) * inverse / count(x, dims) if wanted[0] else None,
        (grad * standard).sum_to_size(shape) if wanted[1] else None,
        grad.sum_to_size(shape) if wanted[2] else None,
    )


@rule("native_group_norm")
def group_norm(x: Any, weight: Any, bias: Any, n: int, channels: int, size: int, groups: int, eps: float) -> Any:
    rows = Frame(x, weight, bias).fixed(x, x.dtype).reshape(n, groups, channels // groups * size)
    standard, mean, inverse = layer_norm(rows, rows.shape[-1:], None, None, eps)
    affine = (None if each is None else by_channel(each, x) for each in (weight, bias))
    return _scaled_and_shifted(standard.view(x.shape), *affine), mean.squeeze(-1), inverse.squeeze(-1)


@rule("native_group_norm_backward")
def group_norm_backward(grad: Any, x: Any, mean: Any, inverse: Any, weight: Any, *rest: Any) -> Any:
    n, channels, size, groups, wanted = rest
    rows, dims = (n, groups, channels // groups * size), but_channels(x)
    standard = (x.reshape(rows) - mean.unsqueeze(-1)) * inverse.unsqueeze(-1)
    inner = (grad if weight is None else grad * by_channel(weight, x)).reshape(rows)
    return (
        (_standard_backward(inner, standard, [2]) * inverse.unsqueeze(-1) / rows[2]).view(x.shape)
        if wanted[0]
        else None,
        (grad * standard.view(x.shape)).sum(dims) if wanted[1] else None,
        grad.sum(dims) if wanted[2] else None,
    )
