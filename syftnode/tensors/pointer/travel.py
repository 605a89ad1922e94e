"""Which local tensors may go to a node because an operator mixed them with a pointer. Data never does by accident."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import torch

from syftnode.ops import internals
from syftnode.ops.allowlist import Operator
from syftnode.serde.memory import bytes_of

_AUTO_SEND = ContextVar("auto_send", default=False)

# `pointer += tensor` and its kin, item assignment and `load_state_dict`: the user wrote to the node on purpose.
_ASSIGNMENTS = frozenset(
    """
    add_ sub_ mul_ div_ floor_divide_ remainder_ pow_ bitwise_and_ bitwise_or_ bitwise_xor_ __ilshift__ __irshift__
    copy_ index_put_ _index_put_impl_
    """.split()  # noqa: SIM905
)
_INDEX_ARGUMENTS = frozenset({"index", "indices", "mask", "lengths"})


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


def may_travel(op: Operator, argument: str, tensor: torch.Tensor) -> bool:
    is_index = (
        argument in _INDEX_ARGUMENTS
        and not (tensor.is_floating_point() or tensor.is_complex())
        and "embedding" not in op.packet  # An embedding's indices are the user's tokens.
    )
    return (
        is_index
        or _AUTO_SEND.get()
        or internals.in_backward()
        or op.packet in _ASSIGNMENTS
        or is_constant(tensor)
        or _is_causal_mask(tensor)
    )
