"""Turns whatever went wrong on a node into a typed error that says where."""

import torch

from syftnode.protocol.errors import OperationError, OperationIndexError, QuotaError, SyftError

_LONGEST_CAUSE = 1500
_OUT_OF_MEMORY = ("can't allocate memory", "not enough memory", "bad_alloc", "Storage size calculation overflowed")
_SPOILED = (
    "\nAs a result, an in-place update did not happen, and a tensor does not hold what your program assumes. "
    "Overwrite it, or call recover() on the node to go on with such tensors as they are. What was computed from it "
    "meanwhile must be computed again; zero_grad() drops such gradients."
)


def explain(error: Exception, what: str, node: str | None = None) -> SyftError:
    """The error to report when `what` raised `error`. It holds no traceback, and so keeps no tensor alive."""
    cause = str(error)[:_LONGEST_CAUSE].encode(errors="replace").decode()
    kind: type[SyftError]
    if isinstance(error, SyftError):
        kind = type(error)
    elif isinstance(error, MemoryError | torch.OutOfMemoryError) or any(sign in cause for sign in _OUT_OF_MEMORY):
        kind = QuotaError
        cause = (
            "it needs more memory than your quota has left; work in smaller batches, delete pointers that you no "
            "longer need, or ask the owner for a larger --memory"
        )
    else:
        kind = OperationIndexError if isinstance(error, IndexError) else OperationError
    where = f" on node {node!r}" if node else ""
    return kind(f"{what} failed{where}: {cause}")


def spoiled_by(error: SyftError) -> SyftError:
    return type(error)(str(error).removesuffix(_SPOILED) + _SPOILED)
