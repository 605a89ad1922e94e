"""Has a stock optimizer update all of a group's pointers with each operator, as torch does by default on a GPU.

A step is then a few operators, and not a few for each parameter. A CPU runs the same kernels on the same values. The
choice is made in the function that a step calls for each group, so the optimizer's own settings never change.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.tensors.pointer.tensor import PointerTensor

_DTYPES = (torch.float32, torch.float64)
_OTHER_WAYS = ("fused", "differentiable", "capturable", "nesterov")  # With the last, `foreach` changes the gradients.

# For each function, how many of its arguments list the gradients and the state. Adam's next one has its local counts.
_LISTS = {"adam": 4, "sgd": 2}

# Elements in a group. A grouped step holds a temporary for every parameter at once, and gains nothing on large ones.
_LARGEST = 2**22


def install() -> None:
    for name, lists in _LISTS.items():
        internals.wrap_optimizer_update(name, functools.partial(_grouping, lists))


def _grouping(lists: int, update: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(update)
    def grouping(*args: Any, **settings: Any) -> None:
        if len(args) > lists and _suits(args[0], args[1 : 1 + lists], settings):
            settings["foreach"] = True
        update(*args, **settings)

    return grouping


def _suits(parameters: Sequence[Any], lists: Sequence[Sequence[Any]], settings: dict[str, Any]) -> bool:
    if not parameters or type(parameters[0]) is not PointerTensor or settings.get("foreach", False) is not None:
        return False
    if any(map(settings.get, _OTHER_WAYS)) or any(isinstance(setting, torch.Tensor) for setting in settings.values()):
        return False
    location = parameters[0].location
    for tensors in (parameters, *lists):
        for tensor in tensors:
            if tensor is not None and (type(tensor) is not PointerTensor or tensor._handle.location is not location):
                return False
    handles = {parameter._handle for parameter in parameters}
    return (
        location.is_plain
        and len(handles) == len(parameters)
        and all(handle.layout.dtype in _DTYPES for handle in handles)
        and sum([handle.layout.numel for handle in handles]) <= _LARGEST
    )
