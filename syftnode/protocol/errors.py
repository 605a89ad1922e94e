"""Every error that syftnode raises, each with a code that never changes on the wire.

A message names the cause and the way out, and holds no private value.
"""

from typing import ClassVar

BY_CODE: dict[str, type["SyftError"]] = {}


class SyftError(Exception):
    """The base class of every syftnode error."""

    code: ClassVar[str] = "error"

    def __init_subclass__(cls, code: str | None = None) -> None:
        if code is not None:
            cls.code = code
            BY_CODE[code] = cls


class ProtocolError(SyftError, code="protocol"):
    """The peer sent something that is not a valid frame, message or value."""


class VersionError(SyftError, code="version"):
    """The two ends share no protocol version or codec, or a file was written by a later release."""


class SerializationError(SyftError, TypeError, code="serialization"):
    """An object of this type cannot be sent."""


class LimitError(SyftError, code="limit"):
    """Input went past a stated limit of size, nesting or number."""


class QuotaError(LimitError, code="quota"):
    """The work needs more memory than this user may hold on the node."""


class AuthenticationError(SyftError, code="authentication"):
    """The node did not accept the link's token."""


class NodeConnectionError(SyftError, ConnectionError, code="connection"):
    """The node cannot be reached, or the connection is closed."""


class CertificateError(NodeConnectionError, code="certificate"):
    """The other end is not proven to be the node that the link names."""


class WorkerLostError(SyftError, code="worker_lost"):
    """The user's worker process ended, and its objects with it. A fresh worker serves the next call."""


class CancelledError(SyftError, code="cancelled"):
    """The work was interrupted by its client."""


class ObjectNotFoundError(SyftError, KeyError, code="not_found"):
    """No object or dataset has this id or name."""

    __str__ = Exception.__str__  # KeyError would print the message as a repr


class OperationError(SyftError, RuntimeError, code="operation"):
    """An operator failed. It is a RuntimeError, as torch's own failures are."""


class OperationIndexError(OperationError, IndexError, code="index"):
    """An operator was given an index or a dimension that is out of range."""


class OperatorNotAllowedError(OperationError, code="not_allowed"):
    """The operator is not on the allowlist, or this kind of tensor does not support it."""


class ReadOnlyError(OperationError, code="read_only"):
    """An operator would have written to a hosted dataset."""


class RangeError(OperationError, OverflowError, code="range"):
    """A value or a result lies outside what its encoding can hold."""


class EncodingError(OperationError, code="encoding"):
    """The operands differ in precision, key or kind, or a layer cannot hold this child."""


class SharingError(OperationError, code="sharing"):
    """Shared tensors have different parties or dealers, or a protocol among them failed."""


class PlacementError(SyftError, RuntimeError, code="placement"):
    """An operator's inputs are not all in one place."""


class GetNotPermittedError(SyftError, code="get_not_permitted"):
    """The value may not leave its node."""


class RequestDeniedError(GetNotPermittedError, code="denied"):
    """The owner said no, or the request was withdrawn."""


class HeldError(GetNotPermittedError, code="held"):
    """An analysis would break a disclosure rule, so only a steward can allow it."""


class RequestFailedError(SyftError, code="request_failed"):
    """An approved program failed. Only the owner is told why."""


class RequestTimeoutError(SyftError, TimeoutError):
    """The result did not come within the timeout. The request is still open."""


class PlanError(SyftError, code="plan"):
    """A plan, protocol or promise cannot be built, is not valid, or does not fit its inputs."""


class TrainingError(SyftError, ValueError, code="training"):
    """The settings, the model or the data do not allow this training or query."""


class UpdateError(TrainingError, code="update"):
    """A site's update is not valid, and is not used."""


class AnalysisError(SyftError, ValueError, code="analysis"):
    """An expression, a formula or the data does not allow this analysis."""


class BudgetError(SyftError, code="budget"):
    """A release would spend more of a dataset's privacy budget than is left."""


class DatasetError(SyftError, ValueError, code="dataset"):
    """A file cannot be read as a dataset."""


class StateError(SyftError, code="state"):
    """A node cannot start, or its state folder cannot be used, as it is set up."""


def from_code(code: str, message: str) -> SyftError:
    """The error that a peer reported. A code from a later release still gives a SyftError.

    It may be printed on a terminal, so its control characters are escaped.
    """
    shown = (c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in message)
    return BY_CODE.get(code, SyftError)("".join(shown))


def no_such_dataset(node: str, name: str, names: list[str]) -> ObjectNotFoundError:
    return ObjectNotFoundError(f"node {node!r} has no dataset {name[:80]!r}; it has {names or 'none'}")
