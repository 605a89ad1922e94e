"""Additively homomorphic encryption. Importing this registers it with serde."""

from syftnode.tensors.paillier import wire as wire
from syftnode.tensors.paillier.tensor import PaillierTensor

__all__ = ["PaillierTensor"]
