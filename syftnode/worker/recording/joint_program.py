"""What one member stores of a joint program: the terms that all have, and its own part in them."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from syftnode.protocol.errors import ProtocolError, VersionError
from syftnode.serde import blob_file
from syftnode.serde.blob_reader import BlobFileReader
from syftnode.serde.memory import bytes_of
from syftnode.serde.registry import Tree, Writer, array
from syftnode.tensors.joint.messages import FileJoint
from syftnode.worker.recording.program import RecordedProgram

FORMAT = "joint 1"


class JointProgram(NamedTuple):
    terms: torch.Tensor  # the bytes of `Terms`
    form: torch.Tensor
    shares: tuple[torch.Tensor, ...]  # of the requester's hidden inputs
    own: RecordedProgram | None  # It computes this node's private inputs, in the order of their steps.

    @property
    def hash(self) -> str:
        return hashlib.sha256(bytes_of(self.terms)).hexdigest()

    @classmethod
    def read(cls, descriptor: int) -> "JointProgram":
        reader = BlobFileReader(descriptor)
        version, *rest = array(reader.tree)
        if version != FORMAT:
            raise VersionError("this request was filed under a later release of syftnode; upgrade the node")
        terms, form, shares, own = rest
        return cls(
            _flat(reader.value(terms), torch.uint8),
            _flat(reader.value(form), torch.uint8),
            tuple(_flat(share, torch.int64) for share in reader.values(shares)),
            None if own is None else RecordedProgram.from_tree(reader, own),
        )


def pack(message: FileJoint, own: Tree, writer: Writer) -> Sequence[Any]:
    """The pieces of the blob file. `own` was simplified by the same writer."""
    shares = [writer.value(share) for share in message.shares]
    return blob_file.pack((FORMAT, writer.value(message.terms), writer.value(message.form), shares, own), writer.blobs)


def _flat(value: Any, dtype: torch.dtype) -> torch.Tensor:
    if type(value) is not torch.Tensor or value.dtype != dtype or value.dim() != 1 or not value.is_contiguous():
        raise ProtocolError("a joint program's terms and form are flat uint8 tensors, and its shares flat int64 ones")
    return value
