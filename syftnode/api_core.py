"""The public names that a script needs to compute on a node. They load without the rest of `syftnode.api`."""

# It imports names in order to export them.
# ruff: noqa: F401, F403
# mypy: implicit-reexport

from typing import Any as _Any

from syftnode.client.base import BaseWorker
from syftnode.client.datasets import Dataset
from syftnode.client.remote import RemoteWorker, aconnect, connect
from syftnode.client.search import search
from syftnode.protocol.errors import (
    AnalysisError,
    AuthenticationError,
    BudgetError,
    CancelledError,
    CertificateError,
    DatasetError,
    EncodingError,
    GetNotPermittedError,
    HeldError,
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
from syftnode.tensors import *
from syftnode.tensors import hook as _hook
from syftnode.tensors import sharing as _sharing


def _federate(dataset: _Any, nodes: _Any) -> _Any:
    """Spread a torch dataset of (row, target) pairs over nodes."""
    from syftnode.federated.datasets import federate

    return federate(dataset, nodes)


def _own_dealer() -> _Any:
    from syftnode.client.virtual import default_worker

    return default_worker()


_hook.DATASET_VERBS.setdefault("federate", _federate)
_sharing.OWN_DEALER.append(_own_dealer)
