"""Random 64-bit words from ChaCha20. No seed that is set for training reaches them."""

import secrets
from collections.abc import Iterator

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

KEY_BYTES = 32
WORD = np.dtype("<u8")
BLOCK = 1 << 14
"""Words that are worked on at a time: a few arrays of 128 KiB stay in a core's second-level cache."""

_ZEROS = memoryview(bytes(BLOCK * WORD.itemsize))


def blocks(length: int) -> Iterator[slice]:
    return (slice(start, min(start + BLOCK, length)) for start in range(0, length, BLOCK))


class KeyStream:
    """The words that a 256-bit key expands to. A key and a nonce together must serve one purpose only."""

    def __init__(self, key: bytes, nonce: int = 0) -> None:
        self._cipher = Cipher(algorithms.ChaCha20(key, bytes(8) + nonce.to_bytes(8, "little")), mode=None).encryptor()

    def fill(self, block: np.ndarray) -> np.ndarray:
        """Overwrite at most `BLOCK` contiguous words with the stream's next ones."""
        self._cipher.update_into(_ZEROS[: block.nbytes], block.view(np.uint8).data)
        return block

    def words(self, length: int) -> np.ndarray:
        words = np.empty(length, WORD)
        for block in blocks(length):
            self.fill(words[block])
        return words


def random_words(length: int) -> np.ndarray:
    """Uniform words under a fresh key from the operating system, so that a forked process never repeats them."""
    return KeyStream(secrets.token_bytes(KEY_BYTES)).words(length)
