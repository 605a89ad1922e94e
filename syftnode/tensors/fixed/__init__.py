"""Fixed precision: real numbers as integers, which may be plain, residues, on a node, shared or encrypted."""

from syftnode.tensors.fixed import rules, shares
from syftnode.tensors.fixed.tensor import CRTPrecisionTensor, FixedPrecisionTensor, fix_precision

__all__ = ["CRTPrecisionTensor", "FixedPrecisionTensor", "fix_precision", "rules", "shares"]
