"""Convolution, pooling, attention and LSTM, forward and backward."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.ops.portable import PORTABLE
from syftnode.tensors.decompositions import per_dimension
from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.context import RuleContext, promoted, rule
from syftnode.tensors.fixed.rules.movement import accumulated, is_secret, scatter_add
from syftnode.tensors.fixed.rules.ordering import ordered
from syftnode.tensors.fixed.scales import Real

aten = z.aten

Sizes = Sequence[int]
Windows = tuple[list[range], list[int]]  # along one dimension: what each output covers, and what it is divided by


def by_channel(values: Any, x: Any) -> Any:
    return values.view(-1, *[1] * (x.dim() - 2))


def but_channels(x: Any) -> list[int]:
    return [0, *range(2, x.dim())]


@rule("convolution")
def convolution(x: Any, weight: Any, bias: Any, *settings: Any) -> Any:
    ctx = RuleContext(x, weight, bias)
    result = ctx.wrap(ctx.product(aten.convolution.default, x, weight, None, *settings), promoted(x, weight))
    return result if bias is None else result + by_channel(bias, x)


@rule("convolution_backward")
def convolution_backward(grad: Any, x: Any, weight: Any, _: Any, *settings: Any) -> Any:
    """Both derivatives are convolutions themselves."""
    *spacing, transposed, _, groups, wanted = settings
    rank = x.dim() - 2
    stride, padding, dilation = (per_dimension(each, rank) for each in spacing)
    none = [0] * rank
    of_input = of_weight = None
    if wanted[0]:
        spans = zip(x.shape[2:], padding, dilation, weight.shape[2:], stride, strict=True)
        extra = none if transposed else [(n + 2 * p - d * (k - 1) - 1) % s for n, p, d, k, s in spans]
        of_input = aten.convolution(grad, weight, None, stride, padding, dilation, not transposed, extra, groups)
        of_input = of_input[(..., *map(slice, x.shape[2:]))]
    if wanted[1]:
        wide, narrow = (grad, x) if transposed else (x, grad)
        # Sum over the batch as over channels, with each group's batch as one group of channels.
        images = wide.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        kernels = aten.convolution(images, narrow.transpose(0, 1), None, dilation, padding, stride, False, none, groups)
        of_weight = kernels.transpose(0, 1)[(..., *map(slice, weight.shape[2:]))].contiguous()
    return of_input, of_weight, grad.sum(but_channels(grad)) if wanted[2] else None


def _scatter_to_maxima(rank: int, grad: Any, x: Any, indices: Any) -> Any:
    flat = torch.zeros(x.shape, dtype=grad.dtype).flatten(-rank)
    return scatter_add(flat, -1, indices.flatten(-rank), grad.flatten(-rank)).view(x.shape)


def _max_pool_backward(op: Any, rank: int, grad: Any, x: Any, *settings: Any) -> Any:
    *settings, indices = settings  # type: ignore[assignment]
    if not is_secret(indices):
        return _scatter_to_maxima(rank, grad, x, indices)
    ctx = RuleContext(grad, x, indices)
    values, scale = ctx.read(grad)
    return ctx.wrap(Real(op(ctx.held(values), x.child, *settings, indices.child), scale), grad.dtype)


for _rank in (2, 3):
    _name = f"max_pool{_rank}d_with_indices"
    rule(_name)(partial(ordered, getattr(aten, _name).default))
    rule(f"{_name}_backward")(partial(_max_pool_backward, getattr(aten, f"{_name}_backward").default, _rank))


def _sliding(
    rank: int,
    x: Any,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> list[Windows]:
    pool = getattr(aten, f"avg_pool{rank}d")
    counts = pool(torch.empty(x.shape, device="meta"), kernel, stride, padding, ceil_mode).shape[-rank:]
    settings = (per_dimension(each, rank) for each in (kernel, stride or kernel, padding))
    result: list[Windows] = []
    for size, number, width, step, margin in zip(x.shape[-rank:], counts, *settings, strict=True):
        padded = [range(at * step - margin, min(at * step - margin + width, size + margin)) for at in range(number)]
        inside = [range(max(each.start, 0), min(each.stop, size)) for each in padded]
        divisors = [len(each) for each in (padded if count_include_pad else inside)]
        result.append((inside, divisors if divisor is None else [1 if result else divisor] * number))
    return result


def _adaptive(rank: int, x: Any, counts: Sizes) -> list[Windows]:
    result = []
    for size, number in zip(x.shape[-rank:], counts, strict=True):
        inside = [range(at * size // number, -(-(at + 1) * size // number)) for at in range(number)]
        result.append((inside, [len(each) for each in inside]))
    return result


def _adaptive_max_pool(rank: int, x: Any, counts: Sizes) -> Any:
    """Windows are made equally long by repeating their last element, which changes no maximum."""
    places = torch.arange(x.shape[-rank:].numel()).view(x.shape[-rank:])
    for dim, (spans, lengths) in enumerate(_adaptive(rank, x, counts)):
        rows = [[span[min(at, len(span) - 1)] for at in range(max(lengths))] for span in spans]
        places = aten.index.Tensor(places, [*[None] * dim, torch.tensor(rows)]).movedim(dim + 1, -1)
    # Each dimension's window went to the end in turn, so they are still in the order in which torch scans them.
    places = places.flatten(rank)
    values, argmax = x.flatten(-rank)[..., places].max(-1, keepdim=True)
    return values.squeeze(-1), places.expand(*argmax.shape[:-1], -1).gather(-1, argmax).squeeze(-1)


for _rank in (2, 3):
    rule(f"adaptive_max_pool{_rank}d")(partial(_adaptive_max_pool, _rank))
    rule(f"adaptive_max_pool{_rank}d_backward")(partial(_scatter_to_maxima, _rank))


def _window_sums(x: Any, windows: Sequence[Windows], back_to: Sizes | None = None) -> Any:
    """One dimension at a time. With `back_to`, the reverse: each sum goes to all that its window covers."""
    sums = x
    for dim, (spans, _) in enumerate(windows, x.dim() - len(windows)):
        pairs = [(inside, at) for at, span in enumerate(spans) for inside in span]
        sources, places = torch.tensor(pairs, dtype=torch.int64).view(-1, 2).unbind(1)
        if back_to:
            sources, places = places, sources
        terms = aten.index.Tensor(sums, [*[None] * dim, sources])
        sums = accumulated(terms, dim, places, back_to[dim] if back_to else len(spans))
    return sums


def _averaged(x: Any, windows: Sequence[Windows]) -> Any:
    divisors = torch.ones((), dtype=torch.int64)
    for _, each in windows:
        divisors = divisors.unsqueeze(-1) * torch.tensor(each, dtype=torch.int64)
    if not x.is_floating_point():
        return x.div(divisors, rounding_mode="trunc")
    return x / (divisors.flatten()[0] if len(divisors.unique()) == 1 else divisors)


def _average_pool(find: Any, x: Any, *settings: Any) -> Any:
    windows = find(x, *settings)
    return _averaged(_window_sums(x, windows), windows)


def _average_pool_backward(find: Any, grad: Any, x: Any, *settings: Any) -> Any:
    windows = find(x, *(settings or [grad.shape[-find.args[0] :]]))
    return _window_sums(_averaged(RuleContext(grad, x).fixed(grad, grad.dtype), windows), windows, x.shape)


for _rank in (2, 3):
    for _name, _find in ((f"avg_pool{_rank}d", _sliding), (f"_adaptive_avg_pool{_rank}d", _adaptive)):
        rule(_name)(partial(_average_pool, partial(_find, _rank)))
        rule(f"{_name}_backward")(partial(_average_pool_backward, partial(_find, _rank)))


def _portably(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The CPU's fused attention and LSTM kernels, in plain operators. Their backward passes use autograd."""
    ctx = RuleContext(*args)

    def detached(tensor: torch.Tensor) -> torch.Tensor:
        return (ctx.fixed(tensor, tensor.dtype) if tensor.is_floating_point() else tensor).detach()

    inner = internals.tree_map_only(torch.Tensor, detached, args)
    with internals.pristine(), torch.no_grad():
        return function(*inner, **kwargs)


for _name, _function in PORTABLE.items():
    if _name != "log_sigmoid_forward":
        rule(_name)(partial(_portably, _function))
