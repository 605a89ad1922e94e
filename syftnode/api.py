"""The public names, as `syftnode` exports them."""

from typing import Any

import syftnode.serde as serde
from syftnode import display
from syftnode.client.base import BaseWorker
from syftnode.client.datasets import Dataset
from syftnode.client.remote import RemoteWorker, aconnect, connect
from syftnode.client.search import search
from syftnode.client.virtual import VirtualWorker, default_worker
from syftnode.compat.embedded import WebsocketServerWorker
from syftnode.compat.hook import TorchHook
from syftnode.compat.playground import PrivateGridNetwork, create_sandbox, make_hook
from syftnode.compat.websocket_client import WebsocketClientWorker
from syftnode.crypto.paillier import PrivateKey, PublicKey
from syftnode.federated.averaging import federated_avg
from syftnode.federated.config import TrainConfig
from syftnode.federated.datasets import BaseDataset, FederatedDataLoader, FederatedDataset
from syftnode.federated.fitting import fit
from syftnode.federated.history import Round, Run
from syftnode.federated.scoring import Evaluation, evaluate
from syftnode.federated.simulation import simulate
from syftnode.federated.splits import split_by_label, split_dirichlet, split_iid
from syftnode.federated.strategies import (
    FedAdagrad,
    FedAdam,
    FedAvg,
    FedAvgM,
    FedBuff,
    FedNova,
    FedProx,
    FedYogi,
    Krum,
    Median,
    Scaffold,
    Strategy,
    TrimmedMean,
)
from syftnode.node.launch import launch_hub, launch_node
from syftnode.protocol.errors import (
    AuthenticationError,
    BudgetError,
    CancelledError,
    CertificateError,
    DatasetError,
    EncodingError,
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
    RangeError,
    ReadOnlyError,
    RequestDeniedError,
    RequestFailedError,
    RequestTimeoutError,
    SerializationError,
    SharingError,
    StateError,
    SyftError,
    TrainingError,
    UpdateError,
    VersionError,
    WorkerLostError,
)
from syftnode.tensors import (
    AdditiveSharingTensor,
    AutogradTensor,
    CRTPrecisionTensor,
    DataTensor,
    FixedPrecisionTensor,
    FloatTensor,
    IntegerTensor,
    JointRequest,
    LoggingTensor,
    MultiPointerTensor,
    ObjectPointer,
    ObjectWrapper,
    PaillierTensor,
    Plan,
    PointerPlan,
    PointerProtocol,
    PointerTensor,
    PrivateTensor,
    Promise,
    Protocol,
    Request,
    SyftTensor,
    TensorKind,
    TensorLayer,
    auto_send,
    func2plan,
    request,
)
from syftnode.tensors.encryption import keygen
from syftnode.training.spec import DP

__all__ = [
    "DP",
    "AdditiveSharingTensor",
    "AuthenticationError",
    "AutogradTensor",
    "BaseDataset",
    "BaseWorker",
    "BudgetError",
    "CRTPrecisionTensor",
    "CancelledError",
    "CertificateError",
    "DataTensor",
    "Dataset",
    "DatasetError",
    "EncodingError",
    "Evaluation",
    "FedAdagrad",
    "FedAdam",
    "FedAvg",
    "FedAvgM",
    "FedBuff",
    "FedNova",
    "FedProx",
    "FedYogi",
    "FederatedDataLoader",
    "FederatedDataset",
    "FixedPrecisionTensor",
    "FloatTensor",
    "GetNotPermittedError",
    "IntegerTensor",
    "JointRequest",
    "Krum",
    "LimitError",
    "LoggingTensor",
    "Median",
    "MultiPointerTensor",
    "NodeConnectionError",
    "ObjectNotFoundError",
    "ObjectPointer",
    "ObjectWrapper",
    "OperationError",
    "OperationIndexError",
    "OperatorNotAllowedError",
    "PaillierTensor",
    "PlacementError",
    "Plan",
    "PlanError",
    "PointerPlan",
    "PointerProtocol",
    "PointerTensor",
    "PrivateGridNetwork",
    "PrivateKey",
    "PrivateTensor",
    "Promise",
    "Protocol",
    "ProtocolError",
    "PublicKey",
    "QuotaError",
    "RangeError",
    "ReadOnlyError",
    "RemoteWorker",
    "Request",
    "RequestDeniedError",
    "RequestFailedError",
    "RequestTimeoutError",
    "Round",
    "Run",
    "Scaffold",
    "SerializationError",
    "SharingError",
    "StateError",
    "Strategy",
    "SyftError",
    "SyftTensor",
    "TensorKind",
    "TensorLayer",
    "TorchHook",
    "TrainConfig",
    "TrainingError",
    "TrimmedMean",
    "UpdateError",
    "VersionError",
    "VirtualWorker",
    "WebsocketClientWorker",
    "WebsocketServerWorker",
    "WorkerLostError",
    "aconnect",
    "auto_send",
    "connect",
    "create_sandbox",
    "evaluate",
    "federated_avg",
    "fit",
    "func2plan",
    "keygen",
    "launch_hub",
    "launch_node",
    "local_worker",
    "make_hook",
    "request",
    "search",
    "serde",
    "simulate",
    "split_by_label",
    "split_dirichlet",
    "split_iid",
]

display.install()

local_worker: VirtualWorker


def __getattr__(name: str) -> Any:
    # Made on first use, since making a worker adds the verbs to torch.
    if name == "local_worker":
        return default_worker()
    raise AttributeError(f"module 'syftnode' has no attribute {name!r}")
