"""Every use of a private torch API, so that a new torch release has one file to be checked against."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

__all__ = ["OpOverload", "tree_leaves", "tree_map", "tree_map_only"]

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

make_wrapper: Any = torch.Tensor._make_wrapper_subclass
no_torch_function: Any = torch._C._disabled_torch_function_impl
below_autograd: Any = torch._C._AutoDispatchBelowADInplaceOrView
set_conj: Any = torch._C._set_conj
set_neg: Any = torch._C._set_neg
tensor_data: Any = vars(torch._C.TensorBase)["data"]  # the descriptor behind `tensor.data`


def schema(overload: OpOverload) -> Any:
    return overload._schema


def overload_named(name: str) -> OpOverload:
    """For names in this package's own tables. A peer's names go through the allowlist."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def kernel(overload: OpOverload) -> Any:
    """The overload, less its Python wrapper."""
    return overload._op


def is_composite(overload: OpOverload) -> bool:
    """Whether torch defines the operator by others. Autograd normally expands it before a layer sees it."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), _COMPOSITE)


def expand_composite(overload: OpOverload, args: Any, kwargs: Any) -> Any:
    return overload._op_dk(_COMPOSITE, *args, **kwargs)


def runs_on(overload: OpOverload, device_type: str) -> bool:
    key = torch._C._dispatch_key_for_device(device_type)
    return torch._C._dispatch_has_computed_kernel_for_dispatch_key(overload.name(), key)


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def next_in_backward() -> list[Any]:
    """The autograd nodes to which the one that is running hands its gradients."""
    node = torch._C._current_autograd_node()
    return [following for following, _ in node.next_functions if following is not None] if node else []


_LIBRARY = torch.library.Library("aten", "IMPL")


def intercept(overload: OpOverload, replacement: Callable[..., Any]) -> None:
    """Have a call that involves a tensor subclass go to `replacement`, ahead of autocast and autograd."""
    _LIBRARY.impl(overload, replacement, "PythonTLSSnapshot")


def before_data_assignment(check: Callable[[torch.Tensor, torch.Tensor], None]) -> None:
    """Have `check(target, value)` called for `target.data = value` when either is a tensor subclass."""
    overload = torch.ops.aten._has_compatible_shallow_copy_type.default

    def compatible(target: torch.Tensor, value: torch.Tensor) -> bool:
        check(target, value)
        return expand_composite(overload, (target, value), {})

    intercept(overload, compatible)


@contextlib.contextmanager
def pristine() -> Iterator[None]:
    """torch as a new thread finds it: none of the caller's autocast, inference mode, default device or modes."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch._C._DisableAutocast())
        stack.enter_context(torch._C.DisableTorchFunction())
        stack.enter_context(torch.inference_mode(False))
        if torch._C._len_torch_dispatch_stack():
            stack.enter_context(_disable_current_modes())
        yield


def exchange(old: torch.Tensor, new: torch.Tensor, stale_graph: Exception) -> None:
    """Give the leaf `old` the class and contents of `new`, keeping its identity and its hooks.

    `torch.utils.swap_tensors` refuses a tensor that an RNN or an unfinished graph still refers to. Such a graph keeps
    the old contents here, and raises `stale_graph` if it is run backward, since its gradient would reach nobody.
    """

    def refuse(_: object) -> None:
        raise stale_graph

    hooks, post_hooks = old._backward_hooks, old._post_accumulate_grad_hooks
    if old.requires_grad and old._use_count() > 1:  # type: ignore[attr-defined]
        torch.autograd.graph.get_gradient_edge(old).node.register_prehook(refuse)
    torch._C._swap_tensor_impl(old, new)
    old.__class__, new.__class__ = new.__class__, old.__class__
    old.__dict__, new.__dict__ = new.__dict__, old.__dict__
    if hooks is not None:
        old._backward_hooks = hooks
    if post_hooks is not None:
        old._post_accumulate_grad_hooks = post_hooks
