"""Decides which local tensors are sent when an operator mixes them with a pointer. Data is never sent by accident."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.ops.allowlist import Operator
from syftnode.protocol.errors import PlacementError
from syftnode.serde.memory import bytes_of

_AUTO_SEND = ContextVar("auto_send", default=False)

# In-place arithmetic such as `pointer += tensor`, item assignment and `load_state_dict`: the user wrote to the node on
# purpose.
_ASSIGNMENTS = frozenset(
    """
    add_ sub_ mul_ div_ floor_divide_ remainder_ pow_ bitwise_and_ bitwise_or_ bitwise_xor_ __ilshift__ __irshift__
    copy_ index_put_ _index_put_impl_
    """.split()  # noqa: SIM905
)
_INDEX_ARGUMENTS = frozenset({"index", "indices", "mask"})
_SEQUENCE_ARGUMENTS = frozenset({"lengths", "input_lengths", "target_lengths", "offsets"})
_FETCH_GRADIENT = "syftnode.comes_home"


@contextlib.contextmanager
def auto_send() -> Iterator[None]:
    """Inside this block, any local tensor that meets a pointer is sent to the pointer's node."""
    token = _AUTO_SEND.set(True)
    try:
        yield
    finally:
        _AUTO_SEND.reset(token)


def is_constant(tensor: torch.Tensor) -> bool:
    """Whether every element has the same bits."""
    if tensor.numel() <= 1 or not any(tensor.stride()):
        return True
    raw = bytes_of(tensor.detach().resolve_conj().resolve_neg().contiguous()).tobytes()
    return raw.endswith(memoryview(raw)[: -tensor.element_size()])


def _is_causal_mask(tensor: torch.Tensor) -> bool:
    """`nn.Transformer` makes one to compare with the mask that it is given. It says nothing but its size."""
    if tensor.dim() != 2 or not (tensor.is_floating_point() or tensor.dtype is torch.bool):
        return False
    return tensor.equal(torch.full_like(tensor, -torch.inf).triu(1))


def _counts_up(tensor: torch.Tensor) -> bool:
    """Packing sequences scatters 0, 1, 2, ... to invert their order."""
    return tensor.dtype is torch.int64 and tensor.equal(torch.arange(tensor.numel(), device="cpu"))


def may_send(op: Operator, argument: str, tensor: torch.Tensor) -> bool:
    is_index = not (tensor.is_floating_point() or tensor.is_complex()) and (
        # An embedding's indices are the user's tokens.
        argument in _SEQUENCE_ARGUMENTS or (argument in _INDEX_ARGUMENTS and "embedding" not in op.packet)
    )
    return (
        is_index
        or argument == "random_samples"  # Fractional pooling draws them itself.
        or (op.name == "scatter_.src" and _counts_up(tensor))
        or _AUTO_SEND.get()
        or internals.in_backward()
        or op.packet in _ASSIGNMENTS
        or is_constant(tensor)
        or _is_causal_mask(tensor)
    )


def not_sent_error(op: Operator, tensor: torch.Tensor, where: str) -> PlacementError:
    return PlacementError(
        f"{op} mixes a pointer on {where} with a local tensor of shape {tuple(tensor.shape)}, which is never sent by "
        "accident; call .send(node) on it, or let a library's helper tensors be sent inside `with sy.auto_send():`"
    )


def fetch_its_gradient(tensor: torch.Tensor) -> None:
    """Fetch the gradient of a tensor that is about to be sent. If it stayed a pointer, the local part of the backward
    pass would send the node all the data that the tensor was computed from."""
    node, position = torch.autograd.graph.get_gradient_edge(tensor)[:2]
    marked = node.metadata.setdefault(_FETCH_GRADIENT, set())  # type: ignore[attr-defined]

    def fetch(grads: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*grads[:position], to_local(grads[position]), *grads[position + 1 :])

    if position not in marked:
        marked.add(position)
        node.register_prehook(fetch)


def to_local(gradient: Any) -> Any:
    return gradient._to_local() if hasattr(gradient, "_to_local") else gradient


def sums_a_local_gradient(op: Operator) -> bool:
    """Whether autograd may be adding up the local and the remote gradients of a tensor that was sent."""
    return op.name == "add.Tensor" and any(_FETCH_GRADIENT in node.metadata for node in internals.next_in_backward())
