"""The public names, as `syftnode` exports them."""

from typing import Any

import syftnode.serde as serde
from syftnode.client.base import BaseWorker, Dataset
from syftnode.client.remote import RemoteWorker, aconnect, connect
from syftnode.client.sandbox import create_sandbox
from syftnode.client.virtual import TorchHook, VirtualWorker, default_worker
from syftnode.node.launch import launch_node
from syftnode.protocol.errors import (
    AuthenticationError,
    CancelledError,
    CertificateError,
    DatasetError,
    GetNotPermittedError,
    LimitError,
    NodeConnectionError,
    ObjectNotFoundError,
    OperationError,
    OperationIndexError,
    OperatorNotAllowedError,
    PlacementError,
    PlanError,
    ProtocolError,
    QuotaError,
    ReadOnlyError,
    RequestDeniedError,
    RequestFailedError,
    RequestTimeoutError,
    SerializationError,
    StateError,
    SyftError,
    VersionError,
    WorkerLostError,
)
from syftnode.tensors import (
    MultiPointerTensor,
    ObjectPointer,
    ObjectWrapper,
    Plan,
    PointerPlan,
    PointerProtocol,
    PointerTensor,
    PrivateTensor,
    Promise,
    Protocol,
    Request,
    TensorLayer,
    auto_send,
    func2plan,
)

__all__ = [
    "AuthenticationError",
    "BaseWorker",
    "CancelledError",
    "CertificateError",
    "Dataset",
    "DatasetError",
    "GetNotPermittedError",
    "LimitError",
    "MultiPointerTensor",
    "NodeConnectionError",
    "ObjectNotFoundError",
    "ObjectPointer",
    "ObjectWrapper",
    "OperationError",
    "OperationIndexError",
    "OperatorNotAllowedError",
    "PlacementError",
    "Plan",
    "PlanError",
    "PointerPlan",
    "PointerProtocol",
    "PointerTensor",
    "PrivateTensor",
    "Promise",
    "Protocol",
    "ProtocolError",
    "QuotaError",
    "ReadOnlyError",
    "RemoteWorker",
    "Request",
    "RequestDeniedError",
    "RequestFailedError",
    "RequestTimeoutError",
    "SerializationError",
    "StateError",
    "SyftError",
    "TensorLayer",
    "TorchHook",
    "VersionError",
    "VirtualWorker",
    "WorkerLostError",
    "aconnect",
    "auto_send",
    "connect",
    "create_sandbox",
    "func2plan",
    "launch_node",
    "local_worker",
    "serde",
]

local_worker: VirtualWorker


def __getattr__(name: str) -> Any:
    # Made on first use, since making a worker adds the verbs to torch.
    if name == "local_worker":
        return default_worker()
    raise AttributeError(f"module 'syftnode' has no attribute {name!r}")
