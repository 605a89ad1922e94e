"""The secret range check: the holders learn whether all of an array's values are small, and nothing else."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from syftnode.crypto.sharing.errors import OutOfRange
from syftnode.crypto.sharing.party import Party, Protocol
from syftnode.crypto.sharing.ring import Words
from syftnode.crypto.stream import WORD, blocks

_HASH_WORDS = 2
MAX_UNIT_BITS = 61


def check(party: Party, x: Words, bits: int | None, message: str) -> Protocol[None]:
    """Passes if all |x| <= 2**bits, and raises OutOfRange if any |x| >= 3 * 2**bits. With None, all must be zero.

    Three rounds, for any 64-bit values. The holders see x + r, for uniform r. If x is small, r lies in one of two
    neighbouring intervals of 2**(bits + 1) values that they can name. The dealer shares the Gray code of r's interval,
    and the codes of neighbours differ in one known bit, so comparing the others is an XOR. A wrong pass has a
    probability below x.size / 2**120.
    """
    mask, coins = party.random(x.shape), party.random((_HASH_WORDS,))
    if party.is_dealer:
        yield party.deal(mask if bits is None else _interval_code(mask, bits), xor=True)
        yield from _is_zero(party, coins)
        return
    opened, coins = yield from party.open(x + mask, coins)
    code = yield from party.dealt(x.shape)
    if bits is None:
        difference = code ^ opened if party.is_first else code
    else:
        lower, upper = _interval_code(opened - 2**bits, bits), _interval_code(opened + 2**bits, bits)
        difference = (code ^ lower if party.is_first else code) & ~(lower ^ upper)
    digest = _ghash(coins, difference)
    if party.is_first and party.holders % 2:  # The tag has a constant term, which cancels only in pairs.
        digest = digest ^ _ghash(coins, np.zeros_like(difference))
    if not (yield from _is_zero(party, digest)):
        raise OutOfRange(message)


def _interval_code(words: Words, bits: int) -> Words:
    number = words >> (bits + 1)
    return number ^ (number >> 1)


def _ghash(key: Words, words: Words) -> Words:
    """GCM's tag is a universal hash that is affine over XOR, so each holder can hash its own share."""
    hasher, flat = Cipher(algorithms.AES(key.tobytes()), modes.GCM(bytes(12))).encryptor(), words.ravel()
    for block in blocks(flat.size):
        hasher.authenticate_additional_data(flat[block].view(np.uint8).data)
    hasher.finalize()
    return np.frombuffer(hasher.tag, WORD)


def _is_zero(party: Party, vector: Words) -> Protocol[bool]:
    """Opens the XOR-shared vector times a secret random matrix of bits: zero if it is, and otherwise uniform."""
    matrix, mask = party.random((64 * _HASH_WORDS, _HASH_WORDS), xor=True), party.random(vector.shape, xor=True)

    def times(bits: Words) -> Words:
        return np.bitwise_xor.reduce(matrix[np.unpackbits(bits.view(np.uint8)).view(bool)])

    if party.is_dealer:
        yield party.deal(times(mask), xor=True)
        return True
    (masked,) = yield from party.open(vector ^ mask, xor=True)
    (scrambled,) = yield from party.open(times(masked) ^ (yield from party.dealt(vector.shape)), xor=True)
    return not scrambled.any()
