"""The rules that turn cells into data, targets and classes."""

import traceback
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from syftnode.datasets.readers import blocks, read_table
from syftnode.datasets.readers.cells import table_from_sheet
from syftnode.datasets.readers.kinds import kind_of
from syftnode.datasets.readers.sheet import Sheet
from syftnode.datasets.readers.survey import Survey
from syftnode.protocol.errors import DatasetError


@pytest.fixture
def read(tmp_path):
    def read(text, target=None):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "table.csv", target)

    return read


def test_text_columns_are_named_and_their_values_dropped(read):
    table = read("name,age,seen,notes,Na\nAda,54,2024-01-05,,140\nBo,61,01.02.2024,,138\n")
    assert table.data.tolist() == [[54, 140], [61, 138]]
    assert (table.targets, table.columns, table.classes) == (None, ("age", "Na"), ())
    assert table.left_out == ("name", "seen", "notes")
    assert "Ada" not in repr(table)


def test_the_odd_number_leaves_a_text_column_text(read):
    assert read("x,notes\n" + "1,well\n" * 20 + "1,42\n").left_out == ("notes",)


def test_sites_that_spell_labels_differently_agree(read):
    first = read("x,Final  Diagnosis \n1,Malignant\n2, benign\n3,MALIGNANT \n4,benign.\n", " final diagnosis")
    second = read("x,final diagnosis\n1,malignant\n2,Benign\n3,malignant\n4,Benign\n", "FINAL DIAGNOSIS")
    assert first.targets.tolist() == second.targets.tolist() == [1, 0, 1, 0]
    assert first.targets.dtype == np.int64
    assert (first.classes, second.classes) == (("benign", "Malignant"), ("Benign", "malignant"))


@pytest.mark.parametrize(
    ("cells", "dtype", "values", "classes"),
    [
        (("7", "-2"), np.int64, [7, -2], ()),
        (("7.0", "2e0"), np.int64, [7, 2], ()),
        (("9007199254740993", "1"), np.int64, [9007199254740993, 1], ()),
        (("TRUE", "false"), np.int64, [1, 0], ()),
        (("0.5", "2"), np.float32, [0.5, 2], ()),
        (("None", "mild"), np.int64, [1, 0], ("mild", "None")),
        ((">30", "<30"), np.int64, [1, 0], ("<30", ">30")),
        (("e\u0301", "\u00c9"), np.int64, [0, 0], ("\u00e9",)),
    ],
)
def test_targets(read, cells, dtype, values, classes):
    table = read("y,x\n{},1\n{},2\n".format(*cells), "y")
    assert (table.targets.dtype, table.targets.tolist(), table.classes) == (dtype, values, classes)
    assert table.columns == ("x",)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a,b\n1.125,2\n", [[1.125, 2]]),
        ("a;b\n1,125;0,5\n", [[1.125, 0.5]]),
        ("a\tb\n1.125\t0.5\n", [[1.125, 0.5]]),
        ("a;b\n0,125;1\n", [[0.125, 1]]),
        ("a;b\n1.125;1\n2.000,5;2\n", [[1125, 1], [2000.5, 2]]),
        ('a,b\n"1,125",1\n"2,000,000",2\n', [[1125, 1], [2_000_000, 2]]),
        ("a,b\n16777216,20000000\n", [[16777216, 20_000_000]]),
        ("a,b\n4.5e12,16777217.5\n", [[np.float32(4.5e12), 16777218]]),
        ("a\n1\n2\n3\n", [[1], [2], [3]]),
        ("hip,b\ntotal,1\npartial,2\ntotal,4\n", [[1], [2], [4]]),
    ],
)
def test_numbers(read, text, values):
    assert read(text).data.tolist() == values


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        *((cell, "missing") for cell in ["", " ", "NA", "n/a", "NaN", "?", "null", "-", ".", "#DIV/0!"]),
        *((cell, "not a number") for cell in ["secret", "7O.5", "1_000", "0x1F", "10²", "None"]),
        *((cell, "unit, a bracket or a sign") for cell in ["<0.01", "71 kg", "12%", "(45)", "$45"]),
        ("-Inf", "infinite"),
        ("TRUE", "truth values"),
        ("3.5e38", "too large for float32"),
        ("1e999", "too large for float32"),
        ("1e-60", "make it 0"),
        ("16777217", "round this whole number"),
        ("16777217.0", "round this whole number"),
        ("9007199254740993", "round this whole number"),
        ("9" * 30, "too long"),
        pytest.param("9" * 5000, "too long", id="5000 digits"),
    ],
)
def test_a_bad_cell_is_located_but_not_quoted(read, cell, cause):
    text = f"Title\n\nage,weight\n1,70\n2,{cell}\n3,80\n"
    with pytest.raises(DatasetError, match=f"row 5, column 'weight': .*{cause}") as caught:
        read(text)
    if len(cell) > 3:
        assert cell not in "".join(traceback.format_exception(caught.value, limit=0)).partition("table.csv")[2]


