import io
import zipfile

import numpy as np
import pytest

from syftnode.datasets.readers import limits, read_table
from syftnode.protocol.errors import DatasetError, LimitError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "arrays.npz"


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "i8", "f2", ">f8", "c8"])
def test_arrays_keep_their_values_and_types(path, dtype):
    data = np.asfortranarray(np.arange(24).reshape(2, 3, 4).astype(dtype))
    np.savez_compressed(path, data=data, targets=data[:, 0])
    table = read_table(path, "ignored")
    for read, saved in [(table.data, data), (table.targets, data[:, 0])]:
        assert read.tolist() == saved.tolist()
        assert read.dtype == np.dtype(dtype).newbyteorder("=")
        assert read.flags.c_contiguous
        assert read.flags.writeable
    assert table.columns == table.classes == table.left_out == ()


def test_spare_arrays_are_named_and_not_loaded(path):
    np.savez(path, data=[1.0], labels=np.array([{}]))
    table = read_table(path)
    assert (table.targets, table.left_out) == (None, ("labels",))


@pytest.mark.parametrize("dtype", ["U", "S"])
def test_text_targets_become_classes(path, dtype):
    np.savez(path, data=[1, 2, 3], targets=np.array(["dog", "cat", "Dog "], dtype))
    table = read_table(path)
    assert (table.targets.tolist(), table.targets.dtype, table.classes) == ([1, 0, 1], np.int64, ("cat", "dog"))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": [1]}, "no array named 'data'"),
        ({"data": np.array([{}])}, "pickled"),
        ({"data": ["a"]}, "no tensor has"),
        ({"data": 1}, "single value"),
        ({"data": np.zeros((3, 0))}, "empty"),
        ({"data": [1, 2], "targets": [1]}, "2 rows but 'targets' has 1"),
        ({"data": [1, 2], "targets": ["a", "nan"]}, r"targets\[1\]: the label is missing"),
        ({"data": [1], "targets": [b"\xff"]}, "not UTF-8"),
    ],
)
def test_refusals(path, arrays, cause):
    np.savez(path, **arrays)
    with pytest.raises(DatasetError, match=cause):
        read_table(path)


def test_damage_is_refused_or_harmless(path):
    np.savez_compressed(path, data=np.arange(4))
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            table = read_table(path)
        except (DatasetError, LimitError):
            continue
        assert table.data.tolist() == [0, 1, 2, 3]


def test_a_header_cannot_claim_more_than_the_archive_holds(path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.npy", header.getvalue())
    with pytest.raises(DatasetError, match="does not match its shape"):
        read_table(path)


def test_the_limit_applies_to_the_unpacked_size(path, monkeypatch):
    np.savez_compressed(path, data=np.zeros(100_000))
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    with pytest.raises(LimitError, match="unpack to 800,128 bytes"):
        read_table(path)
