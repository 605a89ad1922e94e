"""Batch, layer and group normalisation, forward and backward."""

from fractions import Fraction
from typing import Any

import torch

from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.context import RuleContext, rule
from syftnode.tensors.fixed.rules.arithmetic import count, root_of_squares
from syftnode.tensors.fixed.rules.layers import Sizes, but_channels, by_channel

aten = z.aten

_INVERSE_ROOT = Fraction(-1, 2)


def _centred(x: Any, dims: Sizes, eps: float) -> tuple[Any, Any, Any]:
    """`x` minus its mean, that mean, and the inverse of its deviation."""
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    inverse = root_of_squares(RuleContext(x), centred, dims, True, count(x, dims), eps, _INVERSE_ROOT)
    return centred, mean, inverse


def _recentred(scaled: Any, dims: Sizes) -> Any:
    """A secret mean is rounded to a unit, and the inverse of a small deviation has since magnified what it lost."""
    return scaled - scaled.mean(dims, keepdim=True)


def _gained(x: Any, inverse: Any, weight: Any = None) -> Any:
    """`x * inverse * weight`, by channel. The small two are multiplied first."""
    return x * by_channel(inverse if weight is None else inverse * weight, x)


def _scaled_and_shifted(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _standard_backward(grad: Any, standard: Any, dims: Sizes) -> Any:
    """The gradient through `standard = (x - mean) * inverse`, without its factor `inverse / count`.

    The caller applies that factor last: a rounded mean would shift all the elements alike, and later sums would
    multiply that error.
    """
    along = (grad * standard).sum(dims, keepdim=True)
    return grad * count(grad, dims) - grad.sum(dims, keepdim=True) - standard * along


@rule("native_batch_norm")
def batch_norm(x: Any, weight: Any, bias: Any, means: Any, variances: Any, *settings: Any) -> Any:
    training, momentum, eps = settings
    dims = but_channels(x)
    if training:
        centred, mean, inverse = _centred(RuleContext(x, weight, bias, means).fixed(x, x.dtype), dims, eps)
        mean, inverse = mean.flatten(), inverse.flatten()
        if means is not None:
            means.lerp_(mean, momentum)
            variances.lerp_((centred * centred).sum(dims) / (count(x, dims) - 1), momentum)
    else:
        centred, inverse = x - by_channel(means, x), (variances + eps).rsqrt()
    result = _gained(RuleContext(x, weight, bias, means, variances).fixed(centred, x.dtype), inverse, weight)
    result = _recentred(result, dims) if training else result
    result = result if bias is None else result + by_channel(bias, x)
    return (result, mean, inverse) if training else (result, result.new_empty(0), result.new_empty(0))


@rule("native_batch_norm_backward")
def batch_norm_backward(grad: Any, x: Any, weight: Any, means: Any, variances: Any, *rest: Any) -> Any:
    mean, inverse, training, eps, wanted = rest
    if not training:
        mean, inverse = means, (variances + eps).rsqrt()
    dims, ctx = but_channels(x), RuleContext(grad, x, weight, mean, inverse)
    standard = _gained(ctx.fixed(x - by_channel(mean, x), x.dtype), inverse)
    standard, of_input = _recentred(standard, dims) if training else standard, None
    if wanted[0] and training:
        of_input = _gained(_standard_backward(grad, standard, dims), inverse, weight) / count(x, dims)
    elif wanted[0]:
        of_input = _gained(ctx.fixed(grad, grad.dtype), inverse, weight)
    return of_input, (grad * standard).sum(dims) if wanted[1] else None, grad.sum(dims) if wanted[2] else None


@rule("native_layer_norm")
def layer_norm(x: Any, shape: Sizes, weight: Any, bias: Any, eps: float) -> Any:
    aten.native_layer_norm(torch.empty(x.shape, device="meta"), shape, None, None, eps)  # torch checks the shape.
    x = RuleContext(x, weight, bias).fixed(x, x.dtype)
    dims = list(range(-len(shape), 0))
    centred, mean, inverse = _centred(x, dims, eps)
    return _scaled_and_shifted(_recentred(centred * inverse, dims), weight, bias), mean, inverse


@rule("native_layer_norm_backward")
def layer_norm_backward(grad: Any, x: Any, shape: Sizes, mean: Any, inverse: Any, weight: Any, *rest: Any) -> Any:
    wanted, dims = rest[-1], list(range(-len(shape), 0))
    inner, standard = _scaled_and_shifted(grad, weight, None), _recentred((x - mean) * inverse, dims)
    return (
        _standard_backward(inner, standard, dims) * inverse / count(x, dims) if wanted[0] else None,
        (grad * standard).sum_to_size(shape) if wanted[1] else None,
        grad.sum_to_size(shape) if wanted[2] else None,
    )


@rule("native_group_norm")
def group_norm(x: Any, weight: Any, bias: Any, n: int, channels: int, size: int, groups: int, eps: float) -> Any:
    rows = RuleContext(x, weight, bias).fixed(x, x.dtype).reshape(n, groups, channels // groups * size)
    standard, mean, inverse = layer_norm(rows, rows.shape[-1:], None, None, eps)
    affine = (None if each is None else by_channel(each, x) for each in (weight, bias))
    return _scaled_and_shifted(standard.view(x.shape), *affine), mean.squeeze(-1), inverse.squeeze(-1)


@rule("native_group_norm_backward")
def group_norm_backward(grad: Any, x: Any, mean: Any, inverse: Any, weight: Any, *rest: Any) -> Any:
    n, channels, size, groups, wanted = rest
    rows, dims = (n, groups, channels // groups * size), but_channels(x)
    standard = _recentred((x.reshape(rows) - mean.unsqueeze(-1)) * inverse.unsqueeze(-1), [2])
    inner = (grad if weight is None else grad * by_channel(weight, x)).reshape(rows)
    return (
        (_standard_backward(inner, standard, [2]) * inverse.unsqueeze(-1) / rows[2]).view(x.shape)
        if wanted[0]
        else None,
        (grad * standard.view(x.shape)).sum(dims) if wanted[1] else None,
        grad.sum(dims) if wanted[2] else None,
    )
