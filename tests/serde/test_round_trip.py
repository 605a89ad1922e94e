"""Every registered type survives every codec, and follows the value rule."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import syftnode as sy
from syftnode.protocol import limits
from syftnode.protocol import messages as m
from syftnode.protocol.codes import Code
from syftnode.serde import deserialize, detail, registry, serialize, simplify
from syftnode.serde.codecs import find_codec
from tests.serde.samples import describe, through_chunks

CODECS = [form + method for form in ("msgpack", "json") for method in ("", "+lz4", "+zstd")]
PRIMITIVES = (type(None), bool, int, float, str, bytes)

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")


def test_every_registered_type_has_a_sample(table):
    subclasses = {kind for kind in registry.SIMPLIFIERS if issubclass(kind, sy.Plan | sy.TensorKind)}
    users = {kind for kind in subclasses if not kind.__module__.startswith("syftnode.") or kind.__subclasses__()}
    assert set(registry.SIMPLIFIERS) - users - set(map(type, table)) == set(), "add one to tests/serde/samples.py"


def test_every_code_can_be_read(table):
    assert set(registry.DETAILERS) == set(Code)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_round_trip(table, codec, streamed, monkeypatch):
    if streamed:
        monkeypatch.setattr(limits, "INLINE_BYTES", 0)
        monkeypatch.setattr(limits, "CHUNK_BYTES", 61)  # so that elements straddle chunks
    for sample in table:
        copy = (
            through_chunks(sample, find_codec(codec))[0] if streamed else deserialize(serialize(sample, codec), codec)
        )
        assert describe(copy) == describe(sample)


def is_tree(tree):
    return all(map(is_tree, tree)) if isinstance(tree, tuple | list) else type(tree) in PRIMITIVES


def test_the_value_rule(table):
    for sample in table:
        tree = simplify(sample)
        if type(sample) in PRIMITIVES and (type(sample) is not int or -(2**63) <= sample < 2**64):
            assert describe(tree) == describe(sample)
        else:
            code, fields = tree
            assert (type(code), type(fields), code) == (int, tuple, registry.SIMPLIFIERS[type(sample)][0])
            assert is_tree(fields)


def test_a_tuple_that_looks_simplified_is_still_a_tuple():
    assert simplify((1, (2, 3))) == (6, (1, (6, (2, 3))))
    assert detail(simplify(simplify([2, 3]))) == (1, (2, 3))


def test_a_revived_pointer_works():
    with sy.VirtualWorker(id="alice") as alice:
        pointer = torch.arange(3).send(alice)
        copy = deserialize(serialize(pointer))
        del pointer
        assert (copy + 1).get().tolist() == [1, 2, 3]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_dense_tensor_keeps_its_strides_and_owns_its_memory(streamed):
    tensor = torch.randn(50, 40, 60).permute(2, 0, 1)
    first, second = (
        through_chunks([tensor] * 2, find_codec("msgpack"))[0] if streamed else detail(simplify([tensor] * 2))
    )
    first.zero_().resize_(10**6)
    assert second.stride() == tensor.stride()
    assert torch.equal(second, tensor)


@pytest.mark.parametrize(
    "view",
    [
        lambda base: base[5],
        lambda base: base[:, 7],
        lambda base: base[3:900:2, 1:999:2].T,
        lambda base: base.diagonal(),
        lambda base: base[4, 4],
        lambda base: base[9:9],
        lambda base: base.numpy()[::2, ::2],
    ],
)
def test_only_a_views_own_bytes_are_sent(view):
    base = torch.full((1000, 1000), 0x5EC2E7, dtype=torch.int32)
    view(base)[...] = 1
    copy, frames = through_chunks(view(base), find_codec("msgpack"))
    assert (copy == 1).all()
    assert b"\xe7\xc2\x5e" not in b"".join(frames)
    assert view(base).nbytes < sum(map(len, frames)) < view(base).nbytes + 100


def test_no_frame_grows_with_the_data():
    value = [torch.arange(2**20), np.ones(2**19), bytes(2**21), *[torch.ones(2**15)] * 8]
    copy, frames = through_chunks(value, find_codec("msgpack"))
    assert max(map(len, frames)) < limits.CHUNK_BYTES + 100
    assert all(np.array_equal(*pair) for pair in zip(copy, value, strict=True))


@pytest.mark.filterwarnings("ignore:.*(quantize|nested)")
@pytest.mark.parametrize("codec", ["msgpack", "json"])
@pytest.mark.parametrize(
    "make",
    [
        object,
        lambda: print,
        lambda: torch.nn.Linear(1, 1),
        lambda: "\ud800",
        lambda: m.Ref("\ud800"),
        lambda: np.array([{}]),
        lambda: np.zeros(1, "i4,i4"),
        lambda: np.ma.array([1], mask=True),
        lambda: torch.ones(1).to_sparse(),
        lambda: torch.ones(1, device="meta"),
        lambda: torch.nested.nested_tensor([torch.ones(1)]),
        lambda: torch.quantize_per_tensor(torch.ones(1), 0.1, 0, torch.qint8),
    ],
)
def test_what_cannot_travel_is_refused(make, codec):
    with pytest.raises(sy.SerializationError):
        serialize([make()], codec)


@st.composite
def strided_tensors(draw):
    dtype = draw(st.sampled_from([np.bool_, np.uint8, np.int64, np.float16, np.float32, np.complex128]))
    tensor = torch.from_numpy(draw(arrays.arrays(dtype, arrays.array_shapes(min_dims=0, max_dims=4, min_side=0))))
    tensor = tensor[tuple(slice(draw(st.integers(0, 1)), None, draw(st.integers(1, 2))) for _ in tensor.shape)]
    return tensor.permute(draw(st.permutations(range(tensor.dim()))))


KEYS = st.none() | st.booleans() | st.integers() | st.text() | st.binary()
LEAVES = KEYS | st.floats() | st.complex_numbers() | st.slices(9) | strided_tensors()
NUMPY = arrays.arrays(
    arrays.scalar_dtypes().filter(lambda dtype: dtype.char not in "gG"), arrays.array_shapes(min_dims=0)
)
VALUES = st.recursive(
    LEAVES | NUMPY | st.frozensets(KEYS),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=12,
)


@given(VALUES | st.lists(strided_tensors(), min_size=4, max_size=4))
def test_any_value_survives(value):
    for codec in CODECS:
        assert describe(deserialize(serialize(value, codec), codec)) == describe(value)
