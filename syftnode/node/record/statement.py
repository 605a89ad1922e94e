"""What an export says of itself, and the signature that covers that and its rows."""

from typing import NamedTuple

import msgspec

from syftnode.node.signing import is_signed
from syftnode.protocol.errors import StateError, VersionError

FORMAT = "syftnode record of releases 1"
UNSIGNED = "0" * 128
"""It keeps the signature's place until the rows have been written."""


class Statement(NamedTuple):
    """All of it is text, as the file has it."""

    format: str
    node: str
    exported: str
    filters: str
    releases: str
    gaps: str
    audit_entry: str
    audit_hash: str
    key: str

    def message(self, form: str, digest: bytes) -> bytes:
        """What is signed. Nothing else that the node's key signs begins like it."""
        return f"{FORMAT}\0{form}\0".encode() + digest + msgspec.json.encode(self)

    def check(self, form: str, digest: bytes, signature: str, hint: str) -> None:
        if self.format != FORMAT and self.format.rpartition(" ")[0] == FORMAT.rpartition(" ")[0]:
            raise VersionError("this record says that a later release of syftnode exported it; upgrade to check it")
        try:
            is_whole = is_signed(bytes.fromhex(self.key), bytes.fromhex(signature), self.message(form, digest))
        except ValueError:
            is_whole = False
        if not is_whole:
            raise changed(hint)


def changed(how: str) -> StateError:
    return StateError(f"this file is NOT as the node signed it: {how}. Use the file as it was exported")
