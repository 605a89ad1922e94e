"""Tensors that are shared from private data. What is done to them is recorded, for all their owners to approve."""

from syftnode.tensors.joint.group import share_private
from syftnode.tensors.joint.requests import JointRequest, request
from syftnode.tensors.sharing import SHARE_PRIVATE

SHARE_PRIVATE.append(share_private)

__all__ = ["JointRequest", "request"]
