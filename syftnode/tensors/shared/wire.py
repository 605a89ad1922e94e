"""Serializes a shared tensor as an address, like a pointer. It holds no share and gives no access to one.

It becomes a tensor again only in the process that made it, while that still has the values it had then.
"""

import secrets
import weakref
from typing import Any, NamedTuple

import torch

from syftnode.protocol.codes import Code
from syftnode.serde import fields
from syftnode.serde.fields import register_record
from syftnode.serde.registry import SIMPLIFIERS, Reader, Writer
from syftnode.tensors.shared.group import StoredShares
from syftnode.tensors.shared.secret import Secret
from syftnode.tensors.shared.tensor import AdditiveSharingTensor


class SharedRecord(NamedTuple):
    name: str
    shape: tuple[int, ...]
    holders: tuple[str, ...]
    dealer: str | None = None


_BY_NAME: weakref.WeakValueDictionary[str, StoredShares] = weakref.WeakValueDictionary()

# The view and the bound stay here, so that whoever handled the record cannot have changed them.
_VIEWS: weakref.WeakKeyDictionary[StoredShares, dict[str, tuple[Any, torch.dtype]]] = weakref.WeakKeyDictionary()
_NAMES: weakref.WeakKeyDictionary[StoredShares, dict[tuple[Any, torch.dtype], str]] = weakref.WeakKeyDictionary()


def _revive(reader: Reader, record: SharedRecord) -> Any:
    stored = _BY_NAME.get(record.name) if reader.follows_pointers else None
    if stored is None:
        return record
    view, dtype = _VIEWS[stored][record.name]
    return AdditiveSharingTensor.of(Secret(stored, *view), dtype)


register_record(Code.SHARED, SharedRecord, finish=_revive, shape=fields.bare(fields.shape))
_CODE, _simplify_record = SIMPLIFIERS[SharedRecord]


def _simplify(writer: Writer, tensor: AdditiveSharingTensor) -> Any:
    secret = tensor.secret()
    stored, seen = secret.stored, (secret[1:], tensor.dtype)
    name = _NAMES.setdefault(stored, {}).setdefault(seen, secrets.token_urlsafe(12))
    _BY_NAME[name], _VIEWS.setdefault(stored, {})[name] = stored, seen
    writer.keep.append(stored)
    return _simplify_record(writer, SharedRecord(name, secret.shape, stored.group.holders, stored.group.dealer))


SIMPLIFIERS[AdditiveSharingTensor] = _CODE, _simplify
