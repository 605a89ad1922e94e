"""Whatever a peer sends gives a value or a SyftError, in bounded memory."""

import contextlib
import random
import tracemalloc

import lz4.frame
import pytest
import zstandard

import syftnode as sy
from syftnode.protocol import limits
from syftnode.protocol.codes import Code
from syftnode.serde import deserialize, detail, serialize, simplify
from syftnode.serde.codecs import find_codec
from syftnode.serde.registry import Reader
from syftnode.serde.stream import Assembler

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")

JUNK = [
    *(None, True, 0, 1, -1, 2**31, 2**62, 2**63 - 1, 2**64 - 1, -(2**63), 1.5, float("nan"), "", "x", "bool", "<U1"),
    *(b"", b"\xff" * 4, (), (0,), (None,), ("x",), (2**63 - 1,), (0, 2**62), (2**63 - 1, 2**63 - 1), ((),), (1, ())),
    *((71, (b"\x7f" * 20,)), (14, ("float32", (2,), bytes(8))), (14, ("uint4", (), b"\1")), (8, ("|u1", (2,), b"ab"))),
]


def mutations(tree):
    """The tree with each of its nodes in turn replaced by junk, and each of its arrays shortened and lengthened."""
    yield from JUNK
    if isinstance(tree, tuple | list):
        yield from (tree[:-1], (*tree, None), (*tree, *tree[-1:]))
        for at, item in enumerate(tree[:12]):
            yield from ((*tree[:at], changed, *tree[at + 1 :]) for changed in mutations(item))


def check(tree):
    """What is accepted must be whole: it can be sent on."""
    try:
        value = detail(tree)
    except sy.SyftError:
        return 0
    except Exception as error:
        pytest.fail(f"{tree!r:.300} raised {error!r}")
    detail(simplify(value))
    return 1


def test_every_field_of_every_type_is_checked(table):
    kinds = {}
    for tree in map(simplify, table):
        if isinstance(tree, tuple):
            code, fields = tree
            shape = tuple(len(field) if isinstance(field, tuple) else field == b"" for field in fields)
            kinds.setdefault((code, shape), tree)
    results = [check((code, changed)) for code, fields in kinds.values() for changed in mutations(fields)]
    assert 0 < sum(results) < len(results)


def test_junk_fields_under_every_code(table):
    rng = random.Random(0)
    results = [check((int(code), tuple(rng.choices(JUNK, k=rng.randrange(5))))) for code in Code for _ in range(300)]
    assert 0 < sum(results) < len(results)


@pytest.mark.parametrize("strides", [(2**63 - 1, 2**63 - 1), (0, 0), (2**62, 1)])
@pytest.mark.parametrize(("shape", "data"), [((0, 3), b""), ((1, 1), bytes(8)), ((0, 2**59), b"")])
def test_strides_that_place_no_element_do_no_harm(shape, data, strides):
    with contextlib.suppress(sy.ProtocolError):
        assert (detail((14, ("float64", shape, data, strides))) + 1).sum() == len(data) // 8


@pytest.mark.parametrize("name", ["msgpack", "json", "msgpack+lz4", "msgpack+zstd"])
def test_damaged_frames(table, name):
    rng, codec, refused = random.Random(0), find_codec(name), 0
    for sample in table:
        frame = serialize(sample, name)
        for _ in range(4):
            at = rng.randrange(len(frame))
            try:
                detail(codec.decode(frame[:at] + rng.randbytes(rng.randrange(3)) + frame[at + 1 :]))
            except sy.SyftError:
                refused += 1
    assert refused > len(table)


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def test_nesting():
    assert detail(simplify(nested(limits.NESTING))) == nested(limits.NESTING)
    loop = {}
    loop[0] = loop
    for value in (nested(limits.NESTING + 1), loop):
        with pytest.raises(sy.LimitError, match="nested more than 64"):
            simplify(value)


@pytest.mark.parametrize("depth", [65, 400, 100_000])
def test_deep_frames(depth):
    frames = {"msgpack": b"\x92\x01\x91" * depth + b"\x00", "json": b"[1,[" * depth + b"0" + b"]]" * depth}
    for codec, frame in frames.items():
        with pytest.raises((sy.LimitError, sy.ProtocolError)):
            deserialize(frame, codec)


