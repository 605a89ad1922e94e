import datetime
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from syftnode.datasets.readers import limits
from syftnode.datasets.readers.workbook import sheet_rows
from syftnode.protocol.errors import DatasetError, LimitError

TABLE = [["a", "b"], [1, 2], [3, 5]]
ROWS = [(1, ["a", "b"]), (2, ["1", "2"]), (3, ["3", "5"])]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.xlsx"


def write(path, *sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"Page {number}") if number else book.active
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def read(path, sheet=None):
    return list(sheet_rows(path, sheet))


def edit_sheet(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["xl/worksheets/sheet1.xml"], edits = re.subn(pattern, replacement, members["xl/worksheets/sheet1.xml"])
    assert edits
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_values_and_gaps_agree_with_pandas(path):
    values = np.random.default_rng(0).normal(size=(50, 4)) * [1, 1e-9, 1e9, 1e30]
    values[::7, 1] = np.nan
    pd.DataFrame(values, columns=list("abcd")).to_excel(path, index=False)
    numbers = [[float(cell or "nan") for cell in cells] for _, cells in read(path)[1:]]
    np.testing.assert_array_equal(numbers, pd.read_excel(path, engine="openpyxl").to_numpy(float))


@pytest.mark.parametrize("epoch", [datetime.datetime(1899, 12, 30), datetime.datetime(1904, 1, 1)])
def test_cells_of_each_type(path, epoch):
    cells = {
        "1.2340": 1.234,
        "54": 54.0,
        "007": "007",
        "TRUE": True,
        "2024-01-05": datetime.date(2024, 1, 5),
        "2024-01-05T03:04:05": datetime.datetime(2024, 1, 5, 3, 4, 5),
        "03:04:00": datetime.time(3, 4),
        "#N/A": "#DIV/0!",
    }
    book = write(path, [["a"], list(cells.values())])
    book.epoch = epoch
    book.save(path)
    assert read(path)[1] == (2, list(cells))


def test_a_workbook_as_people_lay_it_out(path):
    rows = [[], [None, "Visits"], [None, "share", "age"], [None, 0.125, 54], [], [None, 0.5, 61]]
    book = write(path, [["Read me"], ["first"]], rows, [["old"], [1]], [])
    book["Page 1"]["B4"].number_format = "0%"
    book["Page 1"]["XFD1048576"].number_format = "0.00"
    book.save(path)
    with pytest.raises(DatasetError, match=r"several sheets hold a table \('Page 1', 'Page 2'\).*--sheet"):
        read(path)
    book["Page 2"].sheet_state = "hidden"
    book.save(path)
    expected = [(2, ["", "Visits"]), (3, ["", "share", "age"]), (4, ["", "0.1250", "54"]), (6, ["", "0.5", "61"])]
    assert read(path) == expected
    assert read(path, " page  2") == [(1, ["old"]), (2, ["1"])]
    with pytest.raises(DatasetError, match="one of these: 'Sheet', 'Page 1', 'Page 2', 'Page 3'"):
        read(path, "Page 9")
    with pytest.raises(DatasetError, match="'Page 3' is empty"):
        read(path, "Page 3")


def test_a_lone_table_of_text(path):
    write(path, [["A title"]], [["sex"], ["F"], [" "], ["#N/A"]])
    assert read(path) == [(1, ["sex"]), (2, ["F"]), (4, ["#N/A"])]
    write(path, [])
    with pytest.raises(DatasetError, match="no visible sheet"):
        read(path)


@pytest.mark.parametrize("size", [b"A1:A2", b"A1:XFD1048576"])
def test_a_misstated_size_makes_no_difference(path, size):
    write(path, TABLE)
    edit_sheet(path, b"A1:B3", size)
    assert read(path) == ROWS


@pytest.mark.parametrize(("cell", "cause"), [(b"XFD1048576", "far from the table"), (b"B9000000000000", "damaged|far")])
def test_a_far_cell_is_refused(path, cell, cause):
    write(path, TABLE)
    edit_sheet(path, b'r="B3"', b'r="%s"' % cell)
    with pytest.raises(DatasetError, match=cause):
        read(path)


def test_a_formula_counts_by_its_saved_result(path):
    write(path, [["a", "b"], [3, "=A2*2"]])
    assert read(path)[1] == (2, ["3"])
    edit_sheet(path, rb"<v ?/>|<v></v>", b"<v>6</v>")
    assert read(path)[1] == (2, ["3", "6"])


def test_a_damaged_file_is_refused(path):
    write(path, TABLE)
    edit_sheet(path, b"<v>5</v>", b"<v>5</v>")  # It is now stored without compression.
    whole = path.read_bytes()
    for damaged in (b"", b"a,b\n1,2\n", whole[:-3], whole[: len(whole) // 2], whole.replace(b"<v>5", b"<v>6")):
        path.write_bytes(damaged)
        with pytest.raises(DatasetError, match="damaged"):
            read(path)
    write(path, TABLE)
    whole = path.read_bytes()
    for at in range(0, len(whole), 23):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            rows = read(path)
        except (DatasetError, LimitError):
            continue
        assert rows == ROWS


def test_the_limit_applies_to_the_unpacked_size(path, monkeypatch):
    write(path, [[1, 2]] * 1000)
    monkeypatch.setattr(limits, "MAX_WHOLE_BYTES", 2 * path.stat().st_size)
    with pytest.raises(LimitError, match="unpack to"):
        read(path)
