import contextlib
import pickle
import struct

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import syftnode as sy
from syftnode.compat.codec import payloads
from tests.compat.client import loaded, saved

BASE = torch.arange(24.0).view(4, 6)
VIEWS = [BASE, BASE.t(), BASE[2], BASE[1:3, ::2], BASE[0].expand(3, 6), BASE[0, 0], BASE[:0], torch.ones((1,) * 5)]
VALID = saved(BASE[1:3])
LAYOUT = b"QK\x06K\x02K\x06\x86q\x06K\x06K\x01\x86"  # offset 6, sizes (2, 6), strides (6, 1)


@pytest.mark.parametrize("dtype", payloads.KINDS.values())
def test_torchs_own_saver_and_loader_agree_with_it(dtype):
    for view in VIEWS:
        tensor = BASE.to(dtype).as_strided(view.shape, view.stride(), view.storage_offset())
        for copy in (
            payloads.read(saved(tensor)),
            loaded(payloads.write(tensor)),
            payloads.read(payloads.write(tensor)),
        ):
            torch.testing.assert_close(copy, tensor, rtol=0, atol=0)


def test_requires_grad_travels_both_ways():
    assert payloads.read(saved(torch.ones(2, requires_grad=True))).requires_grad
    assert loaded(payloads.write(torch.ones(2, requires_grad=True) * 2)).requires_grad


def test_a_view_leaves_without_the_rest_of_its_storage():
    assert loaded(payloads.write(BASE[:, 1])).untyped_storage().nbytes() == 16
    assert payloads.read(saved(BASE[1])).untyped_storage().nbytes() == 24


def test_an_expanded_tensor_costs_only_its_storage():
    tensor = payloads.read(saved(torch.ones(1).expand(2**40)))
    assert (tensor.numel(), tensor.untyped_storage().nbytes()) == (2**40, 4)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (LAYOUT, LAYOUT.replace(b"QK\x06", b"QK\x0d"), "outside its storage"),
        (LAYOUT, LAYOUT.replace(b"K\x02", b"K\x04"), "outside its storage"),
        (LAYOUT, LAYOUT.replace(b"K\x01\x86", b"K\x09\x86"), "outside its storage"),
        (LAYOUT, LAYOUT.replace(b"K\x01\x86", b"J\xff\xff\xff\xff\x86"), "out of range"),
        (LAYOUT, LAYOUT.replace(b"K\x06K\x01\x86", b"K\x06\x85"), "do not fit its strides"),
        (LAYOUT, b"QK\x00(" + b"K\x01" * 65 + b"t)", "too many dimensions"),
        (struct.pack("<q", 24), struct.pack("<q", 25), "disagrees with itself"),
        (b"FloatStorage", b"DoubleStorage", "more or less data"),
        (b"FloatStorage", b"QInt32Storage", "unknown kind of storage"),
        (b"_rebuild_tensor_v2", b"_rebuild_qtensor", "not what torch writes"),
        (b"OrderedDict", b"Counter", "not what torch writes"),
    ],
)
def test_sizes_strides_and_globals_are_checked(old, new, words):
    assert VALID.count(old) == 1
    with pytest.raises(sy.ProtocolError, match=words):
        payloads.read(VALID.replace(old, new))


def test_values_that_torch_could_not_hold_are_refused():
    with pytest.raises(sy.ProtocolError, match="neither 0 nor 1"):
        payloads.read(saved(torch.tensor([True]))[:-1] + b"\x02")
    with pytest.raises(sy.ProtocolError, match="gradient of integers"):
        payloads.read(saved(torch.ones(2, requires_grad=True)).replace(b"FloatStorage", b"IntStorage"))
    with pytest.raises(sy.SerializationError, match="complex64"):
        payloads.write(torch.ones(1, dtype=torch.complex64))


def test_a_pickle_is_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for payload in (pickle.dumps(Touch(), 2), saved(Touch())):
        with pytest.raises(sy.ProtocolError):
            payloads.read(payload)
    assert not (tmp_path / "ran").exists()


def test_every_truncation_is_refused():
    for end in range(len(VALID)):
        with pytest.raises(sy.ProtocolError):
            payloads.read(VALID[:end])


@given(st.integers(0, len(VALID) - 1), st.binary(max_size=3), st.integers(0, 3))
def test_a_damaged_payload_is_refused_or_stays_within_its_data(at, new, removed):
    with contextlib.suppress(sy.SyftError):
        assert payloads.read(VALID[:at] + new + VALID[at + removed :]).untyped_storage().nbytes() <= BASE.nbytes
