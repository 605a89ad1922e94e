"""From values, search hits and errors to the trees that a PySyft client reads."""

from typing import Any

import torch

from syftnode.compat.codec import codes, frames, objects, payloads
from syftnode.compat.codec.objects import Chain, Fixed, Foreign, Private, StoredObject, innermost, new_id
from syftnode.compat.codec.reading import FIELD_SIZE, gradient, with_state
from syftnode.protocol.errors import GetNotPermittedError, SerializationError, SyftError
from syftnode.protocol.messages import Id
from syftnode.serde.registry import Tree
from syftnode.serde.tensors import DTYPE_NAMES

Tensor = torch.Tensor

ANYBODY = object()  # instead of a user, when a private tensor goes to a peer and stays private there

_EMPTY = payloads.write(torch.empty(0))
_CONTAINERS: dict[type, int] = {list: codes.LIST, tuple: codes.TUPLE, frozenset: codes.SET}
# The client parses this before it looks at anything else in an error.
_TRACEBACK = 'Traceback (most recent call last):\n  File "node", line 1, in handle\n'


def text(value: str) -> Tree:
    return codes.STR, (value.encode(errors="replace"),)


_TORCH = text("torch")


class PySyftWriter:
    """Writes one reply, for the `user` that its request claims."""

    def __init__(self, user: Any = None) -> None:
        self._user = user
        self._size = 0

    def value(self, value: Any) -> Tree:
        kind = type(value)
        if kind is str or (kind is int and value == FIELD_SIZE):
            return text(str(value))
        if value is None or kind in (bool, int, float, bytes):
            return value
        if kind is torch.Size:
            return codes.SIZE, tuple(value)
        if kind is torch.dtype:
            return codes.DTYPE, DTYPE_NAMES[value]
        if kind is dict:
            return codes.DICT, [(self.value(key), self.value(item)) for key, item in value.items()]
        if kind in _CONTAINERS:
            return _CONTAINERS[kind], [self.value(item) for item in value]
        return self.stored(value if kind is StoredObject else StoredObject(new_id(), value))

    def stored(self, stored: StoredObject) -> Tree:
        value, object_id = stored.value, self.value(stored.id)
        if type(value) is objects.PySyftDataset:
            parts = self.stored(value.data), value.targets and self.stored(value.targets)
            return codes.DATASET, (*parts, stored.id, *self._labels(stored.labels), None)
        if type(value) is objects.PySyftPlan:
            state = [self.stored(tensor) for tensor in value.state.values()]
            role, *facts, (_, roles) = value.fields
            others = codes.DICT, [(key, with_state(each, state)) for key, each in roles]
            return codes.PLAN, (object_id, with_state(role, state), *facts, others)
        if type(value) is Foreign and value.tree[0] in (codes.PROTOCOL, codes.OBJECT_WRAPPER):
            return value.tree
        if isinstance(value, torch.nn.Parameter):
            data = self._tensor(new_id(), value.detach(), stored)
            return codes.PARAMETER, (object_id, (codes.TENSOR, data), value.requires_grad, self._grad(value))
        tensor = codes.TENSOR, self._tensor(object_id, value, stored)
        return tensor if stored.trainable is None else (codes.PARAMETER, (object_id, tensor, stored.trainable, None))

    def hit(self, stored: StoredObject, node: str) -> Tree:
        """A pointer that does not delete its object."""
        own_id, (tags, description) = new_id(), self._labels(stored.labels)
        address = own_id, self.value(stored.id), text(node)
        if type(stored.value) is objects.PySyftDataset:
            return codes.DATASET_POINTER, (*address, tags or (codes.SET, ()), description, False)
        if type(stored.value) is objects.PySyftPlan:
            return codes.PLAN_POINTER, (*address, tags, False)
        inner = innermost(stored.value)
        shape = self.value(inner.shape) if isinstance(inner, Tensor) else None
        pointer = codes.POINTER, (*address, None, shape, False, tags, stored.labels.description)
        return codes.TENSOR, (own_id, _EMPTY, pointer, None, tags, description, _TORCH, None, None)

    def _labels(self, labels: objects.PySyftLabels) -> tuple[Tree, Tree]:
        return self.value(labels.tags or None), self.value(labels.description)

    def _grad(self, tensor: Tensor) -> Tree:
        grad = gradient(tensor)
        return None if grad is None else self._tensor(new_id(), grad.detach(), StoredObject(0, None))

    def _tensor(self, object_id: Tree, value: Any, about: StoredObject) -> Tree:
        content: tuple[Tree, Tree, Tree]
        if isinstance(value, Tensor):
            self._size += value.numel() * value.itemsize
            if self._size > frames.BODY_BYTES:
                raise frames.too_large()
            content = payloads.write(value), None, self._grad(value)
        else:
            content = _EMPTY, self._layer(object_id, value), None
        return object_id, *content, *self._labels(about.labels), _TORCH, *about.origin

    def _layer(self, object_id: Tree, layer: Any) -> Tree:
        if type(layer) is Foreign:
            return layer.tree
        if not isinstance(layer, Chain):
            raise SerializationError(f"a {objects.type_name(layer)} cannot be sent to a PySyft client")
        if type(layer) is Private and self._user is not ANYBODY and self._user not in layer.users:
            raise GetNotPermittedError("this private tensor is for its allowed users; name one in get(user=...)")
        child = self._layer(new_id(), layer.child) if isinstance(layer.child, Chain) else self.value(layer.child)
        tags, description = self._labels(layer.labels)
        labels = tags or (codes.SET, ()), description
        if type(layer) is Fixed:
            field = self.value(2 ** (8 * layer.integers.itemsize))
            encoding = field, layer.dtype, layer.base, layer.precision, layer.kappa
            return codes.FIXED, (object_id, *encoding, *labels, child)
        if type(layer) is Private:
            return codes.PRIVATE, (object_id, (codes.TUPLE, layer.users), *labels, child)
        return codes.LOGGING, (object_id, child)


def _raised(code: int, name: str, message: str, **attributes: Any) -> Tree:
    return code, (text(name), text(_TRACEBACK + message), PySyftWriter().value(attributes))


def failure(error: SyftError) -> Tree:
    """The client raises a name that it does not know as a ValueError, with the text, and stays connected."""
    name = "GetNotPermittedError" if isinstance(error, GetNotPermittedError) else "NodeError"
    return _raised(codes.ERROR, name, f"{type(error).__name__}: {error}")


def more_results(ids: list[Id]) -> Tree:
    """Not a failure: it tells the client of all the results, when it had named only one."""
    return _raised(codes.MORE_RESULTS, "ResponseSignatureError", "", ids_generated=ids)


def no_triple(wanted: dict[str, Any]) -> Tree:
    """The client then makes the triple, and asks again."""
    return _raised(codes.NO_TRIPLE, "EmptyCryptoPrimitiveStoreError", "", kwargs_=wanted)
