"""The messages with which a client files a joint program at each member, and collects their shares of its result."""

from typing import Any, NamedTuple

import torch

from syftnode.protocol.codes import Code
from syftnode.serde.fields import TEXT, VALUE, many, register_record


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


register_record(Code.FILE_JOINT, FileJoint, TEXT, VALUE, VALUE, many(VALUE), many(VALUE))
register_record(Code.GET_JOINT_SHARE, GetJointShare, TEXT)
register_record(Code.GET_NODE_KEY, GetNodeKey)
