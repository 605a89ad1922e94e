"""What a worker may ask of its node. A worker runs a user's operators, so it is given nothing that the user is not."""

import contextlib
import os
import socket
from collections.abc import Callable
from typing import Any

from syftnode.node.state import State, datasets
from syftnode.node.state.users import User
from syftnode.protocol.errors import ProtocolError, StateError, SyftError, no_such_dataset
from syftnode.worker import ipc


class Services:
    def __init__(self, state: State, node: str, user: User) -> None:
        self._state = state
        self._node = node
        self._user = user
        self._lent: list[int] = []
        self._services: dict[str, Callable[..., Any]] = {
            "dataset_names": self._dataset_names,
            "open_dataset": self._open_dataset,
        }

    def serve(self, sock: socket.socket) -> None:
        """Answer until the worker ends. It blocks on the disk, so it needs a thread of its own."""
        with sock, contextlib.suppress(EOFError, OSError, ValueError):
            while True:
                question, received = ipc.receive(sock)
                try:
                    ipc.send(sock, self._answer(question), self._lent)
                finally:
                    ipc.close_all([*received, *self._lent])
                    self._lent.clear()

    def _answer(self, question: Any) -> tuple[str | None, Any]:
        try:
            return None, self._services[question[0]](*question[1:])
        except SyftError as error:
            return error.code, str(error)
        except OSError as error:
            return StateError.code, f"node {self._node!r} cannot use its disk ({error.strerror}); tell its owner"
        except (LookupError, TypeError, ValueError):
            return ProtocolError.code, "the node did not understand its worker"

    def _lend(self, file: str) -> None:
        self._lent.append(os.open(self._state.files / file, os.O_RDONLY))

    def _dataset_names(self) -> list[str]:
        return list(datasets.hosted(self._state))

    def _open_dataset(self, name: str) -> dict[str, Any]:
        hosted = datasets.hosted(self._state)
        if name not in hosted:
            raise no_such_dataset(self._node, name, list(hosted))
        dataset = hosted[name]
        if dataset.public:
            self._lend(dataset.file)
        return {**dataset.about, "version": dataset.file}