@pytest.mark.parametrize(
    ("text", "target", "cause"),
    [
        ("a;b\n1.234;5\n", None, "row 2, column 'a': .*decimal mark or a thousands separator"),
        ("a\tb\n1,234\t5\n", None, "decimal mark or a thousands separator"),
        ('a,b\n"1,234",5.5\n', None, "decimal mark or a thousands separator"),
        ("a;b\n1.234;5\n1,5;6\n", None, "decimal mark or a thousands separator"),
        ("a;b\n1.5;5\n1,5;6\n", None, "decimal point in row 2 and a decimal comma in row 3"),
        ("1,2\n3,4\n", None, "no header"),
        ("Ada,2\nBo,4\n", "y", "no header"),
        ("a,b\n1,5,2,5\n", None, "no header"),
        ("x\n1,5\n2,5\n", None, "no header"),
        ("1,2\na,b,c\n1,2,3\n4,5,6\n", None, "no header"),
        ("Age,age \n1,2\n", None, "columns 1 and 2 the same name"),
        ("a,,c\n1,2,3\n", None, "column 2 has a value in row 2 but no name"),
        (",b\n1.5,2\n", None, "column 1 has a value in row 2 but no name"),
        ("a,b\nkg,cm\n1,2\n", None, "row 2, column 'a': .*second header"),
        ("a,b,notes\n1,2,\n1,234,5,\n3,4,\n", None, "row 3 has 4 cells"),
        ("a,b\n1,2\n3\n5,6\n", None, "row 3, column 'b': .*missing"),
        ("a\n1\n\n2\n", None, "row 3 is blank"),
        ("id,b\nP1,2\nP2,3\nTotal,5\n", None, "row 4, the last, is labelled as a summary"),
        ("a,b\n" + "1,2.5\n" * 6 + "6,15\n", None, "row 8, the last, is the sum"),
        ("a,b\n1,2\n", "c", "no column is named 'c'.*'a', 'b'"),
        ("a,y\n1,x\n2,NA\n", "y", "row 3, column 'y': .*missing"),
        ("a,y\n1,1\n2,0\n3,o\n", "y", "row 4, column 'y': .*not a number"),
        ("a,y\nx,1\n", "y", "no column of numbers"),
        ("a,b\n1,12%\n2,13%\n", None, "row 2, column 'b': .*unit"),
    ],
)
def test_refusals(read, text, target, cause):
    with pytest.raises(DatasetError, match=cause):
        read(text, target)


def test_later_blocks_count(read, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 1)
    start = "a;y\n" + "1.125;b\n" * 200
    table = read(start + "2.000,5;a\n", "y")
    assert table.data[:, 0].tolist() == [1125] * 200 + [2000.5]
    assert table.targets.tolist() == [1] * 200 + [0]
    with pytest.raises(DatasetError, match="row 202, column 'a'"):
        read(start + "?;a\n")


def test_cells_are_not_all_held_at_once(read, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 1000)
    text = "a,b,c,d\n" + "1.25,22.5,333,4e1\n" * 15_000
    tracemalloc.start()
    try:
        table = read(text)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30 * table.data.size  # a string takes over 50 bytes


@settings(deadline=None)
@given(
    st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=4), st.sampled_from(".,")
)
def test_any_float32_survives(values, mark):
    rows = [["x"], *([f"{value:.8e}".replace(".", mark)] for value in values)]
    assert table_from_sheet(Sheet(lambda: enumerate(rows, 1), None), None).data[:, 0].tolist() == values


@settings(deadline=None, max_examples=500)
@given(st.text("0019.,-e '\0", max_size=9))
def test_a_survey_agrees_with_judging_each_cell(cell):
    survey = Survey("x")
    survey.add([1], [cell])
    assert survey.counts == {kind_of(cell): 1}