@contextlib.contextmanager
def memory_under(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


COMPRESSORS = [
    ("lz4", lz4.frame.compress),
    ("lz4", lambda data: lz4.frame.compress(data, store_size=False)),
    ("zstd", zstandard.compress),
    ("zstd", zstandard.ZstdCompressor(write_content_size=False).compress),
]


@pytest.mark.parametrize(("method", "compress"), COMPRESSORS)
def test_decompression_stops_at_the_limit(method, compress):
    codec, bomb = find_codec(f"msgpack+{method}", limit=2**20), compress(bytes(2**26))
    with memory_under(2**22), pytest.raises(sy.LimitError, match="decompressed"):
        codec.decode(bomb)


@pytest.mark.parametrize("limit", [None, 1000])
@pytest.mark.parametrize(("method", "compress"), COMPRESSORS)
def test_exactly_one_compressed_frame(method, compress, limit):
    codec, frame = find_codec(f"json+{method}", limit), compress(b"[1,[]]")
    assert codec.decode(frame) == [1, []]
    for wrong in (frame[:-1], frame + b"\0", frame * 2, b""):
        with pytest.raises(sy.ProtocolError):
            codec.decode(wrong)


@pytest.mark.parametrize("limit", [None, limits.FRAME_BYTES])
@pytest.mark.parametrize("claim", [5, 2**50])
def test_a_zstd_frame_that_lies_about_its_size(claim, limit):
    honest = zstandard.ZstdCompressor(write_content_size=False).compress(bytes(2**26))
    lying = honest[:4] + b"\xc0" + honest[5:6] + claim.to_bytes(8, "little") + honest[6:]
    assert zstandard.frame_content_size(lying) == claim
    with memory_under(2**22 if limit else 2**28), pytest.raises(sy.SyftError):
        find_codec("msgpack+zstd", limit).decode(lying)


def test_arrays_that_claim_more_than_the_frame_holds():
    frame = (b"\xdd" + (2**20).to_bytes(4, "big")) * 200 + bytes(2**20)
    with memory_under(64 * len(frame)), pytest.raises(sy.ProtocolError):
        deserialize(frame)


def test_the_frame_limit_holds_both_ways():
    codec = find_codec("msgpack", limit=100)
    with pytest.raises(sy.LimitError):
        codec.encode("x" * 100)
    with pytest.raises(sy.LimitError):
        codec.decode(serialize("x" * 100))


def read_after(chunks, tree):
    assembler, reader = Assembler(), Reader()
    for chunk in chunks:
        assembler.add(chunk)
    reader.blobs = assembler.take()
    return reader.value(tree)


BLOB = (73, (0,))


@pytest.mark.parametrize(
    ("chunks", "tree", "cause"),
    [
        ([(0, 4, 2, b"ab")], BLOB, "in order"),
        ([(1, 2, 0, b"ab")], BLOB, "in order"),
        ([(0, 4, 0, b"a"), (0, 4, 2, b"cd")], BLOB, "in order"),
        ([(0, 4, 0, b"ab"), (0, 5, 2, b"cd")], BLOB, "in order"),
        ([(0, 1, 0, b"ab")], BLOB, "past the end"),
        ([(0, 4, 0, b"ab")], BLOB, "only 2 of"),
        ([(0, 4, 0, b"ab")], (14, ("uint8", (4,), 0)), "only 2 of"),
        ([(0, 2, 0, b"ab")], (14, ("uint8", (4,), 0)), "do not make"),
        ([(0, 2, 0, b"ab")], (1, (BLOB, BLOB)), "unused blob"),
        ([(0, 2, 0, b"ab")], (73, (-1,)), "unused blob"),
        ([(0, -2, 0, b"ab")], BLOB, "count"),
        ([(0, 2, 0, "ab")], BLOB, "expected bytes"),
        ([(0, 2, 0)], BLOB, "four fields"),
    ],
)
def test_bad_chunks(chunks, tree, cause):
    with pytest.raises(sy.ProtocolError, match=cause):
        read_after(chunks, tree)


def test_a_blob_that_cannot_fit_is_refused():
    with pytest.raises(sy.QuotaError):
        read_after([(0, 2**62, 0, b"ab")], BLOB)


def test_an_abandoned_blob_is_dropped():
    assert read_after([(0, 4, 0, b"ab"), (0, 2, 0, b"cd")], BLOB) == b"cd"
