"""Additively shared integers. Importing this fills the tensor's table of operators, and registers it with serde."""

from syftnode.tensors.shared import primitives, rules, wire
from syftnode.tensors.shared.tensor import AdditiveSharingTensor
from syftnode.tensors.sharing import DEFAULT_BOUND, share, share_in_place

__all__ = ["DEFAULT_BOUND", "AdditiveSharingTensor", "primitives", "rules", "share", "share_in_place", "wire"]
