"""The router: one connection's frames in, its answers out. It knows nothing of sockets."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from syftnode.process.devices import Device
from syftnode.process.failures import explain
from syftnode.process.ipc import IDLE
from syftnode.protocol import limits
from syftnode.protocol import messages as m
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import CancelledError, OperationError, ProtocolError, SyftError
from syftnode.serde import fields, simplify
from syftnode.serde.codecs import Codec
from syftnode.serde.registry import Tree, array, split
from syftnode.serde.stream import Assembler, chunk_frames
from syftnode.serde.tensors import set_labels
from syftnode.worker.catalog import Catalog
from syftnode.worker.executor import Executor
from syftnode.worker.plan_handlers import PlanHandlers
from syftnode.worker.recurrent_handlers import RecurrentHandlers
from syftnode.worker.requests import RequestHandlers
from syftnode.worker.shares.party_sessions import PartySessions
from syftnode.worker.store import Failed, Inherited, Namespace, Outgoing, Store
from syftnode.worker.training import Training

_OPERATION, _DELETE, _CALL, _BATCH = int(Code.OPERATION), int(Code.FORCE_DELETE), int(Code.CALL), int(Code.BATCH)
_CREDIT_STEP = limits.WINDOW_BYTES // 8


class Disconnected(BaseException):
    """For `emit` to raise when nobody is listening any more. It passes through every handler."""


class Router:
    def __init__(
        self,
        store: Store,
        codec: Codec,
        emit: Callable[[bytes], None],
        device: Device,
        running: Any = None,
        restarted: bool = False,
    ) -> None:
        self.running = [IDLE] if running is None else running
        self.cancels_seen = 0
        self.skip_until = 0  # Another thread raises this to have work skipped until that many Cancels were seen.
        self._store = store
        self._codec = codec
        self._emit = emit
        self._device = device
        self._namespace = Namespace(store, restarted)
        self._executor = Executor(self._namespace, device, self.running)
        self._plans = PlanHandlers(self._namespace, device, self.running, self._refusal)
        self._seats = PartySessions(self._namespace, self._refusal)
        recurrent = RecurrentHandlers(self._namespace, device, self.running, self._refusal)
        self._chunks = Assembler()
        self._processed = self._credited = 0
        self._commands: dict[int, Callable[[Any], Any]] = {
            Code.LABEL: self._label,
            Code.RECOVER: lambda _: store.spoiled.clear(),
            Code.CLEAR_OBJECTS: lambda _: self._namespace.clear(),
            Code.CANCEL: self._cancelled,
            Code.PLAN_BACKWARD: self._plans.backward,
            Code.SET_PLAN_STATE: self._plans.set_state,
            **self._seats.commands(),
            **recurrent.commands(),
        }
        self._questions: dict[int, Callable[[Any], Any]] = {
            Code.OBJECT_REQUEST: lambda message: self._namespace.resolve(message.id),
            Code.GET_SHAPE: self._shape,
            Code.IS_NONE: lambda message: self._namespace.resolve(message.id) is None,
            Code.COUNT_OBJECTS: lambda _: len(store.objects()),
            Code.OPEN_PLAN: self._plans.open,
            Code.LIST_RECURRENT: recurrent.offered,
            **Catalog(self._namespace, device).questions(),
            **self._seats.questions(),
            **RequestHandlers(self._namespace, device).questions(),
            **Training(store, device, self._refusal).questions(),
        }

    @property
    def objects(self) -> dict[m.Id, Any]:
        return self._namespace.objects

    def close(self) -> None:
        self._seats.close()
        self._namespace.close()

    def receive(self, frame: bytes) -> None:
        """Do all that the frame asks. Only a MemoryError or `Disconnected` gets out."""
        try:
            code, body = split(self._codec.decode(frame))
            if code == Code.CHUNK:
                self._chunks.add(body)
            elif code == Code.CANCEL or (code == _CALL and len(body) == 1):
                self._route((code, body))  # These may come between another message's chunks.
            else:
                self._namespace.blobs = self._chunks.take()
                self._route_all(_batched(body) if code == _BATCH else ((code, body),))
                self._namespace.blobs = []
        except SyftError as error:
            self._fail(None, error)
        self._processed += len(frame)
        if self._processed - self._credited >= _CREDIT_STEP:
            self._credited = self._processed
            self._emit(self._codec.encode(simplify(m.Credit(self._processed))))

    def _route_all(self, trees: Sequence[Tree]) -> None:
        """Nearly every message is an Operation or the deletion of one id, so those two take a short cut."""
        objects, run = self._namespace.objects, self._executor.run
        for tree in trees:
            if type(tree) is tuple and len(tree) == 2 and type(body := tree[1]) is tuple:
                if tree[0] == _OPERATION and self.skip_until <= self.cancels_seen:
                    try:
                        run(body, False, None)
                    except Inherited:
                        pass
                    except SyftError as error:
                        self._fail(None, error)
                    continue
                ids = body[0] if tree[0] == _DELETE and len(body) == 1 else None
                if type(ids) is tuple and len(ids) == 1 and type(ids[0]) is int:
                    objects.pop(ids[0], None)
                    continue
            self._route(tree)

    def _route(self, tree: Tree) -> None:
        request = None
        try:
            code, body = split(tree)
            if code == _CALL:
                if not 1 <= len(body) <= 2:
                    raise ProtocolError("a Call has a request id and a message; see docs/protocol.md")
                request = fields.identifier(body[0])
                has_message = len(body) == 2 and body[1] is not None
                self._reply(request, self._perform(*split(body[1]), called=True) if has_message else None)
            else:
                self._perform(code, body, called=False)
        except Inherited as inherited:
            if request is not None:
                self._fail(request, inherited.error)
        except SyftError as error:
            self._fail(request, error)
        except Exception as error:
            self._fail(request, explain(error, "a request", self._store.node))

    def _perform(self, code: int, body: Sequence[Tree], called: bool) -> Any:
        if code == _OPERATION:
            return self._executor.run(body, called, self._refusal())
        if code == _DELETE and len(body) <= 1:
            for object_id in array(body[0] or ()) if body else ():
                self._namespace.objects.pop(object_id if type(object_id) is int else fields.identifier(object_id), None)
            return None
        if code == Code.OBJECT_MESSAGE:
            return self._put(body)
        if code == Code.RUN_PLAN:
            return self._plans.run(self._namespace.value((code, body)), called)
        handler = self._commands.get(code) or (self._questions.get(code) if called else None)
        if handler is None:
            raise ProtocolError(
                "that message has an answer, so it must be sent in a Call"
                if code in self._questions
                else f"type code {code} with these fields is not a message that a node takes; see docs/protocol.md"
            )
        return handler(self._namespace.value((code, body)))

    def _refusal(self) -> SyftError | None:
        if self.cancels_seen < self.skip_until:
            return CancelledError(f"this work was interrupted before node {self._store.node!r} ran it")
        return None

    def _cancelled(self, _: m.Cancel) -> None:
        self.cancels_seen += 1

    def _reply(self, request: m.Id, value: Any) -> None:
        writer = Outgoing(self._store)
        frame = self._codec.encode(writer.value(m.Reply(request, value)))
        self._store.report_download(value)
        for chunk in chunk_frames(self._codec, writer.blobs):
            if refusal := self._refusal():
                raise refusal
            self._emit(chunk)
        self._emit(frame)

    def _fail(self, request: m.Id | None, error: SyftError) -> None:
        self._emit(self._codec.encode(simplify(m.Failure(request, error.code, str(error)))))

    def _put(self, body: Sequence[Tree]) -> None:
        namespace = self._namespace
        if not body:
            raise ProtocolError("an ObjectMessage needs an id")
        object_id = fields.identifier(body[0])
        try:
            value = self._store.admit(namespace.value((int(Code.OBJECT_MESSAGE), body)).value, self._device)
        except Inherited as inherited:
            namespace.objects[object_id] = Failed(inherited.error)
            raise
        except Exception as cause:
            error = explain(cause, "storing an object", self._store.node)
            namespace.objects[object_id] = Failed(error)
            raise type(error)(*error.args) from None
        namespace.put(object_id, value)

    def _label(self, message: m.Label) -> None:
        set_labels(self._namespace.entry(message.id), message.tags, message.description)

    def _shape(self, message: m.GetShape) -> torch.Size:
        value = self._namespace.resolve(message.id)
        if not isinstance(value, torch.Tensor):
            raise OperationError(f"object {message.id!r} is not a tensor, so it has no shape")
        return value.shape


def _batched(body: Sequence[Tree]) -> Sequence[Tree]:
    if len(body) > 1:
        raise ProtocolError("a Batch has one field, the array of its messages")
    return array(body[0] or ()) if body else ()
