"""The messages with which a client files a joint program at each member, and collects their shares of its result."""

from typing import Any, NamedTuple

import torch

from syftnode.serde.fields import register_messages


class FileJoint(NamedTuple):
    reason: str
    terms: torch.Tensor  # bytes, which are the same at every member
    form: torch.Tensor  # bytes that no node reads, from which the client rebuilds the result
    own: tuple[Any, ...] = ()  # this node's private inputs, in the order of their steps
    shares: tuple[torch.Tensor, ...] = ()  # this node's shares of the requester's hidden inputs, likewise


class GetJointShare(NamedTuple):
    request: str


class GetNodeKey(NamedTuple):
    pass


register_messages(__name__)
