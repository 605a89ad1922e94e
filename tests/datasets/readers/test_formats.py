"""What holds for every format of cells, and what is particular to Parquet, xlsx and safetensors."""

import csv
import datetime
import decimal
import subprocess
import sys
import traceback
from importlib.resources import files

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

from syftnode.datasets.readers import limits
from syftnode.protocol.errors import DatasetError, LimitError
from tests.datasets.tables import cells, data, read, targets, withheld


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"Page {number}") if number else book.active
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def write(path, header, *rows):
    if path.suffix == ".xlsx":
        workbook(path, [header, *rows])
    elif path.suffix == ".parquet":
        pq.write_table(pa.table(list(map(list, zip(*rows, strict=True))), names=header), path, write_page_checksum=True)
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
    return path


@pytest.fixture(params=["csv", "xlsx", "parquet"])
def path(request, tmp_path):
    return tmp_path / f"table.{request.param}"


def test_the_demo_table_is_the_same_in_every_format(path):
    sample = files("syftnode.samples") / "breast_cancer.csv"
    header, *rows = csv.reader(sample.read_text().splitlines())
    table = read(write(path, header, *([*map(float, row[:-1]), row[-1]] for row in rows)), "diagnosis")
    assert np.array_equal(data(table), np.array([row[:-1] for row in rows], np.float64).astype(np.float32))
    assert cells(table, "mean radius") == [float(row[0]) for row in rows]
    assert [table.classes[index] for index in targets(table)] == [row[-1] for row in rows]
    assert table.data_columns == tuple(header[:-1])


def test_columns_of_each_kind(path):
    day = datetime.date(2024, 1, 5)
    write(
        path,
        ["name", " Dose ", "smokes", "seen", "typed", "OUTCOME"],
        ["Ada", 1.234, True, day, "7", "Well"],
        ["Bo", None, False, None, "#N/A", "ill "],
        ["Cy", 9.001, None, day, "9", "well"],
    )
    table = read(path, "outcome")
    assert {name: cells(table, name) for name in table.kept} == {
        "Dose": [1.234, None, 9.001],
        "smokes": [1, 0, None],
        "seen": ["2024-01-05", None, "2024-01-05"],
        "typed": [7, None, 9],
        "OUTCOME": ["Well", "ill", "Well"],
    }
    assert (table.data_columns, withheld(table)) == (("Dose", "smokes", "typed"), ["name"])
    assert (targets(table), table.classes) == ([1, 0, 1], ("ill", "Well"))


def test_flags_act_alike(path):
    write(path, ["who", "grade", "chol", "day"], [7, 1, 999, 20240105], [7, 2.0, 180.5, 20240106], [8, None, 0, None])
    table = read(path, id="who", category="grade", missing=("999", "chol=0"), date="day")
    assert (cells(table, "grade"), cells(table, "chol")) == (["1", "2", None], [None, 180.5, None])
    assert (table.people.of_rows.tolist(), cells(table, "day")) == ([0, 0, 1], ["2024-01-05", "2024-01-06", None])


