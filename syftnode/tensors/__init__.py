"""Kinds of tensor, each a layer on `__torch_dispatch__`. Importing this registers them with serde."""

from syftnode.tensors.fixed import CRTPrecisionTensor, FixedPrecisionTensor
from syftnode.tensors.joint import JointRequest, request
from syftnode.tensors.kind import TensorKind
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.logged import LoggingTensor
from syftnode.tensors.paillier import PaillierTensor
from syftnode.tensors.pointer import (
    MultiPointerTensor,
    ObjectPointer,
    ObjectWrapper,
    PointerTensor,
    PrivateTensor,
    Request,
    auto_send,
)
from syftnode.tensors.programs import Plan, PointerPlan, PointerProtocol, Promise, Protocol, func2plan
from syftnode.tensors.shared import AdditiveSharingTensor
from syftnode.tensors.typed import AutogradTensor, DataTensor, FloatTensor, IntegerTensor, SyftTensor

__all__ = [
    "AdditiveSharingTensor",
    "AutogradTensor",
    "CRTPrecisionTensor",
    "DataTensor",
    "FixedPrecisionTensor",
    "FloatTensor",
    "IntegerTensor",
    "JointRequest",
    "LoggingTensor",
    "MultiPointerTensor",
    "ObjectPointer",
    "ObjectWrapper",
    "PaillierTensor",
    "Plan",
    "PointerPlan",
    "PointerProtocol",
    "PointerTensor",
    "PrivateTensor",
    "Promise",
    "Protocol",
    "Request",
    "SyftTensor",
    "TensorKind",
    "TensorLayer",
    "auto_send",
    "func2plan",
    "request",
]
