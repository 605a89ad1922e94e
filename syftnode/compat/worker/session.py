"""The router for a PySyft 0.2 connection: each message in gets exactly one reply, whatever is wrong with it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from syftnode.compat import pieces
from syftnode.compat.codec import codes, frames, writing
from syftnode.compat.codec.objects import Foreign, PySyftPlan, StoredObject, innermost, new_id, type_name
from syftnode.compat.codec.reading import PySyftReader
from syftnode.compat.worker.commands import Commands
from syftnode.compat.worker.user_objects import UserObjects
from syftnode.process.devices import Device
from syftnode.process.failures import explain
from syftnode.process.ipc import IDLE
from syftnode.protocol import limits
from syftnode.protocol.errors import (
    LimitError,
    ObjectNotFoundError,
    OperationError,
    OperatorNotAllowedError,
    ProtocolError,
    WorkerLostError,
)
from syftnode.serde import fields
from syftnode.serde.registry import Tree
from syftnode.worker.store import Store

# Running one of these twice would do harm. Each has a random id in it, so two that are equal are the same request.
_UNREPEATABLE = (codes.COMMAND, codes.GET)
_REMEMBERED_BYTES = limits.CHUNK_BYTES


class Session:
    def __init__(
        self, store: Store, emit: Callable[[bytes], None], device: Device, running: Any, restarted: bool
    ) -> None:
        self.running = running
        self._node = store.node
        self._emit = emit
        self._objects = objects = UserObjects.join(store, device, restarted)
        self._reader = PySyftReader(store.node, device, objects.find)
        self._commands = Commands(objects, store, device, running)
        self._message = pieces.Joiner()
        self._is_new = not restarted
        self._is_hex = True
        self._last_request: bytes | None = None
        self._routes: dict[int, Callable[..., Tree]] = {
            codes.COMMAND: self._commands.perform,
            codes.PUT: lambda tree: objects.keep(self._reader.stored(tree)),
            codes.IS_NONE: lambda _: False,  # It names the tensor and means its gradient. An error would pass for True.
            codes.GET_SHAPE: self._shape,
            codes.SEARCH: self._search,
            codes.PLAN_COMMAND: self._fetch,
            codes.WORKER_COMMAND: self._worker_command,
        }
        self._worker_commands: dict[str, Callable[..., Any]] = {
            "_log_msgs": lambda value=False: None,
            "objects_count": lambda: objects.count(tensors_only=False),
            "tensors_count": lambda: objects.count(tensors_only=True),
            "list_objects": lambda: _listing(objects.listed(tensors_only=False)),
            "list_tensors": lambda: _listing(objects.listed(tensors_only=True)),
            "clear_objects": lambda return_self=False: objects.clear(),
            "feed_crypto_primitive_store": objects.triples.feed,
        }

    def close(self) -> None:
        self._objects.leave()

    def receive(self, piece: bytes) -> None:
        if self._message.is_between_messages:
            self._is_hex = frames.is_hex(piece[1:3])
            self._commands.doing = "a request"
        if piece[:1] == pieces.NOTICE:
            reply = frames.encode(writing.failure(WorkerLostError(piece[3:].decode())), self._is_hex)
        else:
            try:
                if (message := self._message.add(piece)) is None:
                    return
                reply = self._answer(message)
            except MemoryError as error:
                reply = self._failure(error)
        for part in pieces.split(reply):
            self._emit(part)

    def _answer(self, message: bytes) -> bytes:
        """The reply, in hex if the message was."""
        is_new, self._is_new = self._is_new, False
        try:
            tree = frames.decode(message)
            if type(tree) is not tuple or len(tree) != 2 or type(tree[0]) is not int or type(tree[1]) is not tuple:
                raise ProtocolError("a PySyft message is a code and its fields")
        except Exception as error:
            return self._failure(error)
        if not self._is_hex or tree[0] not in _UNREPEATABLE:
            return self._attempt(*tree)
        # A connection begins with a greeting, unless the last one was closed before its answer came.
        if is_new and (earlier := self._objects.answer_to(message)):
            return earlier.result()
        self._last_request, future = self._objects.expect_answer(message, self._last_request)
        reply = None
        try:
            return (reply := self._attempt(*tree))
        finally:
            is_kept = reply is not None and len(reply) <= _REMEMBERED_BYTES
            future.set_result(reply if reply and is_kept else _REPLY_LOST)

    def _attempt(self, code: int, body: tuple[Tree, ...]) -> bytes:
        try:
            if code == codes.DELETE:
                self._delete(body)
                return frames.encode(None, self._is_hex)
            if code == codes.GET:
                return self._get(*body)
            if code not in self._routes:
                raise ProtocolError(f"type code {code} is not a PySyft message that a node takes")
            return frames.encode(self._routes[code](*body), self._is_hex)
        except Exception as error:
            return self._failure(error)
        finally:
            self.running[0] = IDLE

    def _failure(self, error: Exception) -> bytes:
        return frames.encode(writing.failure(explain(error, self._commands.doing, self._node)), self._is_hex)

    def _delete(self, body: Tree) -> None:
        for tree in body[1] if body[0] in (codes.LIST, codes.TUPLE) else (body,):
            self._objects.drop(self._reader.id(tree))

    def _get(self, object_id: Tree, user: Tree, _: Tree) -> bytes:
        """The object stays unless its reply could be made."""
        self._commands.doing = "get"
        stored = self._objects.find(self._reader.id(object_id))
        reply = frames.encode(writing.PySyftWriter(user).stored(stored), self._is_hex)
        self._objects.report_download(stored)
        self._objects.drop(stored.id)
        return reply

    def _shape(self, object_id: Tree) -> Tree:
        tensor = innermost(self._objects.find(self._reader.id(object_id)).value)
        if not isinstance(tensor, torch.Tensor):
            raise OperationError("the object is not a tensor on this node, so it has no shape here")
        return codes.LIST, tuple(tensor.shape)

    def _search(self, tree: Tree) -> Tree:
        query = self._reader.value(tree)
        items = query if isinstance(query, list | tuple | frozenset) else (query,)
        hits = self._objects.search([item if type(item) is str else fields.exactly(int, item) for item in items])
        return codes.LIST, [writing.PySyftWriter().hit(hit, self._node) for hit in hits]

    def _fetch(self, name: Tree, args: Tree) -> Tree:
        command, (object_id, copy) = self._reader.value(name), self._reader.value(args)
        try:
            stored = self._objects.find(fields.identifier(object_id))
        except ObjectNotFoundError:
            return None
        if command == "fetch_plan" and type(stored.value) is PySyftPlan:
            return writing.PySyftWriter().stored(dataclasses.replace(stored, id=new_id()) if copy else stored)
        is_protocol = type(stored.value) is Foreign and stored.value.tree[0] == codes.PROTOCOL
        return stored.value.tree if command == "fetch_protocol" and is_protocol else None

    def _worker_command(self, tree: Tree, arguments: Tree) -> Tree:
        name, (args, kwargs, _) = fields.exactly(str, self._reader.value(tree)), self._reader.value(arguments)
        if name not in self._worker_commands:
            raise OperatorNotAllowedError(f"a node has no worker command {name[:80]!r}; see docs/pysyft-clients.md")
        return writing.PySyftWriter().value(self._worker_commands[name](*args, **kwargs))


_REPLY_LOST = frames.encode(
    writing.failure(LimitError("this request ran once, and its reply was lost with the connection that it came on")),
    as_hex=True,
)


def _listing(objects: list[StoredObject]) -> str:
    """Ids and layouts, and no values."""

    def described(value: Any) -> str:
        inner = innermost(value)
        layout = f" {list(inner.shape)} {inner.dtype}" if isinstance(inner, torch.Tensor) else ""
        return f"<{type_name(value)}{layout}>"

    return "{" + ", ".join(f"{each.id!r}: {described(each.value)}" for each in objects) + "}"
