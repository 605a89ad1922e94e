"""What holds for every format of cells, and what is particular to Parquet, xlsx and safetensors."""

import csv
import datetime
import decimal
import re
import subprocess
import sys
import traceback
import zipfile
from importlib.resources import files

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

from syftnode.datasets.readers import limits, read_table
from syftnode.protocol.errors import DatasetError, LimitError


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
    table = read_table(write(path, header, *([*map(float, row[:-1]), row[-1]] for row in rows)), "diagnosis")
    assert np.array_equal(table.data, np.array([row[:-1] for row in rows], np.float64).astype(np.float32))
    assert [table.classes[index] for index in table.targets] == [row[-1] for row in rows]
    assert table.columns == tuple(header[:-1])


def test_columns_of_each_kind(path):
    day = datetime.date(2024, 1, 5)
    write(
        path,
        ["name", " Dose ", "smokes", "seen", "typed", "OUTCOME"],
        ["Ada", 1.234, True, day, "7", "Well"],
        ["Bo", -5.678, False, day, "8", "ill "],
        ["Cy", 9.001, True, day, "9", "well"],
    )
    table = read_table(path, "outcome")
    assert np.array_equal(table.data, np.float32([[1.234, 1, 7], [-5.678, 0, 8], [9.001, 1, 9]]))
    assert (table.columns, table.left_out) == (("Dose", "smokes", "typed"), ("name", "seen"))
    assert (table.targets.tolist(), table.classes) == ([1, 0, 1], ("ill", "Well"))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([1.5, None], "the value is missing"),
        (["1", "#N/A"], "the value is missing"),
        (["1", "SECRET"], "the value is not a number"),
        ([1, 2**24 + 1], "float32 would round"),
        ([1.5, 1e300], "the value is too large"),
    ],
)
def test_faults_are_placed_and_never_quoted(path, values, cause):
    write(path, ["a", "b"], *([3, value] for value in values))
    with pytest.raises(
        DatasetError, match=f"row {2 if path.suffix == '.parquet' else 3}, column 'b': {cause}"
    ) as error:
        read_table(path)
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
            read_table(path)
    for at in range(0, len(whole), len(whole) // 100 + 1):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            table = read_table(path)
        except (DatasetError, LimitError):
            continue
        assert suffix == "safetensors" or table.data.tolist() == [[1, 2], [3, 5]]  # safetensors has no checksum


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_the_limit_applies_to_the_unpacked_size(tmp_path, monkeypatch, suffix):
    path = write(tmp_path / f"table.{suffix}", ["a", "b"], *[[1, 2]] * 3000)
    monkeypatch.setattr(limits, "MAX_BYTES", 20_000)
    with pytest.raises(LimitError, match="unpack to"):
        read_table(path)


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
    table = read_table(tmp_path / "a.parquet", "label")
    assert table.data.T.tolist() == [floats.tolist(), [1.25, -2.5], [0.5, 0.25], [1.5, 2.5]]
    assert (table.targets.tolist(), table.left_out) == ([1, 0], ("list", "blob", "stay", "when", "nothing"))
    with pytest.raises(DatasetError, match="column 'list'"):
        read_table(tmp_path / "a.parquet", "list")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (pa.table({"a": [1.0, None], "b": [1.0, None]}), "row 2, column 'a': the value is missing"),
        (pa.table({"a": [1.0, float("nan")]}), "row 2, column 'a': the value is missing"),
        (pa.table({"a": [1] * 40_000 + [None]}), "row 40001, column 'a': the value is missing"),
        (pa.table({"a": np.float16([1, np.inf])}), "row 2, column 'a': the value is infinite"),
        (pa.table({"a": [1.0, 2.0**24 + 1]}), "row 2, column 'a': float32 would round"),
        (pa.table({"a": np.uint64([1, 2**63])}), "row 2, column 'a': the whole number is too long"),
        (pa.table({"a": [1, 2], "b": ["x", "Total"]}), "row 2, the last, is labelled as a summary"),
        (pa.table([[1], [2]], names=["a", "A"]), "the schema gives columns 1 and 2 the same name"),
        (pa.table({"a": pa.array([], pa.int8())}), "empty"),
    ],
)
def test_parquet_refusals(tmp_path, table, cause):
    pq.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(DatasetError, match=cause):
        read_table(tmp_path / "a.parquet")


