"""One party of a group: its random streams, and how it deals, receives and opens values.

Each holder has a key with the dealer. Its share of a random mask is that key's stream, so the dealer knows the mask and
sends nothing. To share a value of its choice, the dealer sends the last holder that value minus the others' streams.
A step's number is the nonce of its streams, and is never accepted twice.
"""

import math
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from syftnode.crypto.sharing.errors import StepError
from syftnode.crypto.sharing.keys import derive
from syftnode.crypto.sharing.ring import Shape, Words, total
from syftnode.crypto.stream import WORD, KeyStream

MAX_HOLDERS = 32
"""Every holder sends to every other, so traffic grows with the square of their number."""

PIECE_WORDS = 1 << 20
"""A longer message travels in pieces of this length, so that no transport has to take more than 8 MiB at once."""


class Exchange(NamedTuple):
    """Send `words` to each party in `to`, and then receive `length` words from each in `senders`."""

    words: Words | None = None
    to: tuple[int, ...] = ()
    senders: tuple[int, ...] = ()
    length: int = 0


Result = TypeVar("Result")
Protocol = Generator[Exchange, list[Words], Result]


class Party:
    """Holders are numbered from 0, and the dealer comes after them. `keys` has a secret for each other party."""

    def __init__(self, index: int, holders: int, keys: Mapping[int, bytes]) -> None:
        self.index, self.holders = index, holders
        self.is_first, self.is_dealer = index == 0, index == holders
        self.has_dealer = self.is_dealer or holders in keys
        self.others = tuple(other for other in range(holders) if other != index)
        self._keys = {other: derive(key, "stream") for other, key in keys.items()}
        self._number = 0
        self._streams: dict[int, KeyStream] = {}

    def begin(self, number: int) -> None:
        if not self._number < number < 2**63:
            raise StepError("the steps of a group must come in order, and each only once")
        self._number, self._streams = number, {}

    def _draw(self, other: int, shape: Shape) -> Words:
        if other not in self._streams:
            self._streams[other] = KeyStream(self._keys[other], self._number)
        return self._streams[other].words(math.prod(shape)).reshape(shape)

    def pieces(self, shape: Shape) -> list[Words]:
        """The shares of a fresh uniform mask that this party knows: its own or, for the dealer, all."""
        return [self._draw(other, shape) for other in (self.others if self.is_dealer else (self.holders,))]

    def random(self, shape: Shape, xor: bool = False) -> Words:
        """A holder's share of a fresh uniform mask or, for the dealer, the mask."""
        return total(self.pieces(shape), xor)

    def zero(self, shape: Shape) -> Words:
        """A share of zero that the dealer does not know."""
        share = np.zeros(shape, WORD)
        for other in self.others:
            (np.add if other > self.index else np.subtract)(share, self._draw(other, shape), out=share)
        return share

    def deal(self, value: Words, xor: bool = False) -> Exchange:
        """The dealer shares a value, which the holders take with `dealt`."""
        drawn = total([self._draw(other, value.shape) for other in self.others[:-1]], xor)
        return Exchange((np.bitwise_xor if xor else np.subtract)(value, drawn, out=drawn), to=self.others[-1:])

    def dealt(self, shape: Shape) -> Protocol[Words]:
        if self.index < self.holders - 1:
            return self._draw(self.holders, shape)
        (words,) = yield Exchange(senders=(self.holders,), length=math.prod(shape))
        return words.reshape(shape)

    def open(self, *shares: Words, xor: bool = False) -> Protocol[list[Words]]:
        """All the holders learn these values, in one round. Each must be masked already."""
        mine = np.concatenate([share.ravel() for share in shares]) if len(shares) > 1 else shares[0].ravel()
        whole = total([mine, *(yield Exchange(mine, self.others, self.others, mine.size))], xor)
        opened, start = [], 0
        for share in shares:
            opened.append(whole[start : start + share.size].reshape(share.shape))
            start += share.size
        return opened


class ProtocolRun:
    """A protocol in progress, to which a transport delivers messages and from which it takes them."""

    def __init__(self, protocol: Protocol[Words]) -> None:
        self.result: Words | None = None
        self.awaited: int | None = None  # the party whose message it is waiting for
        self._inbox: dict[int, deque[Words]] = defaultdict(deque)
        self._progress = self._follow(protocol)

    def deliver(self, sender: int, words: Words) -> None:
        self._inbox[sender].append(words)

    def advance(self) -> Iterator[tuple[int, Words]]:
        """Each message with its recipient, until the result is there or a message is awaited. It may be left early."""
        while message := next(self._progress, None):
            yield message

    def _follow(self, protocol: Protocol[Words]) -> Iterator[tuple[int, Words] | None]:
        try:
            exchange = next(protocol)
            while True:
                if exchange.words is not None:
                    flat = exchange.words.ravel()
                    for start in range(0, flat.size, PIECE_WORDS):
                        yield from ((recipient, flat[start : start + PIECE_WORDS]) for recipient in exchange.to)
                received = []
                for sender in exchange.senders:
                    received.append((yield from self._receive(sender, exchange.length)))
                exchange = protocol.send(received)
        except StopIteration as stop:
            self.result = stop.value

    def _receive(self, sender: int, length: int) -> Generator[None, None, Words]:
        pieces = []
        for start in range(0, length, PIECE_WORDS):
            while not self._inbox[sender]:
                self.awaited = sender
                yield None
            self.awaited = None
            pieces.append(self._inbox[sender].popleft())
            if pieces[-1].size != min(PIECE_WORDS, length - start):
                raise StepError("the parties were not given the same step")
        return pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, WORD), *pieces])
