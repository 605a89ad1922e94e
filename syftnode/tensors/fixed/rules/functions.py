"""Powers, exp, log, and the activations that are made of them, each with its derivative."""

import math
from fractions import Fraction
from functools import partial
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.protocol.errors import OperationError
from syftnode.tensors.decompositions import (
    dims_of,
    whole_power,
)
from syftnode.tensors.fixed import approximations, encoding
from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.context import RuleContext, floating, promoted, refuse, rule
from syftnode.tensors.fixed.rules.arithmetic import evaluate, power
from syftnode.tensors.fixed.scales import Real
from syftnode.tensors.fixed.tensor import fixed_within


def _function(in_the_clear: Any, in_secret: Any, x: Any, guard: bool = False) -> Any:
    """For a function that does not magnify its argument's last digits, so that ten of them are enough."""

    def secretly(*real: Any) -> Any:
        return in_secret(*Real(*real).at(min(x.scale, x.precision.guarded)))

    return evaluate(RuleContext(x), Real(x.child, x.scale), floating(x), in_the_clear, secretly, guard)


rule("exp")(partial(_function, torch.exp, approximations.exp, guard=True))
rule("log")(lambda x: evaluate(RuleContext(x), Real(x.child, x.scale), floating(x), torch.log, approximations.log))
rule("sigmoid")(partial(_function, torch.sigmoid, approximations.sigmoid, guard=True))
rule("tanh")(partial(_function, torch.tanh, approximations.tanh))
rule("log1p")(lambda x: (x + 1).log())
rule("expm1")(lambda x: x.exp() - 1)
rule("log2")(lambda x: x.log() / math.log(2))
rule("log10")(lambda x: x.log() / math.log(10))
rule("sqrt")(lambda x: x**0.5)
rule("rsqrt")(lambda x: x**-0.5)


class _SharedInverseRoot(torch.autograd.Function):
    """torch's derivative cubes the result first, which from 140 up is too large for a factor of a shared product."""

    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        ctx.save_for_backward(result := x**-0.5)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        (result,) = ctx.saved_tensors
        return (-0.5 * grad * result) * (result * result)


def _inverse_root(as_torch_does: Any, x: Any) -> Any:
    fixed = fixed_within(x) if x.requires_grad else None
    return as_torch_does(x) if fixed is None or z.backend(fixed.child).readable else _SharedInverseRoot.apply(x)


internals.around_call(z.aten.rsqrt.default, _inverse_root)


@rule("pow.Tensor_Scalar")
def raised(x: Any, exponent: Any) -> Any:
    value, dtype = encoding.fraction(exponent), promoted(x, exponent)
    if value.denominator > 1:
        return power(RuleContext(x), Real(x.child, x.scale), Fraction(value), dtype)
    if value < 0 and not dtype.is_floating_point:
        raise OperationError("integers have no negative powers; convert them with float() first")
    if value == 0:
        return torch.ones_like(x, dtype=dtype)
    base = x.reciprocal() if value < 0 else x.to(dtype, copy=True)
    return whole_power(base, abs(int(value)), torch.mul)


@rule("pow_.Scalar")
def raise_in_place(x: Any, exponent: Any) -> Any:
    if promoted(x, exponent).is_floating_point != x.is_floating_point():
        raise OperationError("this power of integers is not an integer; use the form without `_`")
    return x.copy_(raised(x, exponent))


def _shifted(x: Any, dim: int) -> Any:
    return x - x.amax(dim, keepdim=True)


@rule("_softmax")
def softmax(x: Any, dim: int, half_to_float: bool = False) -> Any:
    if not x.numel():
        return x.clone()
    secret = partial(approximations.softmax, dim=dim)
    return _function(partial(torch.softmax, dim=dim), secret, _shifted(x, dim), guard=True)


rule("_safe_softmax")(lambda x, dim, dtype=None: softmax(x.to(dtype or x.dtype), dim))


def _log_sum_exp(shifted: Any, dim: int) -> Any:
    secret = partial(approximations.log_sum_exp, dim=dim)
    return _function(partial(torch.logsumexp, dim=dim, keepdim=True), secret, shifted)


@rule("_log_softmax")
def log_softmax(x: Any, dim: int, half_to_float: bool = False) -> Any:
    if not x.numel():
        return x.clone()
    shifted = _shifted(x, dim)
    return shifted - _log_sum_exp(shifted, dim)


@rule("logsumexp")
def logsumexp(x: Any, dim: Any, keepdim: bool = False) -> Any:
    dims = dims_of(x, dim)
    for each in dims:
        largest = x.amax(each, keepdim=True)
        x = largest + _log_sum_exp(x - largest, each)
    return (x if keepdim else x.squeeze(dims)).to(floating(x), copy=True)


@rule("_softmax_backward_data")
def softmax_backward(grad: Any, output: Any, dim: int, dtype: torch.dtype) -> Any:
    weighted = grad * output
    return weighted - output * weighted.sum(dim, keepdim=True)


@rule("_log_softmax_backward_data")
def log_softmax_backward(grad: Any, output: Any, dim: int, dtype: torch.dtype) -> Any:
    probabilities = _function(torch.exp, approximations.decay, output)
    return grad - probabilities * grad.sum(dim, keepdim=True)


rule("sigmoid_backward")(lambda grad, output: grad * (output * (1 - output)))
rule("tanh_backward")(lambda grad, output: grad * (1 - output * output))
rule("silu")(lambda x: x * x.sigmoid())


@rule("silu_backward")
def silu_backward(grad: Any, x: Any) -> Any:
    gate = x.sigmoid()
    return grad * (gate + x * (gate * (1 - gate)))


def soft_rest(x: Any) -> Any:
    """log(1 + exp(-|x|))."""
    return _function(lambda values: values.abs().neg().exp().log1p(), approximations.soft_rest, x)


@rule("softplus")
def softplus(x: Any, beta: Any = 1, threshold: Any = 20) -> Any:
    steep = x * beta
    return torch.where(steep > threshold, x, (steep.relu() + soft_rest(steep)) / beta)


@rule("softplus_backward")
def softplus_backward(grad: Any, x: Any, beta: Any, threshold: Any) -> Any:
    steep = x * beta
    return torch.where(steep > threshold, grad, grad * steep.sigmoid())


rule("log_sigmoid_forward")(lambda x: (x.clamp(max=0) - soft_rest(x), torch.empty(0)))
rule("log_sigmoid_backward")(lambda grad, x, _: grad * (-x).sigmoid())


@rule("elu")
def elu(x: Any, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Any:
    return (x.relu() + (x.clamp(max=0) * input_scale).expm1() * alpha) * scale


@rule("elu_backward")
def elu_backward(grad: Any, alpha: Any, scale: Any, input_scale: Any, is_result: bool, x: Any) -> Any:
    below = x + alpha * scale if is_result else (x.clamp(max=0) * input_scale).exp() * (alpha * scale)
    return grad * torch.where(x > 0, scale, below * input_scale)


def _normal_cdf(x: Any, approximate: str) -> Any:
    if approximate != "none":
        raise refuse("gelu with approximate='tanh'")
    return _function(torch.special.ndtr, approximations.normal_cdf, x)


@rule("gelu")
def gelu(x: Any, approximate: str = "none") -> Any:
    return x * _normal_cdf(x, approximate)


@rule("gelu_backward")
def gelu_backward(grad: Any, x: Any, approximate: str = "none") -> Any:
    near = x.clamp(-8, 8)
    density = _function(torch.exp, approximations.decay, near * near / -2) / (2 * torch.pi) ** 0.5
    return grad * (_normal_cdf(x, approximate) + near * density)
