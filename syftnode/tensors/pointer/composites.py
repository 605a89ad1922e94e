"""Operators that torch defines by others in a way that does not hold for a layer.

A pointer's device is the CPU, so the scratch tensors that these make are local, a few read memory directly, and a few
skip a check on values. Each is defined again here, above autograd, and only for calls in which a layer takes part.
"""

from collections.abc import Callable
from typing import Any

import torch

from syftnode.ops import allowlist, internals
from syftnode.ops.internals import OpOverload
from syftnode.protocol.errors import OperationError, PlacementError
from syftnode.tensors.layer import TensorLayer, is_remote
from syftnode.tensors.pointer import implicit_sends

Tensor = torch.Tensor
aten = torch.ops.aten

_PHASE_TOLERANCE = 1e-2  # torch's own


def _replaces(*overloads: OpOverload) -> Callable[[Callable[..., Any]], None]:
    """The function is called with the overload and then its arguments."""

    def register(function: Callable[..., Any]) -> None:
        for overload in overloads:

            def kernel(*args: Any, overload: OpOverload = overload, **kwargs: Any) -> Any:
                if TensorLayer.among(args, kwargs):
                    return function(overload, *args, **kwargs)
                return internals.expand_composite(overload, args, kwargs)

            internals.intercept(overload, kernel)

    return register


@_replaces(aten.one_hot.default)
def _one_hot(_: OpOverload, labels: Tensor, num_classes: int = -1) -> Tensor:
    # For a subclass, torch would give a row of zeros to a label that is out of range. `scatter` checks.
    if labels.dtype is not torch.int64:
        raise OperationError(f"one_hot takes labels of dtype int64, not {labels.dtype}; call long() on them")
    classes = int(labels.max()) + 1 if num_classes == -1 else num_classes
    return labels.new_zeros((*labels.shape, classes)).scatter(-1, labels.unsqueeze(-1), 1)


def _asserted(condition: Tensor, message: str, tensor: Tensor) -> Tensor:
    """The same values, as a result that fails unless the condition holds for every element."""
    return tensor + aten._functional_assert_async.msg(condition.all(), message, tensor.new_zeros(()))


