import zlib

import lz4.frame
import msgpack
import pytest

import syftnode as sy
from syftnode.compat.codec import frames
from tests.compat.client import unframed

TREE = (34, (1.5, None, b"\0" * 100_000, "raw"))
BODY = msgpack.packb(TREE)
MESSAGES = [b"\x28" + BODY, b"\x29" + lz4.frame.compress(BODY), b"\x2a" + zlib.compress(BODY)]


@pytest.mark.parametrize("message", MESSAGES, ids=["plain", "lz4", "zlib"])
def test_each_compression_is_read_in_hex_and_raw(message):
    assert frames.decode(message) == frames.decode(f"b'{message.hex()}'".encode()) == TREE
    for damaged in (message[:-1], message + b"\0"):
        with pytest.raises(sy.ProtocolError):
            frames.decode(damaged)


def test_replies_are_what_the_client_expects():
    assert frames.encode(None, as_hex=True) == b"b'28c0'"
    assert frames.encode(None, as_hex=False) == b"\x28\xc0"
    assert unframed(frames.encode(TREE, as_hex=True).decode()) == [34, list(TREE[1])]


@pytest.mark.parametrize(
    "message", [b"", b"b'", b"b''", b"b'28c'", b"b'28c0", b"b'zz'", b"\x2b\xc0", b"\x28\x80", b"\x28" + b"\x91" * 5000]
)
def test_junk_is_a_protocol_error(message):
    with pytest.raises(sy.ProtocolError):
        frames.decode(message)


def test_decompression_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(frames, "BODY_BYTES", len(BODY) - 1)
    for message in (*MESSAGES[1:], b"\x29" + lz4.frame.compress(BODY, store_size=False)):
        with pytest.raises(sy.LimitError, match="in slices"):
            frames.decode(message)
