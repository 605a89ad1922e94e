"""Has a stock optimizer update all of a group's pointers with each operator, as torch does by default on a GPU.

A step is then a few operators, and not a few for each parameter. A CPU runs the same kernels on the same values.
"""

import weakref
from typing import Any

import torch

from syftnode.tensors.pointer.tensor import PointerTensor

Group = dict[str, Any]

_OPTIMIZERS = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
_DTYPES = (torch.float32, torch.float64)
_OTHER_WAYS = ("fused", "differentiable", "capturable", "nesterov")  # With the last, `foreach` changes the gradients.

# Elements in a group. A grouped step holds a temporary for every parameter at once, and gains nothing on large ones.
_LARGEST = 2**22

_SWITCHED: weakref.WeakKeyDictionary[torch.optim.Optimizer, list[Group]] = weakref.WeakKeyDictionary()


def before_step(optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if type(optimizer) not in _OPTIMIZERS:
        return
    after_step(optimizer)  # in case the last step raised
    if any(closure is not None for closure in (*args[1:], *kwargs.values())):
        return  # The gradients are not there yet.
    if groups := [group for group in optimizer.param_groups if _suits(group, optimizer.state)]:
        _SWITCHED[optimizer] = groups
        for group in groups:
            group["foreach"] = True


def after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    for group in _SWITCHED.pop(optimizer, ()):
        group["foreach"] = None


def _suits(group: Group, state: Any) -> bool:
    parameters = group["params"]
    if not parameters or type(parameters[0]) is not PointerTensor or group["foreach"] is not None:
        return False
    settings = (*group.values(), *group.get("betas", ()))
    if any(map(group.get, _OTHER_WAYS)) or any(isinstance(setting, torch.Tensor) for setting in settings):
        return False
    location, handles, elements = parameters[0].location, set(), 0
    for parameter in parameters:
        if (grad := parameter.grad) is None:
            continue
        kept = [value for name, value in state.get(parameter, {}).items() if name != "step"]
        for tensor in (parameter, grad, *kept):
            if type(tensor) is not PointerTensor or tensor._handle.location is not location:
                return False
        handle = parameter._handle
        if handle in handles or handle.layout.dtype not in _DTYPES:
            return False
        handles.add(handle)
        elements += handle.layout.numel
    return location.is_plain and elements <= _LARGEST
