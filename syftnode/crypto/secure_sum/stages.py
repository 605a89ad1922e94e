"""Keeps a party's stages in order."""

from collections.abc import Iterator
from contextlib import contextmanager

from syftnode.crypto.secure_sum.errors import SecureSumError


class Stages:
    """Each stage runs once, in order. After one fails no more run, so a peer cannot retry with other input."""

    def __init__(self, *names: str) -> None:
        self._left = list(names)

    def expect(self, name: str) -> None:
        if self._left[:1] != [name]:
            state = f"its next stage is {self._left[0]!r}" if self._left else "it is over; run another round"
            raise SecureSumError(f"the secure sum cannot run {name!r} now: {state}")

    @contextmanager
    def run(self, name: str) -> Iterator[None]:
        self.expect(name)
        later, self._left = self._left[1:], []
        yield
        self._left = later
