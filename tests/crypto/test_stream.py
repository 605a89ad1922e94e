import numpy as np

from syftnode.crypto.stream import BLOCK, WORD, KeyStream, random_words


def test_the_stream_is_chacha20_and_goes_on_from_call_to_call():
    stream = KeyStream(bytes(32))
    words = [stream.fill(np.empty(1, WORD)).tobytes().hex() for _ in range(2)]
    assert words == ["76b8e0ada0f13d90", "405d6ae55386bd28"]  # RFC 8439, A.1


def test_random_words_never_repeat():
    words = np.concatenate([random_words(2 * BLOCK + 3), random_words(5), random_words(0)])
    assert len(np.unique(words)) == 2 * BLOCK + 8
