"""The operators of AdditiveSharingTensor, by family."""

from syftnode.tensors.shared.rules import elementwise, indexing, memory, pooling, products, reductions

__all__ = ["elementwise", "indexing", "memory", "pooling", "products", "reductions"]
