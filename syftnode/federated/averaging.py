"""Averaging whole models, for those who write their own loop."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import nn

from syftnode.federated.state import load_state, model_state
from syftnode.protocol.errors import PlacementError, TrainingError
from syftnode.tensors import PointerTensor

M = TypeVar("M", bound=nn.Module)


@torch.no_grad()
def federated_avg(models: Sequence[M] | Mapping[Any, M], weights: Any = None) -> M:
    """A new model that is the weighted mean of these, which stay as they are. It is on their node, if they are on one.

    `weights` holds a number for each model: a list, or a dict with the keys of `models`. Buffers are averaged too, and
    integer ones rounded. A value that is equal in all models stays exactly as it is.
    """
    if isinstance(weights, Mapping):
        if not isinstance(models, Mapping) or weights.keys() != models.keys():
            raise TrainingError("if weights is a dict, models must be a dict with the same keys")
        weights = [weights[key] for key in models]
    listed = list(models.values() if isinstance(models, Mapping) else models)
    shares = _normalised(len(listed), weights)
    states = [model_state(model)[0] for model in listed]
    forms = [{name: (tensor.shape, tensor.dtype) for name, tensor in state.items()} for state in states]
    for index, form in enumerate(forms):
        if differing := sorted(name for name, _ in form.items() ^ forms[0].items()):
            raise TrainingError(f"model {index} differs from the first in the name, shape or dtype of {differing[0]!r}")
    locations = {id(t.location) if isinstance(t, PointerTensor) else None for state in states for t in state.values()}
    if len(locations) > 1:
        raise PlacementError("federated_avg needs all models in one place; move() them to one node, or get() them")
    counted = [(state, share) for state, share in zip(states, shares, strict=True) if share]
    average = copy.deepcopy(listed[0])
    average.zero_grad()
    load_state(average, {name: _mean([(state[name], share) for state, share in counted]) for name in states[0]})
    return average


def _normalised(count: int, weights: Any) -> list[float]:
    if count == 0:
        raise TrainingError("federated_avg needs at least one model")
    numbers = [1.0] * count if weights is None else [float(weight) for weight in weights]
    if len(numbers) != count or not all(number >= 0 for number in numbers) or not 0 < sum(numbers) < math.inf:
        raise TrainingError(f"weights must be {count} finite numbers, none negative and not all zero")
    return [number / sum(numbers) for number in numbers]


def _mean(parts: list[tuple[torch.Tensor, float]]) -> torch.Tensor:
    first = parts[0][0]
    if not (first.is_floating_point() or first.is_complex()):
        # Offsets from the first are small, where the counters themselves may be too large for float64.
        offset = torch.stack([(tensor.long() - first.long()).double() * share for tensor, share in parts]).sum(0)
        return first.long() + offset.round().long()
    wide = torch.promote_types(first.dtype, torch.float64)
    total, agreed = torch.zeros_like(first, dtype=wide), torch.ones_like(first, dtype=torch.bool)
    for tensor, share in parts:
        total.add_(tensor.to(wide), alpha=share)
        agreed &= tensor == first
    return torch.where(agreed, first, total.to(first.dtype))
