"""The verbs `encrypt` and `decrypt`."""

from typing import Any

import torch

from syftnode.crypto.paillier import PublicKey
from syftnode.protocol.errors import EncodingError, PlacementError
from syftnode.tensors.kind import TensorKind
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.paillier import PaillierTensor
from syftnode.tensors.paillier.packing import SLOT_BITS


def encrypt(tensor: torch.Tensor, public_key: PublicKey, slot_bits: int = SLOT_BITS) -> Any:
    """Under Paillier. Real numbers go through fixed precision."""
    if isinstance(tensor, TensorLayer) and (not isinstance(tensor, TensorKind) or tensor.is_remote):
        raise PlacementError("only values that are here can be encrypted; get() them first")
    if isinstance(tensor, PaillierTensor):
        raise EncodingError("this is encrypted already")
    if tensor.is_floating_point():
        return tensor.fix_precision().encrypt(public_key, slot_bits=slot_bits)  # type: ignore[attr-defined]
    return PaillierTensor.from_integers(tensor, public_key, slot_bits)


def decrypt(tensor: torch.Tensor, private_key: Any) -> Any:
    if isinstance(tensor, TensorKind) and tensor.transparent:
        return tensor.with_child(tensor.child.decrypt(private_key))
    if isinstance(tensor, TensorLayer):
        raise PlacementError("a private key never travels; get() the ciphertexts, and decrypt them here")
    raise EncodingError("this tensor is not encrypted")
