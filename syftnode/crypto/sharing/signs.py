"""The signs of shared values, in at most four rounds. It is exact, and the holders see only uniformly masked words.

As in `binary`, the holders open c = x + r, and find the borrow of c - r. Here the dealer shares the products of all
subsets of a few bits. For the bits of r, that lets the holders compare a whole digit without a round. For masks, it
lets them join four digits in one. Source: Patra, Schneider, Suresh and Yalame, "ABY2.0" (2021), for gates with several
inputs.
"""

import numpy as np

from syftnode.crypto.sharing.party import Party, Protocol
from syftnode.crypto.sharing.ring import ONES, Words, planes, total, unpack
from syftnode.crypto.stream import WORD

_JOINED = 4  # digits in one round


def sign(party: Party, x: Words, bits: int, with_part: bool) -> Protocol[Words]:
    """1 where x < 0, for |x| < 2**bits. `with_part` stacks min(x, 0) on that, at no cost in rounds."""
    width = -(-bits // (_JOINED if bits <= _JOINED**2 else _JOINED**2))
    mask = party.random(x.shape)
    (known,) = (mask,) if party.is_dealer else (yield from party.open(x + mask))  # r, or c
    rows = planes(known, bits + 1)
    digits = _in_groups(rows[:bits], width, 0)
    borrows, passes = yield from _compare_digits(party, digits)
    while len(borrows) > 1:
        count = min(len(borrows), _JOINED)
        padding = ONES if party.is_first else 0
        borrows, passes = yield from _join(party, _in_groups(borrows, count, 0), _in_groups(passes, count, padding))

    # The sign is the XOR of the borrow and the top bits of c and r: that is, of a public bit and one of the dealer's.
    cover = party.random(borrows[0].shape, xor=True)
    if party.is_dealer:
        hidden = unpack(cover ^ rows[bits], x.shape)
        yield party.deal(np.stack((hidden, hidden * mask)) if with_part else hidden)
        return x
    (covered,) = yield from party.open(borrows[0] ^ cover, xor=True)
    flipped = unpack(covered ^ rows[bits], x.shape)
    result = (yield from party.dealt((1 + with_part, *x.shape))) * (1 - 2 * flipped)
    if party.is_first:
        result[0] += flipped
    if with_part:
        result[1] = result[0] * known - flipped * mask - result[1]
    return result


def _in_groups(rows: Words, size: int, padding: int) -> Words:
    """Row j of the result has the member j of each group, counted from its top. The last group is filled up."""
    if missing := -len(rows) % size:
        rows = np.concatenate((rows, np.full((missing, rows.shape[1]), padding, WORD)))
    return np.ascontiguousarray(rows.reshape(len(rows) // size, size, rows.shape[1]).transpose(1, 0, 2)[::-1])


def _subsets(factors: Words) -> Words:
    """Row s has the AND of the factors j for which s has bit j."""
    table = np.empty((2 ** len(factors), *factors.shape[1:]), WORD)
    table[0] = ONES
    for place, factor in enumerate(factors):
        np.bitwise_and(table[: 2**place], factor, out=table[2**place : 2 ** (place + 1)])
    return table


def _dealt_subsets(party: Party, factors: Words) -> Protocol[Words]:
    """Shares of `_subsets` of the dealer's factors. A holder's argument gives only their shape."""
    if party.is_dealer:
        table = _subsets(factors)
        yield party.deal(table[1:], xor=True)
        return table
    rest = yield from party.dealt((2 ** len(factors) - 1, *factors.shape[1:]))
    return np.concatenate((np.full((1, *rest.shape[1:]), ONES if party.is_first else 0, WORD), rest))


def _fold(table: Words, public: Words) -> Words:
    """Takes the first factor out of a table of subsets, and ANDs every row with its XOR with a public plane."""
    folded = table[0::2] & public
    folded ^= table[1::2]
    return folded


def _compare_digits(party: Party, digits: Words) -> Protocol[tuple[Words, Words]]:
    """For each digit of c - r, whether it borrows and whether it passes a borrow on."""
    table = yield from _dealt_subsets(party, digits)
    borrows = np.zeros(digits.shape[1:], WORD)
    if party.is_dealer:
        return borrows, borrows
    for clear in ~digits:
        borrows ^= table[1] & clear
        table = _fold(table, clear)
    return borrows, table[0]


def _join(party: Party, borrows: Words, passes: Words) -> Protocol[tuple[Words, Words]]:
    """The same for each group as a whole: a member's borrow counts if all the members above it pass it on."""
    above = len(passes) - 1
    # Each of these is to be multiplied by the passes of that many members, from the top.
    lower, depths = np.concatenate((borrows[1:], passes[above:])), (*range(1, above + 1), above)
    masks, lower_masks = party.random(passes[:above].shape, xor=True), party.random(lower.shape, xor=True)
    table = yield from _dealt_subsets(party, masks)
    if party.is_dealer:
        crossed = [table[1 : 2**depth] & mask for depth, mask in zip(depths, lower_masks, strict=True)]
        yield party.deal(np.concatenate(crossed), xor=True)
        return borrows[0], passes[0]
    opened, lower = yield from party.open(passes[:above] ^ masks, lower ^ lower_masks, xor=True)
    dealt = yield from party.dealt((sum(2**depth - 1 for depth in depths), *lower.shape[1:]))
    products = []
    for depth, public, mask in zip(depths, lower, lower_masks, strict=True):
        product = table[: 2**depth] & public
        product[0] ^= mask
        product[1:] ^= dealt[: 2**depth - 1]
        dealt = dealt[2**depth - 1 :]
        for factor in opened[:depth]:
            product = _fold(product, factor)
        products.append(product[0])
    return total([borrows[0], *products[:-1]], xor=True), products[-1]
