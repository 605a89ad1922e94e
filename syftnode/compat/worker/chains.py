"""Runs a named function on any mixture of tensors and chains, by unwrapping one kind of layer at a time."""

from collections.abc import Callable
from typing import Any

import torch

from syftnode.compat.codec import objects
from syftnode.compat.codec.objects import Chain, Fixed, Foreign, Logged, Private, mapped, type_name
from syftnode.compat.worker import fixed, names
from syftnode.plans.structure import leaves
from syftnode.protocol.errors import GetNotPermittedError, OperationError, PlacementError

Tensor = torch.Tensor

# Their answers are numbers that tell nothing of a tensor's values.
_ABOUT_LAYOUT = frozenset({"__len__", "dim", "ndimension", "numel", "nelement", "size", "element_size", "torch.numel"})
_SPECIAL = frozenset({Fixed, Logged, Private, Foreign, objects.PySyftDataset, objects.PySyftPlan})


def call(name: str, is_method: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A method has its object as the first argument."""
    function = names.find(name, is_method)
    special = [each for each in leaves((args, kwargs)) if type(each) in _SPECIAL]
    if not special:
        if is_method and not isinstance(args[0], Tensor):
            return _without_tensor(name, args[0])
        return function(*args, **kwargs)
    for each in special:
        if type(each) is Foreign:
            raise PlacementError(f"it was given {each.why}")
        if not isinstance(each, Chain):
            raise OperationError(f"it works on tensors, and was given a {type_name(each)}")
    if name == "__setattr__":
        raise OperationError("only a plain tensor's attributes can be set, and only to plain values")
    writes = name == "__setitem__" or names.is_in_place(name.rpartition(".")[2])
    if private := [each for each in special if type(each) is Private]:
        return _call_on_private(name, is_method, args, kwargs, private, writes)
    if logged := next((each for each in special if type(each) is Logged), None):
        result = call(name, is_method, *_unwrapped(Logged, args, kwargs))
        return _wrapped(lambda child: fixed.with_child(logged, child), result)
    return fixed.apply(name, writes, lambda args, kwargs: function(*args, **kwargs), args, kwargs)


def _without_tensor(name: str, target: Any) -> None:
    # The client cannot learn that a gradient is None, so its zero_grad() clears those too.
    if target is not None or name not in ("detach_", "zero_"):
        raise OperationError("there is no tensor here; for a gradient, call backward() first")


def _unwrapped(kind: type[Chain], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return mapped(lambda each: each.child if type(each) is kind else each, (args, kwargs))


def _wrapped(wrap: Callable[[Any], Chain], result: Any) -> Any:
    return mapped(lambda each: wrap(each) if isinstance(each, Tensor | Chain) else each, result)


def _call_on_private(
    name: str, is_method: bool, args: tuple[Any, ...], kwargs: dict[str, Any], private: list[Private], writes: bool
) -> Any:
    """The result is for those users alone whom every input allows."""
    users = tuple(user for user in private[0].users if all(user in each.users for each in private[1:]))
    for written in leaves((args[:1] if writes else (), () if kwargs.get("out") is None else kwargs["out"])):
        if type(written) is not Private or len(written.users) != len(users):
            raise GetNotPermittedError("private values cannot be written to a tensor that others may get")
    result = call(name, is_method, *_unwrapped(Private, args, kwargs))
    if name not in _ABOUT_LAYOUT and any(not isinstance(each, Tensor | Chain | None) for each in leaves(result)):
        raise GetNotPermittedError("the values of a private tensor leave only through get(user=...)")
    return _wrapped(lambda child: Private(child, objects.PySyftLabels(), users), result)
