"""From a PySyft client's trees to values. Pointers to this node become what they point to."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from syftnode.compat.codec import codes, objects, payloads
from syftnode.compat.codec.objects import Chain, Fixed, Foreign, Logged, Private, PySyftLabels, StoredObject
from syftnode.compat.worker import fixed
from syftnode.process.devices import CPU, Device
from syftnode.protocol import limits
from syftnode.protocol.errors import LimitError, OperationError, ProtocolError, SerializationError, SyftError
from syftnode.protocol.messages import Id
from syftnode.serde import fields
from syftnode.serde.registry import Tree
from syftnode.serde.tensors import DTYPE_NAMES

Tensor = torch.Tensor

FIELD_SIZE = 2**64  # msgpack cannot hold it, so it travels as text
DTYPES = {DTYPE_NAMES[dtype]: dtype for dtype in payloads.KINDS.values()}
_NUMPY_DTYPES = {name: np.dtype(name) for name in DTYPES if name != "bfloat16"}
_MEMORY_FORMATS = {1: torch.channels_last, 2: torch.contiguous_format, 3: torch.preserve_format}
_PRIMITIVES = frozenset({type(None), bool, int, float, bytes})
_KEPT = {
    codes.SHARED: "an AdditiveSharingTensor",
    codes.MULTI_POINTER: "a MultiPointerTensor",
    codes.PROTOCOL: "a Protocol",
    codes.OBJECT_WRAPPER: "an ObjectWrapper",
    codes.PAILLIER: "a PaillierTensor",
}


def body_of(code: int, tree: Tree) -> Any:
    if type(tree) is not tuple or len(tree) != 2 or tree[0] != code:
        raise ProtocolError(f"a PySyft value of type {code} was expected here")
    return tree[1]


def attribute(value: Any, name: str) -> Any:
    """The only attributes that a pointer can follow."""
    if name not in ("data", "grad") or not isinstance(value, Tensor | Chain):
        held = "gradient yet; call backward() first" if value is None else f"attribute {name[:80]!r} to point to"
        raise OperationError(f"the object has no {held}")
    if isinstance(value, Tensor):
        return value.data if name == "data" else gradient(value)
    child = attribute(value.child, name)
    return None if child is None else fixed.with_child(value, child)


def gradient(tensor: Tensor) -> Tensor | None:
    return tensor.grad if tensor.is_leaf or tensor.retains_grad else None


class PySyftReader:
    def __init__(
        self, node: str, device: Device, find: Callable[[Id], StoredObject], placeholders: dict[Id, Any] | None = None
    ) -> None:
        self._node = node
        self._device = device
        self._find = find
        self._placeholders = placeholders or {}
        self._depth = 0

    def value(self, tree: Tree) -> Any:
        if type(tree) in _PRIMITIVES:
            return tree
        value = self._read(tree)
        return value.value if type(value) is StoredObject else value

    def stored(self, tree: Tree) -> StoredObject:
        """An object with its id and labels."""
        if type(value := self._read(tree)) is not StoredObject:
            raise SerializationError("a node stores tensors, parameters, datasets and plans, and this is none of them")
        return value

    def id(self, tree: Tree) -> Id:
        return tree if type(tree) is int else fields.identifier(self.value(tree) if type(tree) is tuple else tree)

    def _read(self, tree: Tree) -> Any:
        if type(tree) is not tuple or len(tree) != 2 or type(tree[0]) is not int:
            raise ProtocolError("a PySyft value is a primitive, or a code and a body")
        code, body = tree
        if code not in _READERS:
            raise SerializationError(f"a node does not take PySyft values of type {code}; see docs/pysyft-clients.md")
        if self._depth >= limits.NESTING:
            raise LimitError(f"the value is nested more than {limits.NESTING} deep; flatten it")
        self._depth += 1
        try:
            return _READERS[code](self, tree if code in _KEPT else body)
        except SyftError:
            raise
        except (TypeError, ValueError, LookupError, OverflowError, RuntimeError) as error:
            # Unpacking a tree of the wrong shape raises these. The last is torch's, for a tensor in a wrong field.
            raise ProtocolError(f"the fields of a PySyft value of type {code} are malformed") from error
        finally:
            self._depth -= 1

    def _items(self, body: Tree) -> list[Any]:
        return [self.value(item) for item in fields.exactly(tuple, body)]

    def _text(self, body: Tree) -> str | int:
        (data,) = body
        text = str(data, "utf-8")
        return FIELD_SIZE if text == "18446744073709551616" else text

    def _array(self, body: Tree) -> Tensor:
        data, shape, dtype = map(self.value, body)
        return torch.from_numpy(np.frombuffer(data, _NUMPY_DTYPES[dtype]).reshape(shape).copy())

    def _number(self, body: Tree) -> Any:
        data, dtype = map(self.value, body)
        return np.frombuffer(data, _NUMPY_DTYPES[dtype]).item()

    def _labels(self, tags: Tree, description: Tree) -> PySyftLabels:
        if tags is None and description is None:
            return PySyftLabels()
        text = self.value(description)
        given = () if tags is None else self.value(tags)
        names = frozenset(fields.exactly(str, tag) if type(tag) is not int else tag for tag in given)
        return PySyftLabels(names, None if text is None else fields.exactly(str, text))

    def _tensor(self, body: Tree) -> StoredObject:
        object_id, payload, chain, grad, tags, description, strategy, origin, id_at_origin = body
        if chain is not None:
            value = self.value(chain)
            if not isinstance(value, Tensor | Chain | Foreign | None):
                raise ProtocolError("a tensor's chain must end in a tensor or a pointer")
        elif self.value(strategy) != "torch":
            raise SerializationError('only tensors in PySyft\'s default "torch" format can be sent')
        else:
            value = payloads.read(fields.exactly(bytes, payload))
            if not self._device.is_cpu:
                value = self._device.place(value.detach()).requires_grad_(value.requires_grad)
            self._attach(value, grad)
        return StoredObject(self.id(object_id), value, self._labels(tags, description), (origin, id_at_origin))

    def _attach(self, tensor: Tensor, grad: Tree) -> None:
        if grad is not None:
            try:
                tensor.grad = self.value((codes.TENSOR, grad))
            except RuntimeError:
                raise ProtocolError("a tensor's gradient does not fit its dtype or shape") from None

    def _parameter(self, body: Tree) -> StoredObject:
        object_id, data, requires_grad, grad = body
        stored = self.stored((codes.TENSOR, body_of(codes.TENSOR, data)))
        stored.id, trainable = self.id(object_id), fields.exactly(bool, requires_grad)
        if not isinstance(stored.value, Tensor):
            stored.trainable = trainable
        elif trainable and not stored.value.is_floating_point():
            raise ProtocolError("a parameter of integers cannot require a gradient")
        else:
            stored.value = torch.nn.Parameter(stored.value, trainable)
            self._attach(stored.value, grad)
        return stored

    def _layer(self, object_id: Tree, layer: Chain, tree: Tree) -> StoredObject:
        if type(layer.child) is Foreign:
            return StoredObject(self.id(object_id), Foreign(tree, layer.child.why), layer.labels)
        if not isinstance(layer.child, Tensor | Chain):
            raise ProtocolError("a tensor's chain must end in a tensor or a pointer")
        return StoredObject(self.id(object_id), layer, layer.labels)

    def _fixed(self, body: Tree) -> StoredObject:
        object_id, _, dtype, base, precision, kappa, tags, description, child = body
        layer = Fixed(self.value(child), self._labels(tags, description), dtype, base, precision, kappa)
        fixed.check(layer)
        return self._layer(object_id, layer, (codes.FIXED, body))

    def _logged(self, body: Tree) -> StoredObject:
        object_id, child = body
        return self._layer(object_id, Logged(self.value(child), PySyftLabels()), (codes.LOGGING, body))

    def _private(self, body: Tree) -> StoredObject:
        object_id, users, tags, description, child = body
        allowed = fields.exactly(tuple, body_of(codes.TUPLE, users))
        layer = Private(self.value(child), self._labels(tags, description), allowed)
        return self._layer(object_id, layer, (codes.PRIVATE, body))

    def _pointer(self, body: Tree) -> Any:
        own_id, object_id, node, path, *_ = body
        if (worker := self.value(node)) != self._node:
            why = (
                f"a pointer to worker {str(worker)[:80]!r}, and this is node {self._node!r}; if they are the same, "
                f"give the client id={self._node!r}, and otherwise move() the tensor here"
            )
            return StoredObject(self.id(own_id), Foreign((codes.POINTER, body), why))
        value = self._find(self.id(object_id)).value
        if path is not None:
            for name in filter(None, fields.exactly(str, self.value(path)).split(".", limits.NESTING)):
                value = attribute(value, name)
        return value

    def _kept(self, tree: Tree) -> StoredObject:
        why = f"{_KEPT[tree[0]]}; get() it, and compute from the client"
        return StoredObject(self.id(tree[1][0]), Foreign(tree, why))

    def _dataset(self, body: Tree) -> StoredObject:
        data, targets, object_id, tags, description, _ = body
        dataset = objects.PySyftDataset(self._part(data), None if targets is None else self._part(targets))
        object_id = fields.identifier(object_id) if type(object_id) is str else self.id(object_id)
        return StoredObject(object_id, dataset, self._labels(tags, description))

    def _part(self, tree: Tree) -> StoredObject:
        if not isinstance((stored := self.stored(tree)).value, Tensor | Chain):
            raise SerializationError("the parts of a dataset, and the state of a plan, must be tensors")
        return stored

    def _plan(self, body: Tree) -> StoredObject:
        object_id, role, include_state, name, tags, description, script, types, framework, roles = body
        _, actions, state, _, inputs, outputs = body_of(codes.ROLE, role)
        holders, tensors = (body_of(codes.LIST, part) for part in body_of(codes.STATE, state))
        held = [placeholder_id(body_of(codes.PLACEHOLDER, holder)[0]) for holder in holders]
        others = codes.DICT, tuple((key, with_state(each, ())) for key, each in body_of(codes.DICT, roles))
        plan = objects.PySyftPlan(
            (with_state(role, ()), include_state, name, tags, description, script, types, framework, others),
            dict(zip(held, map(self._part, tensors), strict=True)),
            fields.exactly(tuple, body_of(codes.LIST, actions)),
            tuple(map(fields.identifier, inputs)),
            tuple(map(fields.identifier, outputs)),
        )
        return StoredObject(self.id(object_id), plan, self._labels(tags, description))

    def _placeholder(self, body: Tree) -> Any:
        return self._placeholders[placeholder_id((codes.PLACEHOLDER_ID, body))]


def placeholder_id(tree: Tree) -> Id:
    (raw,) = body_of(codes.PLACEHOLDER_ID, tree)
    return fields.identifier(raw)


def with_state(role: Tree, tensors: Sequence[Tree]) -> Tree:
    """The tree of a plan's role, with these as its state's tensors."""
    role_id, actions, state, *rest = body_of(codes.ROLE, role)
    holders, _ = body_of(codes.STATE, state)
    return codes.ROLE, (role_id, actions, (codes.STATE, (holders, (codes.LIST, tuple(tensors)))), *rest)


def _size(body: Tree) -> torch.Size:
    shape = fields.shape(body)
    if math.prod(shape) >= 2**63:
        raise ProtocolError("a size has more elements than any tensor")
    return torch.Size(shape)


_READERS: dict[int, Callable[[PySyftReader, Tree], Any]] = {
    codes.DICT: lambda reader, body: {reader.value(key): reader.value(item) for key, item in body},
    codes.LIST: PySyftReader._items,
    codes.SET: lambda reader, body: frozenset(reader._items(body)),
    codes.TUPLE: lambda reader, body: tuple(reader._items(body)),
    codes.RANGE: lambda _, body: range(*body),
    codes.SLICE: lambda _, body: slice(*(part if part is None else fields.exactly(int, part) for part in body)),
    codes.STR: PySyftReader._text,
    codes.ELLIPSIS: lambda _, body: ...,
    codes.ARRAY: PySyftReader._array,
    codes.NUMPY_NUMBER: PySyftReader._number,
    codes.DEVICE: lambda _, body: CPU,  # The node's owner chooses the device.
    codes.SIZE: lambda _, body: _size(body),
    codes.MEMORY_FORMAT: lambda _, body: _MEMORY_FORMATS[body],
    codes.DTYPE: lambda _, body: DTYPES[body],
    codes.WORKER: lambda reader, body: reader.value(body[0]),
    codes.TENSOR: PySyftReader._tensor,
    codes.PARAMETER: PySyftReader._parameter,
    codes.FIXED: PySyftReader._fixed,
    codes.LOGGING: PySyftReader._logged,
    codes.PRIVATE: PySyftReader._private,
    codes.POINTER: PySyftReader._pointer,
    codes.DATASET: PySyftReader._dataset,
    codes.PLAN: PySyftReader._plan,
    codes.PLACEHOLDER_ID: PySyftReader._placeholder,
    **dict.fromkeys(_KEPT, PySyftReader._kept),
}
