"""A connection's requests: filing them with the node, and rebuilding their results."""

import datetime
import os
import secrets
from collections.abc import Callable
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.process.devices import Device
from syftnode.protocol import limits
from syftnode.protocol import messages as m
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import LimitError, ProtocolError
from syftnode.protocol.job_calls import FileJob
from syftnode.serde import blob_file
from syftnode.serde.memory import bytes_of
from syftnode.serde.tensors import DENSE_DTYPES
from syftnode.tensors.joint.messages import FileJoint, GetJointShare
from syftnode.tensors.joint.terms import JointTerms
from syftnode.tensors.pointer.requests import named
from syftnode.worker import job_calls
from syftnode.worker.recorder import Recorder
from syftnode.worker.recording import joint_program
from syftnode.worker.recording.joint_program import JointProgram
from syftnode.worker.recording.program import Compiler, RecordedProgram
from syftnode.worker.store import Namespace, Outgoing


def _check_reason(reason: str) -> None:
    if not reason.strip():
        raise ProtocolError("a request needs a reason, for the owner to read")
    if len(reason) > limits.REASON_CHARACTERS:
        raise LimitError(f"a reason may have at most {limits.REASON_CHARACTERS} characters; shorten it")


class RequestHandlers:
    def __init__(self, namespace: Namespace, device: Device) -> None:
        self._store = namespace.store
        self._assertions = namespace.assertions
        self._recorder = Recorder(namespace, device)
        # A request for public values, as in a rehearsal on a mock, needs no approval and ends with the connection.
        self._rehearsals: dict[str, tuple[m.RequestState, Any]] = {}

    def questions(self) -> dict[int, Callable[[Any], Any]]:
        return {
            Code.FILE_REQUEST: self._file,
            Code.LIST_REQUESTS: self._list,
            Code.GET_RESULT: self._result,
            Code.WITHDRAW: self._withdraw,
            Code.FILE_JOINT: self._file_joint,
            Code.GET_JOINT_SHARE: self._joint_share,
            Code.GET_NODE_KEY: lambda _: self._store.host.call("signer")[0],
        }

    def _file(self, message: m.FileRequest) -> m.RequestState:
        _check_reason(message.reason)
        self._store.check_unspoiled(message.value)
        compiler = Compiler(self._assertions)

        def replace(name: str, tensor: torch.Tensor) -> Any:
            if self._store.is_private(tensor):
                return compiler.output(name[:200], self._recorder.recorded(tensor))
            return tensor.clone()

        structure = named(message.value, "", replace)
        if compiler:
            writer = Outgoing(self._store)
            pieces = blob_file.pack(compiler.tree(structure, writer), writer.blobs)
            return m.RequestState(*job_calls.ask(self._store.host, FileJob("program", message.reason), pieces))
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        state = m.RequestState(m.PUBLIC_PREFIX + secrets.token_hex(4), "done", message.reason, now)
        self._rehearsals[state.id] = state, structure
        return state

    def _file_joint(self, message: FileJoint) -> m.RequestState:
        _check_reason(message.reason)
        self._store.check_unspoiled(message.own)
        if not all(isinstance(tensor, torch.Tensor) and self._store.is_private(tensor) for tensor in message.own):
            raise ProtocolError("what a node puts into a joint program must be private tensors")
        compiler, writer = Compiler(self._assertions), Outgoing(self._store)
        own = [
            compiler.output(f"part {position}", self._recorder.recorded(tensor))
            for position, tensor in enumerate(message.own, 1)
        ]
        pieces = joint_program.pack(message, compiler.tree(own, writer) if own else None, writer)
        return m.RequestState(*job_calls.ask(self._store.host, FileJob("joint", message.reason), pieces))

    def _list(self, message: m.ListRequests) -> list[m.RequestState]:
        if message.request in self._rehearsals:
            return [self._rehearsals[message.request][0]]
        return [m.RequestState(*row) for row in self._store.host.call("list_requests", message.request)[0]]

    def _withdraw(self, message: m.Withdraw) -> None:
        if not self._rehearsals.pop(message.request, None):
            self._store.host.call("withdraw", message.request)

    def _result(self, message: m.GetResult) -> Any:
        if message.request in self._rehearsals:
            return self._rehearsals[message.request][1]
        tensors, program = self._collect(message.request, "program")
        return internals.tree_map(
            lambda leaf: tensors[leaf.id] if type(leaf) is m.Ref else leaf,
            RecordedProgram.read(program).structure,
            is_leaf=lambda x: type(x) is m.Ref,
        )

    def _joint_share(self, message: GetJointShare) -> Any:
        tensors, descriptor = self._collect(message.request, "joint")
        program = JointProgram.read(descriptor)
        terms = JointTerms.read(program.terms)
        seat = terms.members.index(self._store.host.call("signer")[0].hex())
        return seat, terms.holders, program.form, list(tensors.values())

    def _collect(self, request: str, kind: str) -> tuple[dict[m.Id, torch.Tensor], int]:
        """What was released, by id, and a descriptor of the program."""
        outputs, (program_file, result_file) = self._store.host.call("get_result", request, kind)
        try:
            tensors = {}
            for (dtype, shape, number), part in zip(outputs, blob_file.parts(result_file).values(), strict=True):
                tensor = tensors[number] = torch.empty(shape, dtype=DENSE_DTYPES[dtype])
                bytes_of(tensor)[:] = part
        except BaseException:
            os.close(program_file)
            raise
        return tensors, program_file
