"""Comparison and the bits of shared values. All of it is exact, and the holders see only uniformly masked words.

The holders open c = x + r, and the dealer shares the bits of r by XOR, so the bits of x are those of c - r: a circuit
of borrows. Source: Escudero, Ghosh, Keller, Rachuri and Scholl, "Improved primitives for MPC over mixed
arithmetic-binary circuits" (2020), with the trees of Catrina and de Hoogh, "Improved primitives for secure multiparty
integer computation" (2010). Bits are held in planes, 64 to a word.
"""

from collections.abc import Callable, Iterator

import numpy as np

from syftnode.crypto.sharing.party import Party, Protocol
from syftnode.crypto.sharing.ring import ONES, Shape, Words, plane_width, planes, unpack
from syftnode.crypto.stream import WORD


def is_negative(party: Party, x: Words, bits: int) -> Protocol[Words]:
    """1 where x < 0, for |x| < 2**bits, in 2 + ceil(log2(bits)) rounds."""
    state = yield from _compare_with_mask(party, x, bits + 1)
    borrow = yield from _reduce(party, state[:, :bits])
    return (yield from _bit_to_ring(party, _not(party, state[1, bits]) ^ borrow, x.shape))


def is_zero(party: Party, x: Words, bits: int) -> Protocol[Words]:
    """1 where x == 0, for |x| < 2**bits, in 2 + ceil(log2(bits)) rounds."""
    state = yield from _compare_with_mask(party, x, bits)
    return (yield from _bit_to_ring(party, (yield from _reduce(party, state[1:])), x.shape))


def decompose(party: Party, x: Words, count: int) -> Protocol[Words]:
    """The lowest `count` bits of any x, lowest first, in at most 2 + ceil(log2(count)) rounds."""
    result = np.empty((count, *x.shape), WORD)
    yield from _to_ring(party, (yield from _bits(party, x, count)), x.shape, result.__setitem__)
    return result


def by_bit_length(party: Party, x: Words, tables: Words) -> Protocol[Words]:
    """Each public table's entry at the bit length of x, in at most 2 + 2 ceil(log2(k)) rounds.

    The tables have k + 1 columns, and 0 <= x < 2**k.
    """
    bits = yield from _bits(party, x, tables.shape[1] - 1)
    shorter = (yield from _scan(party, _not(party, bits)[None, ::-1]))[::-1]  # row j: whether x < 2**j
    columns = tables.T.reshape(tables.shape[1], -1, *(1,) * x.ndim)
    result = np.zeros((len(tables), *x.shape), WORD)
    if party.is_first:
        result += columns[-1]

    def add(row: int, bit: Words) -> None:
        np.add(result, bit * (columns[row] - columns[row + 1]), out=result)

    yield from _to_ring(party, shorter, x.shape, add)
    return result


def _not(party: Party, share: Words) -> Words:
    return share ^ ONES if party.is_first else share


def _and(party: Party, x: Words, y: Words) -> Protocol[Words]:
    """Beaver's product on planes. x may broadcast to the shape of y."""
    a, b = party.random(x.shape, xor=True), party.random(y.shape, xor=True)
    if party.is_dealer:
        yield party.deal(a & b, xor=True)
        return b
    e, f = yield from party.open(x ^ a, y ^ b, xor=True)
    return (yield from party.dealt(y.shape)) ^ (e & (b ^ f if party.is_first else b)) ^ (a & f)


def _compare_with_mask(party: Party, x: Words, count: int) -> Protocol[Words]:
    """For each of the low bits of c - r, two planes: whether it borrows, and whether it passes a borrow on."""
    mask = party.random(x.shape)
    if party.is_dealer:
        yield party.deal(planes(mask, count), xor=True)
        return np.zeros((2, count, plane_width(x.size)), WORD)
    (opened,) = yield from party.open(x + mask)
    clear = ~planes(opened, count)
    secret = yield from party.dealt(clear.shape)
    return np.stack((secret & clear, secret ^ clear if party.is_first else secret))


def _join(party: Party, low: Words, high: Words) -> Protocol[Words]:
    """The state of two neighbouring runs of bits as one. With only the second plane, this is an AND."""
    joined = yield from _and(party, high[-1], low)
    joined[:-1] ^= high[:-1]
    return joined


def _reduce(party: Party, state: Words) -> Protocol[Words]:
    while (count := state.shape[1]) > 1:
        even = count - count % 2
        joined = yield from _join(party, state[:, 0:even:2], state[:, 1:even:2])
        state = np.concatenate((joined, state[:, even:]), axis=1) if count % 2 else joined
    return state[0, 0]


def _levels(count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Sklansky's prefix network: at each level, the rows that are read and the rows that are replaced."""
    for level in range(max(count - 1, 0).bit_length()):
        high = np.flatnonzero(np.arange(count) >> level & 1)
        yield (high >> level << level) - 1, high


def _scan(party: Party, state: Words) -> Protocol[Words]:
    """What `_reduce` gives for each prefix of the rows."""
    state = state.copy()
    for low, high in _levels(state.shape[1]):
        state[:, high] = yield from _join(party, state[:, low], state[:, high])
    return state[0]


def _bits(party: Party, x: Words, count: int) -> Protocol[Words]:
    state = yield from _compare_with_mask(party, x, count)
    bits = _not(party, state[1]).copy()
    bits[1:] ^= yield from _scan(party, state[:, :-1])
    return bits


def _to_ring(party: Party, bits: Words, shape: Shape, take: Callable[[int, Words], None]) -> Protocol[None]:
    """Hands `take` each plane as additive shares of 0 or 1. One round, with random bits that are shared both ways."""
    masks = party.random(bits.shape, xor=True)
    if party.is_dealer:
        for mask in masks:
            yield party.deal(unpack(mask, shape))
        return
    (opened,) = yield from party.open(bits ^ masks, xor=True)
    for row, plane in enumerate(opened):
        flipped = unpack(plane, shape)
        share = (yield from party.dealt(shape)) * (1 - 2 * flipped)
        take(row, share + flipped if party.is_first else share)


def _bit_to_ring(party: Party, plane: Words, shape: Shape) -> Protocol[Words]:
    result = np.empty((1, *shape), WORD)
    yield from _to_ring(party, plane[None], shape, result.__setitem__)
    return result[0]