@pytest.mark.parametrize(
    ("values", "cause"), [(["1", "SECRET"], "the value is not a number"), ([1.5, 1e300], "the value is too large")]
)
def test_faults_are_placed_and_never_quoted(path, values, cause):
    write(path, ["a", "b"], *([3, value] for value in values))
    with pytest.raises(
        DatasetError, match=f"row {2 if path.suffix == '.parquet' else 3}, column 'b': {cause}"
    ) as error:
        read(path)
    assert "SECRET" not in "".join(traceback.format_exception(error.value, limit=0))


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "safetensors"])
def test_a_damaged_file_is_refused(tmp_path, suffix):
    path = tmp_path / f"table.{suffix}"
    if suffix == "safetensors":
        save_file({"data": torch.ones(2, 2)}, path)
    else:
        write(path, ["a", "b"], [1, 2], [3, 5])
    whole = path.read_bytes()
    for damaged in (b"", b"a,b\n1,2\n", whole[:-3], whole[: len(whole) // 2]):
        path.write_bytes(damaged)
        with pytest.raises(DatasetError, match="damaged"):
            read(path)
    for at in range(0, len(whole), len(whole) // 100 + 1):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            values = data(read(path))
        except (DatasetError, LimitError):
            continue
        assert suffix == "safetensors" or values == [[1, 2], [3, 5]]  # safetensors has no checksum


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_the_limit_applies_to_the_unpacked_size(tmp_path, monkeypatch, suffix):
    path = write(tmp_path / f"table.{suffix}", ["a", "b"], *[[1, 2]] * 3000)
    monkeypatch.setattr(limits, "MAX_WHOLE_BYTES" if suffix == "xlsx" else "MAX_BYTES", 20_000)
    with pytest.raises(LimitError, match="unpack to"):
        read(path)


def test_parquet_types(tmp_path):
    floats = np.float32([7.038531e-26, 1 / 3])
    columns = {
        "0": floats,
        "money": [decimal.Decimal("1.250"), decimal.Decimal("-2.500")],
        "half": np.float16([0.5, 0.25]),
        "comma": ["1,5", "2,5"],
        "list": [[1], [2]],
        "blob": [b"\xff", b"1"],
        "stay": [datetime.timedelta(1)] * 2,
        "when": [datetime.datetime(2024, 1, 5, tzinfo=datetime.UTC)] * 2,
        "nothing": [None, None],
        "label": pa.array(["b", "a"]).dictionary_encode(),
        "__index_level_0__": [10, 20],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=1)
    table = read(tmp_path / "a.parquet", "label")
    assert table.data.whole().T.tolist() == [floats.tolist(), [1.25, -2.5], [0.5, 0.25], [1.5, 2.5]]
    assert (targets(table), list(table.left_out)) == ([1, 0], ["list", "blob", "stay"])
    assert (cells(table, "when"), cells(table, "nothing")) == (["2024-01-05"] * 2, [None] * 2)
    with pytest.raises(DatasetError, match="column 'list'"):
        read(tmp_path / "a.parquet", "list")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (pa.table({"a": np.uint64([1, 2**63])}), "row 2, column 'a': the whole number is too long"),
        (pa.table({"a": [1] * 6 + [6], "b": [2] * 6 + [12]}), "row 7, the last, is the sum"),
        (pa.table([[1], [2]], names=["a", "A"]), "the schema gives columns 1 and 2 the same name"),
        (pa.table({"a": pa.array([], pa.int8())}), "empty"),
    ],
)
def test_parquet_refusals(tmp_path, table, cause):
    pq.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(DatasetError, match=cause):
        read(tmp_path / "a.parquet")


def test_a_workbook_as_people_lay_it_out(tmp_path):
    path = tmp_path / "a.xlsx"
    rows = [
        ["Visits"],
        [],
        [None, "share", "age", "notes"],
        [None, 0.125, 54],
        [],
        [None, 0.5, 61],
        [],
        ["Source: ward 3"],
    ]
    book = workbook(path, [["Read me first"]], rows, [["old", "x"], [1, 2]])
    book["Page 1"]["B4"].number_format = "0%"
    book.save(path)
    with pytest.raises(DatasetError, match=r"'Page 1', 'Page 2'.*--sheet"):
        read(path)
    table = read(path, sheet="page 1")
    assert (table.data_columns, data(table)) == (("share", "age"), [[0.125, 54], [0.5, 61]])


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float16, torch.float64, torch.complex64])
def test_safetensors_keep_their_values_and_types(tmp_path, dtype):
    values = torch.arange(24).reshape(2, 3, 4).to(dtype)
    save_file(
        {"data": values, "targets": torch.tensor([4, 5]), "spare": values.real.bfloat16()}, tmp_path / "a.safetensors"
    )
    table = read(tmp_path / "a.safetensors")
    torch.testing.assert_close(torch.from_numpy(table.data.whole()), values, rtol=0, atol=0)
    assert (targets(table), list(table.left_out)) == ([4, 5], ["spare"])


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"data": torch.ones(1).bfloat16()}, r"BF16.*\.float\(\)"),
        ({"data": torch.ones(())}, "single value"),
        ({"data": torch.ones(2, 0)}, "empty"),
        ({"data": torch.ones(2), "targets": torch.ones(1)}, "2 rows but 'targets' has 1"),
    ],
)
def test_safetensors_refusals(tmp_path, tensors, cause):
    save_file(tensors, tmp_path / "a.safetensors")
    with pytest.raises(DatasetError, match=cause):
        read(tmp_path / "a.safetensors")


PEAK = """
import re, sys
from syftnode.datasets.reading import read_dataset
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
size = sum(block.nbytes for block in read_dataset(sys.argv[1]).data.blocks())
print((peak() - before) / size)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_arrays_are_never_in_memory_whole(tmp_path, suffix):
    path, ones = tmp_path / f"a.{suffix}", torch.ones(2**15, 2**10)
    np.savez(path, data=ones) if suffix == "npz" else save_file({"data": ones}, path)
    copies = subprocess.run([sys.executable, "-c", PEAK, path], capture_output=True, check=True, timeout=60).stdout
    path.unlink()
    assert float(copies) < 0.5
