"""Loss functions and their derivatives."""

from typing import Any

import torch

from syftnode.ops import internals
from syftnode.protocol.errors import OperationError
from syftnode.tensors.fixed.context import RuleContext, rule
from syftnode.tensors.fixed.rules.functions import soft_rest
from syftnode.tensors.fixed.rules.movement import is_secret, one_hot, public
from syftnode.tensors.fixed.tensor import fixed_within

NONE, MEAN, SUM = range(3)  # torch's numbers for `reduction`


def _reduced(losses: Any, reduction: int) -> Any:
    return losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()


def _weighted(slopes: Any, grad: Any, reduction: int) -> Any:
    return slopes * grad / slopes.numel() if reduction == MEAN else slopes * grad


@rule("mse_loss")
def mse(x: Any, target: Any, reduction: int = MEAN) -> Any:
    difference = x - target
    return _reduced(difference * difference, reduction)


@rule("mse_loss_backward")
def mse_backward(grad: Any, x: Any, target: Any, reduction: int) -> Any:
    return _weighted((x - target) * 2, grad, reduction)


def _robust(difference: Any, width: float, factor: Any) -> tuple[Any, Any]:
    """Huber's loss and its slope, times `factor`. Both are first worked out in the form whose slope reaches at least 1,
    so that the factor does not magnify their rounding."""
    if width >= 1:
        slope = difference.clamp(-width, width)
        loss = slope * (difference - slope / 2)
    else:
        slope, factor = (difference / width).clamp(-1, 1), factor * width
        loss = slope * (difference - slope * (width / 2))
    return loss * factor, slope * factor


rule("huber_loss")(lambda x, y, reduction=MEAN, delta=1.0: _reduced(_robust(x - y, delta, 1)[0], reduction))
rule("huber_loss_backward")(lambda grad, x, y, how, delta: _weighted(_robust(x - y, delta, 1)[1], grad, how))


@rule("smooth_l1_loss")
def smooth_l1(x: Any, target: Any, reduction: int = MEAN, beta: float = 1.0) -> Any:
    return _reduced(_robust(x - target, beta, 1 / beta)[0] if beta else (x - target).abs(), reduction)


@rule("smooth_l1_loss_backward")
def smooth_l1_backward(grad: Any, x: Any, target: Any, reduction: int, beta: float) -> Any:
    return _weighted(_robust(x - target, beta, 1 / beta)[1] if beta else (x - target).sign(), grad, reduction)


@rule("binary_cross_entropy")
def binary(x: Any, target: Any, weight: Any = None, reduction: int = MEAN) -> Any:
    both = torch.stack([x, 1 - x])
    never = both == 0
    logs = (both + never).log() - never * 100  # torch takes the logarithm of 0 to be -100.
    losses = -(target * logs[0] + (1 - target) * logs[1])
    return _reduced(losses if weight is None else losses * weight, reduction)


@rule("binary_cross_entropy_backward")
def binary_backward(grad: Any, x: Any, target: Any, weight: Any = None, reduction: int = MEAN) -> Any:
    """A probability of 0 for the true class has no finite gradient, and raises."""
    shares = torch.stack([target, 1 - target])
    ratios = shares / (torch.stack([x, 1 - x]) + (shares == 0))
    return _weighted(ratios[1] - ratios[0], grad if weight is None else grad * weight, reduction)


@rule("binary_cross_entropy_with_logits")
def logistic(x: Any, target: Any, weight: Any = None, positive_weight: Any = None, reduction: int = MEAN) -> Any:
    x = RuleContext(x, target, weight, positive_weight).fixed(x, x.dtype)
    negative_log = soft_rest(x) - x.clamp(max=0)
    losses = (1 - target) * x + (
        negative_log if positive_weight is None else negative_log * ((positive_weight - 1) * target + 1)
    )
    return _reduced(losses if weight is None else losses * weight, reduction)


def _label_weights(x: Any, target: Any, weight: Any, ignored: int) -> tuple[Any, Any]:
    """How much each of the log-probabilities counts, and the sum of that. Both are plain if the labels are."""
    dim = min(1, x.dim() - 1)
    classes = x.shape[dim]
    if target.shape != (*x.shape[:dim], *x.shape[dim + 1 :]) and not (x.dim() == 1 and target.shape == (1,)):
        raise OperationError(f"labels of shape {tuple(target.shape)} do not fit scores of shape {tuple(x.shape)}")
    counted = torch.arange(classes) != ignored
    if is_secret(target):
        hot = one_hot(RuleContext(x, target, weight), target, classes)
        if weight is None and counted.all():
            return hot.movedim(-1, dim).reshape(x.shape), torch.tensor(float(target.numel()))
    else:
        target = public(target)
        if ((target != ignored) & ((target < 0) | (target >= classes))).any():
            raise OperationError(f"a label is not from 0 to {classes - 1}")
        hot = target.unsqueeze(-1) == torch.arange(classes)
    weights = (hot * (counted if weight is None else counted * weight)).movedim(-1, dim).reshape(x.shape)
    return weights, weights.sum().to(x.dtype)


@rule("nll_loss_forward nll_loss2d_forward")
def nll(x: Any, target: Any, weight: Any, reduction: int, ignored: int) -> Any:
    weights, total = _label_weights(x, target, weight, ignored)
    terms = RuleContext(x, target, weight).fixed(x, x.dtype) * weights
    losses = -terms.sum(min(1, x.dim() - 1) if reduction == NONE else None)
    return losses / total if reduction == MEAN else losses, total


@rule("nll_loss_backward nll_loss2d_backward")
def nll_backward(grad: Any, x: Any, target: Any, weight: Any, reduction: int, ignored: int, total: Any) -> Any:
    weights, _ = _label_weights(x, target, weight, ignored)
    slopes = -(grad.unsqueeze(1) if grad.dim() else grad) * weights
    return slopes / total if reduction == MEAN else slopes


def _cosine_embedding(*args: Any) -> Any:
    """torch multiplies the rows' squared lengths, which leaves no digits of short rows. A cosine ignores lengths."""
    tensors = list(args[:3])
    if torch.is_autocast_enabled("cpu"):  # Autocast comes after this point, and would have done so.
        tensors = [each.float() if each.dtype in (torch.float16, torch.bfloat16) else each for each in tensors]
    for place, rows in enumerate(tensors[:2]):
        if fixed_within(rows) is not None:
            tensors[place] = rows * torch.linalg.vector_norm(rows, dim=-1, keepdim=True).reciprocal()
    return internals.expand_composite(_COSINE_EMBEDDING, (*tensors, *args[3:]), {})


_COSINE_EMBEDDING = internals.overload_named("cosine_embedding_loss")
internals.intercept(_COSINE_EMBEDDING, _cosine_embedding)
