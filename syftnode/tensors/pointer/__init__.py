"""Pointers: tensors and other objects whose values stay on a node."""

from syftnode.tensors.pointer import recurrent, wire
from syftnode.tensors.pointer.implicit_sends import auto_send
from syftnode.tensors.pointer.multi import MultiPointerTensor
from syftnode.tensors.pointer.objects import ObjectPointer, ObjectWrapper
from syftnode.tensors.pointer.requests import Request
from syftnode.tensors.pointer.tensor import PointerTensor, PrivateTensor

__all__ = [
    "MultiPointerTensor",
    "ObjectPointer",
    "ObjectWrapper",
    "PointerTensor",
    "PrivateTensor",
    "Request",
    "auto_send",
    "recurrent",
    "wire",
]
