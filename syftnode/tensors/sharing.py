"""Sharing a tensor that the client has, or that is on a node."""

from collections.abc import Callable
from typing import Any

import torch

from syftnode.protocol.errors import EncodingError, PlacementError, RangeError, SharingError
from syftnode.tensors.decompositions import meta_like
from syftnode.tensors.joint.group import share_private
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.pointer.handle import Location
from syftnode.tensors.pointer.tensor import PointerTensor, PrivateTensor, send_tensor
from syftnode.tensors.shared.nodes import NodeGroup, check_parties
from syftnode.tensors.shared.secret import Secret
from syftnode.tensors.shared.tensor import AdditiveSharingTensor
from syftnode.tensors.shared.values import DTYPES, bound_of, default_bound, public

# The client registers here how to get its in-process worker, which is the dealer when no other node is named.
OWN_DEALER: list[Callable[[], Location]] = []


def _check_pysyft_options(
    protocol: Any = "snn", field: Any = None, dtype: Any = None, requires_grad: Any = False
) -> None:
    """Accept PySyft 0.2's options only with the values that describe what syftnode does anyway."""
    if protocol not in ("snn", "fss"):
        raise SharingError("there is one set of protocols, so leave protocol= out")
    if field not in (None, 2**64) or dtype not in (None, "long", torch.int64):
        raise EncodingError("shares are always taken modulo 2**64, so leave field= and dtype= out")
    if requires_grad:
        raise EncodingError("integers have no gradients; call fix_precision() before share(requires_grad=True)")


def share(
    tensor: torch.Tensor,
    *holders: Location,
    crypto_provider: Location | None = None,
    bound: int | None = None,
    **pysyft_options: Any,
) -> AdditiveSharingTensor:
    """Split a tensor of integers into one random share for each holder. A pointer's node does the splitting.

    `crypto_provider` is the dealer; without one, this client deals. `bound` is a public number that no value exceeds
    in magnitude; a small one saves range checks, and leaves more room for the other factor of a product.
    """
    _check_pysyft_options(**pysyft_options)
    if isinstance(tensor, AdditiveSharingTensor):
        raise SharingError(f"this tensor is shared already, among {tensor.group}; get() it to share it anew")
    if tensor.dtype not in DTYPES:
        raise EncodingError(f"shares hold int64, not {tensor.dtype}; for real numbers, call fix_precision() first")
    if bound is not None and (type(bound) is not int or not 0 <= bound <= 2**63):
        raise RangeError("bound must be an integer from 0 to 2**63")
    check_parties(holders, crypto_provider)
    dtype = torch.bool if tensor.dtype is torch.bool else torch.int64
    limit = default_bound(tensor.dtype) if bound is None or dtype is torch.bool else bound
    if isinstance(tensor, PrivateTensor):
        return AdditiveSharingTensor.of(share_private(tensor, holders, crypto_provider, limit), dtype)
    group = NodeGroup.of(holders, crypto_provider or OWN_DEALER[0]())
    if type(tensor) is PointerTensor:
        token = group.take_from(tensor, limit)
    elif isinstance(tensor, TensorLayer):
        raise PlacementError(f"a {type(tensor).__name__} cannot be shared; get() or decode it first")
    else:
        values = public(tensor.detach())
        if bound_of(values) > limit:
            if bound is not None:
                raise RangeError(f"a value to be shared lies beyond the bound of {bound:,}; pass a larger bound=")
            limit = 2**63
        token = group.put(values)
    like = meta_like(tensor, None)
    return AdditiveSharingTensor.laid_out(Secret.new(group, token, tensor.shape, limit), like, dtype)


def share_in_place(tensor: torch.Tensor, *holders: Location, **options: Any) -> torch.Tensor:
    """The verb `share`. On a pointer it gives a pointer, whose `get()` is the shared tensor and opens nothing."""
    shared = share(tensor, *holders, **options)
    return send_tensor(shared, tensor.location) if type(tensor) is PointerTensor else shared