def test_parquet_without_its_extra(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", ["a"], [1])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(DatasetError, match=r"\[parquet\] extra"):
        read_table(path)


def test_a_workbook_as_people_lay_it_out(tmp_path):
    path = tmp_path / "a.xlsx"
    rows = [["Visits"], [], [None, "share", "age"], [None, 0.125, 54], [], [None, 0.5, 61]]
    book = workbook(path, [["Read me first"]], rows, [["old"], [1]])
    book["Page 1"]["B4"].number_format = "0%"
    book["Page 1"]["H9"].number_format = "0.00"
    book.save(path)
    with pytest.raises(DatasetError, match=r"several sheets hold numbers \('Page 1', 'Page 2'\)"):
        read_table(path)
    book["Page 2"].sheet_state = "hidden"
    book.save(path)
    table = read_table(path)
    assert (table.columns, table.data.tolist()) == (("share", "age"), [[0.125, 54], [0.5, 61]])


def edit_sheet(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["xl/worksheets/sheet1.xml"], edits = re.subn(pattern, replacement, members["xl/worksheets/sheet1.xml"])
    assert edits == 1
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_a_workbook_that_understates_its_size_is_read_whole(tmp_path):
    path = write(tmp_path / "a.xlsx", ["a", "b"], [1, 2], [3, 5])
    edit_sheet(path, b'ref="A1:B3"', b'ref="A1:A2"')
    assert read_table(path).data.tolist() == [[1, 2], [3, 5]]


def test_a_row_past_the_end_of_a_sheet_is_refused(tmp_path):
    path = write(tmp_path / "a.xlsx", ["a"], [1])
    edit_sheet(path, b'<row r="2"', b'<row r="9000000000000"')
    with pytest.raises(DatasetError, match="damaged"):
        read_table(path)


def test_a_formula_counts_by_its_saved_result(tmp_path):
    path = write(tmp_path / "a.xlsx", ["a", "b"], [1, 2], [3, "=A3*2"])
    with pytest.raises(DatasetError, match="row 3, column 'b': the value is missing"):
        read_table(path)
    edit_sheet(path, rb"<v ?/>|<v></v>", b"<v>6</v>")
    assert read_table(path).data.tolist() == [[1, 2], [3, 6]]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float16, torch.float64, torch.complex64])
def test_safetensors_keep_their_values_and_types(tmp_path, dtype):
    data = torch.arange(24).reshape(2, 3, 4).to(dtype)
    save_file(
        {"data": data, "targets": torch.tensor([4, 5]), "spare": data.real.bfloat16()}, tmp_path / "a.safetensors"
    )
    table = read_table(tmp_path / "a.safetensors")
    torch.testing.assert_close(torch.from_numpy(table.data), data, rtol=0, atol=0)
    assert (table.targets.tolist(), table.left_out) == ([4, 5], ("spare",))


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"x": torch.ones(1)}, "no array named 'data'; save it with safetensors"),
        ({"data": torch.ones(1).bfloat16()}, r"BF16.*\.float\(\)"),
        ({"data": torch.ones(())}, "single value"),
        ({"data": torch.ones(2, 0)}, "empty"),
        ({"data": torch.ones(2), "targets": torch.ones(1)}, "2 rows but 'targets' has 1"),
    ],
)
def test_safetensors_refusals(tmp_path, tensors, cause):
    save_file(tensors, tmp_path / "a.safetensors")
    with pytest.raises(DatasetError, match=cause):
        read_table(tmp_path / "a.safetensors")


PEAK = """
import re, sys
from syftnode.datasets.readers import read_table
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
size = read_table(sys.argv[1]).data.nbytes
print((peak() - before) / size)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_arrays_are_in_memory_once(tmp_path, suffix):
    path, data = tmp_path / f"a.{suffix}", torch.ones(2**14, 2**10)
    np.savez(path, data=data) if suffix == "npz" else save_file({"data": data}, path)
    copies = subprocess.run([sys.executable, "-c", PEAK, path], capture_output=True, check=True, timeout=60).stdout
    path.unlink()
    assert float(copies) < 1.25
