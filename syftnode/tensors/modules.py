"""Moves a module's tensors in place, and its optimizers' state with them.

Each Parameter keeps its identity, so tied weights stay tied and an optimizer that was built earlier still works.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from syftnode.ops import internals
from syftnode.protocol.errors import PlacementError
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.pointer.handle import Location
from syftnode.tensors.pointer.peers import are_peers
from syftnode.tensors.pointer.tensor import PointerTensor, copy_to, fetch

Convert = Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]

# Every optimizer that has taken a step.
_OPTIMIZERS: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()

# torch keeps these on the CPU wherever the parameter is, and reads them at every step.
_COUNTERS = frozenset({"step", "mu_product", "eta", "mu"})


def _place(tensor: torch.Tensor) -> Location | None:
    return tensor.location if isinstance(tensor, PointerTensor) else None


def relocate(tensors: Sequence[torch.Tensor], location: Location | None) -> list[torch.Tensor]:
    """The tensors on that node, or here for None. Those that are there already come back as they are."""
    away = [tensor for tensor in tensors if isinstance(tensor, PointerTensor) and tensor.location is not location]
    if location is not None and away and all(are_peers(pointer.location, location) for pointer in away):
        copies = {id(pointer): copy_to(pointer, location) for pointer in away}
        return relocate([copies.get(id(tensor), tensor) for tensor in tensors], location)
    fetched = dict(zip(map(id, away), fetch(away), strict=True))
    local = [fetched.get(id(tensor), tensor) for tensor in tensors]
    if location is None:
        return local
    return [tensor if _place(tensor) is location else PointerTensor.from_local(tensor, location) for tensor in local]


def convert_module(module: nn.Module, convert: Convert) -> None:
    """Replace parameters, gradients and buffers by what `convert` makes of them. If it fails, nothing has changed."""
    parameters = list(module.parameters())
    if any(nn.parameter.is_lazy(parameter) for parameter in parameters):
        raise PlacementError("this module has lazy parameters; run it once on an example first, to give them shapes")
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    tensors = list({id(tensor): tensor for tensor in (*parameters, *gradients, *module.buffers())}.values())
    with torch.no_grad():
        converted = dict(zip(map(id, tensors), convert(tensors), strict=True))

    for parameter in parameters:
        if converted[id(parameter)] is not parameter:
            grad = None if parameter.grad is None else converted[id(parameter.grad)]
            _replace(parameter, converted[id(parameter)])
            parameter.grad = grad
    for submodule in module.modules():
        for name, buffer in list(submodule.named_buffers(recurse=False, remove_duplicate=False)):
            setattr(submodule, name, converted[id(buffer)])


def _replace(parameter: nn.Parameter, values: torch.Tensor) -> None:
    replacement = nn.Parameter(values, parameter.requires_grad)
    own = {"_is_param", "tags", "description", *getattr(parameter, "contents", ())}
    attached = {name: value for name, value in vars(parameter).items() if name not in own}
    vars(replacement).update({**attached, **vars(values), **vars(replacement)})
    stale = PlacementError("this graph was built before its module was moved; run the forward pass again")
    internals.exchange(parameter, replacement, stale)


def convert_each(module: nn.Module, convert: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Convert the module's tensors one by one, and then its optimizers' state, such as momentum."""
    convert_module(module, lambda tensors: list(map(convert, tensors)))
    parameters = set(module.parameters())
    for optimizer in list(_OPTIMIZERS):
        for state in (state for parameter, state in optimizer.state.items() if parameter in parameters):
            for name in state.keys() - _COUNTERS:
                state[name] = internals.tree_map_only(torch.Tensor, convert, state[name])


def move_module(module: nn.Module, location: Location | None) -> None:
    convert_module(module, lambda tensors: relocate(tensors, location))
    moved = set(module.parameters())
    for optimizer in list(_OPTIMIZERS):
        _follow(optimizer, [parameter for parameter in optimizer.state if parameter in moved])


def before_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Runs before every optimizer's step, to catch state that was made or loaded while a parameter was elsewhere."""
    _OPTIMIZERS.add(optimizer)
    misplaced = []
    for parameter, state in optimizer.state.items():
        for name, value in state.items() if isinstance(state, dict) else ():
            if isinstance(value, torch.Tensor) and name not in _COUNTERS:
                if _place(value) is not _place(parameter):
                    misplaced.append(parameter)
                break
    if misplaced:
        _follow(optimizer, misplaced)


def _follow(optimizer: torch.optim.Optimizer, parameters: Sequence[torch.Tensor]) -> None:
    def moves(parameter: torch.Tensor, value: Any) -> bool:
        is_plain = isinstance(value, torch.Tensor) and not isinstance(value, TensorLayer)
        return isinstance(value, PointerTensor) or (is_plain and (value.dim() > 0 or parameter.dim() == 0))

    for location in {_place(parameter) for parameter in parameters}:
        here = [parameter for parameter in parameters if _place(parameter) is location]
        entries = [(p, name) for p in here for name in optimizer.state[p] if name not in _COUNTERS]
        tensors = {
            id(leaf): leaf
            for parameter, name in entries
            for leaf in internals.tree_leaves(optimizer.state[parameter][name])
            if moves(parameter, leaf)
        }
        moved = dict(zip(tensors, relocate(list(tensors.values()), location), strict=True))
        for parameter, name in entries:
            state = optimizer.state[parameter]
            state[name] = internals.tree_map(lambda leaf, moved=moved: moved.get(id(leaf), leaf), state[name])
