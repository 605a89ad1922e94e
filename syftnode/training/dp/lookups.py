"""Look-ups that cannot leave their table. Each function takes a `Check`, and then the arguments of its operator.

A place that is out of range becomes 0, and is reported to the `Check`. So nothing raises, and under `vmap`, which may
join the rows' tables end to end, no place reaches the next row's.
"""

from collections.abc import Callable, Sequence

import torch
from torch.nn import functional

Tensor = torch.Tensor
Check = Callable[[Tensor], None]
"""Takes a mask that is false wherever the real operator would have raised."""

PLACES = (torch.int64, torch.int32)


def _within(check: Check, places: Tensor, size: int) -> Tensor:
    if places.dtype not in PLACES:
        raise TypeError(f"indices must be int64 or int32, and these are {places.dtype}")
    places = places.long()
    check(valid := (places >= 0) & (places < size))
    return torch.where(valid, places, 0)


def embedding(
    check: Check,
    weight: Tensor,
    indices: Tensor,
    /,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Its gradient is dense, and takes the same work for padding as for any other token."""
    indices = _within(check, indices, len(weight))
    found = functional.embedding(indices, weight, scale_grad_by_freq=scale_grad_by_freq)
    return found if padding_idx < 0 else torch.where(indices[..., None] == padding_idx, found.detach(), found)


def gather(check: Check, x: Tensor, /, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    return x.gather(dim, _within(check, index, x.shape[dim] if x.dim() else 1))


def index_select(check: Check, x: Tensor, /, dim: int, index: Tensor) -> Tensor:
    return x.index_select(dim, _within(check, index, x.shape[dim] if x.dim() else 1))


def index(check: Check, x: Tensor, indices: Sequence[Tensor | None], /) -> Tensor:
    """By one `gather`, whose rule under `vmap` is simple, and whose gradient needs no atomic additions."""
    given = {dim: each for dim, each in enumerate(indices) if each is not None}
    dims, places = list(given), torch.zeros((), dtype=torch.int64, device=x.device)
    for dim, each in given.items():
        each, size = each.to(x.device, torch.int64), x.shape[dim]
        places = places * size + _within(check, torch.where(each < 0, each + size, each), size)
    table = x.movedim(dims, list(range(len(dims)))).flatten(0, len(dims) - 1)
    rest = table.shape[1:]
    found = table.gather(0, places.reshape(places.numel(), *[1] * len(rest)).expand(-1, *rest))
    found = found.reshape((*places.shape, *rest))
    # The new dimensions stand where the indexed ones did if those are adjacent, and otherwise first.
    start, new = dims[0] if dims[-1] - dims[0] < len(dims) else 0, places.dim()
    return found.permute([*range(new, new + start), *range(new), *range(new + start, found.dim())])
