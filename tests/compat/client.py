"""A PySyft 0.2.9 client's wire behaviour, without PySyft. It reads payloads with torch's own loader."""

import io
import itertools
import zlib

import lz4.frame
import msgpack
import torch

from syftnode.compat import pieces
from syftnode.compat.worker.session import Session
from syftnode.process.devices import Device
from syftnode.worker.store import Store

_IDS = itertools.count(1000)


class NodeSaid(Exception):
    pass


class Pointer:
    def __init__(self, object_id, node="bob", attribute=None):
        self.id, self.node, self.attribute = object_id, node, attribute

    def to(self, attribute):
        return Pointer(self.id, self.node, attribute)


class Raw:
    """A tree that is encoded already."""

    def __init__(self, tree):
        self.tree = tree


def saved(tensor):
    buffer = io.BytesIO()
    torch.save(tensor, buffer, _use_new_zipfile_serialization=False)
    return buffer.getvalue()


def loaded(payload):
    return torch.load(io.BytesIO(payload), weights_only=True)


def tensor_tree(tensor, object_id=1, tags=None, chain=None):
    return [14, [simple(object_id), saved(tensor), chain, None, simple(tags), None, simple("torch"), None, None]]


def wrapped(code, object_id, *fields):
    return tensor_tree(torch.empty(0), object_id, chain=[code, [object_id, *fields]])


def simple(value):
    match value:
        case Raw():
            return value.tree
        case str():
            return [5, [value.encode()]]
        case Pointer():
            return [25, [7, simple(value.id), simple(value.node), simple(value.attribute), None, True, None, None]]
        case torch.Tensor():
            return tensor_tree(value)
        case torch.dtype():
            return [52, str(value).removeprefix("torch.")]
        case torch.Size():
            return [11, list(value)]
        case dict():
            return [0, [[simple(key), simple(item)] for key, item in value.items()]]
        case slice():
            return [4, [value.start, value.stop, value.step]]
        case list() | set() | tuple():
            return [{list: 1, set: 3, tuple: 6}[type(value)], [simple(item) for item in value]]
    return value


def detailed(tree):
    """Tensors, text and containers. Any other value stays a tree."""
    match tree:
        case [5, [data]]:
            return data.decode()
        case [14, [_, payload, None, *_]]:
            return loaded(payload)
        case [0, pairs]:
            return {detailed(key): detailed(item) for key, item in pairs}
        case [1 | 6 as code, items]:
            return (list if code == 1 else tuple)(map(detailed, items))
    return tree


def framed(tree, as_hex=True):
    message = b"\x29" + lz4.frame.compress(msgpack.packb(tree))
    return f"b'{message.hex()}'" if as_hex else message


def unframed(frame):
    message = bytes.fromhex(frame[2:-1]) if isinstance(frame, str) else frame
    return msgpack.unpackb({40: bytes, 41: lz4.frame.decompress, 42: zlib.decompress}[message[0]](message[1:]))


def command(name, target, *args, ids=None, by_value=False, **kwargs):
    return [33, [[54, [*map(simple, (name, target, args, kwargs, ids or (next(_IDS),))), by_value]]]]


class Client:
    def __init__(self, exchange, node="bob"):
        """`exchange` sends one frame, and returns the next."""
        self.exchange, self.node = exchange, node

    def ask(self, tree):
        reply = unframed(self.exchange(framed(tree)))
        if isinstance(reply, list) and reply[0] == 41:
            raise NodeSaid(detailed(reply[1][1]))
        return reply

    def store(self, tree):
        assert self.ask([34, [tree]]) is None
        return Pointer(detailed(tree[1][2 if tree[0] == 51 else 0]), self.node)

    def send(self, tensor, tags=None):
        return self.store(tensor_tree(tensor, next(_IDS), tags))

    def get(self, pointer, user=None):
        return detailed(self.ask([35, [simple(pointer.id), simple(user), simple("")]]))

    def call(self, name, target, *args, **kwargs):
        """A pointer, several of them, or a value."""
        object_id = next(_IDS)
        reply = self.ask(command(name, target, *args, ids=(object_id,), **kwargs))
        if isinstance(reply, list) and reply[0] == 42:
            return [Pointer(each, self.node) for each in detailed(reply[1][2])["ids_generated"]]
        return Pointer(object_id, self.node) if reply is None else detailed(reply)

    def compute(self, name, target, *args, **kwargs):
        return self.get(self.call(name, target, *args, **kwargs))

    def worker(self, name, *args, **kwargs):
        return detailed(self.ask([53, [simple(name), simple((args, kwargs, []))]]))

    def search(self, *query):
        return self.ask([39, [simple(list(query))]])[1]

    def move(self, pointer, peer):
        options = {"inplace": False, "requires_grad": False}
        self.ask([33, [[55, [*map(simple, ("remote_send", pointer, (peer,), options, (7,))), False]]]])
        return Pointer(pointer.id, peer)


class _NoDatasets:
    def dataset_tags(self):
        return {}


def new_store():
    return Store("bob", _NoDatasets())


def in_process(store):
    """A client of a new session on that store, as a node's worker would run it."""
    emitted = []
    session = Session(store, emitted.append, Device(), [0], False)

    def exchange(frame):
        for piece in pieces.split(frame.encode() if isinstance(frame, str) else frame):
            session.receive(piece)
        reply = b"".join(piece[1:] for piece in emitted)
        emitted.clear()
        return reply.decode() if reply.startswith(b"b'") else reply

    return Client(exchange)


def over(socket, node="bob"):
    def exchange(frame):
        socket.send(frame)
        return socket.recv(60)

    return Client(exchange, node)
