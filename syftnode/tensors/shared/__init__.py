"""Additively shared integers. Importing this fills the tensor's table of operators, and registers it with serde."""

from syftnode.tensors.shared import primitives, rules, wire
from syftnode.tensors.shared.tensor import AdditiveSharingTensor

__all__ = ["AdditiveSharingTensor", "primitives", "rules", "wire"]
