"""Tensors that are shared from private data. What is done to them is recorded, for all their owners to approve."""

from syftnode.tensors.joint.requests import JointRequest, request

__all__ = ["JointRequest", "request"]