@_replaces(aten.quantile.default, aten.quantile.out, aten.nanquantile.default, aten.nanquantile.out)
def _quantile(overload: OpOverload, tensor: Tensor, q: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if isinstance(q, TensorLayer):  # torch checks only a plain one.
        q = _asserted((q >= 0) & (q <= 1), "quantile() q values must be in the range [0, 1]", q)
    return internals.expand_composite(overload, (tensor, q, *args), kwargs)


def _check_phase_in_backward(decompose: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """For a subclass, torch's backward pass skips its check that the loss does not depend on an arbitrary phase."""
    decomposition = decompose(*args, **kwargs)
    node, vectors = decomposition[1].grad_fn, decomposition[1]
    if node is None or not isinstance(vectors, TensorLayer) or not vectors.is_complex():
        return decomposition
    vectors = vectors.detach()

    def check(grads: tuple[Any, ...]) -> tuple[Any, ...]:
        if grads[1] is None:
            return grads
        turning = (vectors.conj() * grads[1].detach()).sum(-2).imag
        message = "complex eigenvectors have an arbitrary phase, and the loss depends on it, so it is ill-defined"
        return grads[0], _asserted(turning.abs() <= _PHASE_TOLERANCE, message, grads[1])

    node.register_prehook(check)
    return decomposition


internals.around_call(aten.linalg_eig.default, _check_phase_in_backward)
internals.around_call(aten._linalg_eigh.default, _check_phase_in_backward)


@_replaces(aten.tensor_split.tensor_indices_or_sections)
def _tensor_split(overload: OpOverload, tensor: Tensor, places: Tensor, dim: int = 0) -> Any:
    return internals.expand_composite(overload, (tensor, _read(places), dim), {})


def _read(tensor: Tensor) -> Tensor:
    return torch.tensor(tensor.tolist(), dtype=tensor.dtype, device="cpu")


def _unpack(packed: Tensor, batch_sizes: Tensor, steps: int, padding: float) -> tuple[Tensor, Tensor]:
    """The sequences side by side, time first, and their lengths."""
    sizes = _read(batch_sizes)
    present = torch.arange(int(sizes[0]), device="cpu") < sizes[:, None]
    padded = packed.new_full((steps, present.shape[1], *packed.shape[1:]), padding)
    return padded.index_put(present.nonzero(as_tuple=True), packed), present.sum(0)


@_replaces(aten._pad_packed_sequence.default)
def _pad_packed(
    _: OpOverload, packed: Tensor, batch_sizes: Tensor, batch_first: bool, padding: float, total_length: int
) -> tuple[Tensor, Tensor]:
    padded, lengths = _unpack(packed, batch_sizes, max(total_length, len(batch_sizes)), padding)
    return padded.transpose(0, 1) if batch_first else padded, lengths


@_replaces(aten._pack_padded_sequence_backward.default)
def _pack_backward(_: OpOverload, grad: Tensor, shape: list[int], batch_sizes: Tensor, batch_first: bool) -> Tensor:
    padded = _unpack(grad, batch_sizes, shape[1 if batch_first else 0], 0)[0]
    return padded.transpose(0, 1) if batch_first else padded


@_replaces(aten.pad_sequence.default)
def _pad_sequence(
    _: OpOverload, sequences: list[Tensor], batch_first: bool = False, padding: float = 0.0, side: str = "right"
) -> Tensor:
    if side not in ("left", "right"):
        raise OperationError(f"padding_side is 'left' or 'right', not {side!r}")
    longest, first = max(map(len, sequences)), sequences[0]
    padded = []
    for sequence in sequences:
        parts = [sequence.to(first.dtype), first.new_full((longest - len(sequence), *first.shape[1:]), padding)]
        padded.append(torch.cat(parts if side == "right" else parts[::-1]))
    return torch.stack(padded, 0 if batch_first else 1)


@_replaces(aten.vander.default)
def _vander(_: OpOverload, points: Tensor, columns: int | None = None, increasing: bool = False) -> Tensor:
    if points.dim() != 1 or (columns or 0) < 0:
        raise OperationError("vander takes a one-dimensional tensor, and a number of columns that is not negative")
    columns = len(points) if columns is None else columns
    factors = points.to(torch.promote_types(points.dtype, torch.int64))[:, None].expand(-1, max(columns - 1, 0))
    powers = torch.cat([factors.new_ones(len(points), min(columns, 1)), factors.cumprod(1)], 1)
    return powers if increasing else powers.flip(1)


@_replaces(aten.istft.default, aten.ctc_loss.IntList, aten.ctc_loss.Tensor)
def _with_helpers(overload: OpOverload, *args: Any) -> Any:
    """These make local helper tensors from their other arguments, so the helpers may be sent if those may."""
    op = allowlist.describe(overload)
    for name, value in zip(op.places, args, strict=False) if any(map(is_remote, args)) else ():
        if (
            isinstance(value, Tensor)
            and not isinstance(value, TensorLayer)
            and not implicit_sends.may_send(op, name, value)
        ):
            raise implicit_sends.not_sent_error(op, value, "a node")
    if op.packet == "ctc_loss" and torch.is_autocast_enabled("cpu") and args[0].dtype is not torch.float64:
        args = (args[0].float(), *args[1:])  # Autocast comes after this point, and would have done so.
    with implicit_sends.auto_send():
        return internals.expand_composite(overload, args, {})


_THROUGH_SCRATCH = """
    matmul.out linalg_matmul.out msort.out log_sigmoid.out inverse.out slogdet.out linalg_cholesky.out linalg_det.out
    linalg_eigvalsh.out linalg_inv.out linalg_ldl_factor.out linalg_lu_factor.out linalg_slogdet.out linalg_svdvals.out
    linalg_matrix_rank.out linalg_matrix_rank.out_tol_tensor linalg_matrix_rank.atol_rtol_float_out
    linalg_matrix_rank.atol_rtol_tensor_out
"""


def into_out(overload: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """The `out=` form, from the plain one."""
    op = allowlist.describe(overload)
    targets = internals.tree_leaves([kwargs.pop(name) for name in op.outs])
    results = internals.tree_leaves(overload.overloadpacket(*args, **kwargs))
    for target, result in zip(targets, results, strict=True):
        if not isinstance(target, TensorLayer):
            raise PlacementError(f"{op} would write values from a node into a local tensor; .send(node) it first")
        if result.requires_grad or not torch.can_cast(result.dtype, target.dtype):
            raise OperationError(f"{op} needs an `out` that can hold {result.dtype}, and takes no part in autograd")
        if target.shape != result.shape:
            target.resize_(result.shape)
            if op.composite:  # These choose strides as their plain forms do.
                target.as_strided_(result.shape, torch.empty_like(result).stride())
        target.copy_(result)
    return op.unflatten(targets) if op.returned else None


_replaces(*map(internals.overload_named, _THROUGH_SCRATCH.split()))(into_out)
