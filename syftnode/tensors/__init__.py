"""Kinds of tensor, each a layer on `__torch_dispatch__`. Importing this registers them with serde."""

from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.pointer import (
    MultiPointerTensor,
    ObjectPointer,
    ObjectWrapper,
    PointerTensor,
    PrivateTensor,
    Request,
    auto_send,
)

__all__ = [
    "MultiPointerTensor",
    "ObjectPointer",
    "ObjectWrapper",
    "PointerTensor",
    "PrivateTensor",
    "Request",
    "TensorLayer",
    "auto_send",
]
