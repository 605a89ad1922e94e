import traceback

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from syftnode.datasets.inference.cells import Distinct, kinds_of, trimmed
from syftnode.datasets.inference.numbers import plain_numbers, spelled_numbers
from syftnode.protocol.errors import DatasetError
from tests.datasets.tables import cells, data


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
        ("a,b\n-Inf,1\n2,2\n", [[-np.inf, 1], [2, 2]]),
        ("a;b\n" + "1.125;1\n" * 200 + "2.000,5;1\n", [[1125, 1]] * 200 + [[2000.5, 1]]),
    ],
)
def test_numbers(read, text, values):
    assert data(read(text)) == values


def test_a_column_keeps_all_of_float64(column):
    table = column(["0.1", "16777217", "5", "1.0000000000000002"])
    assert cells(table, "x") == [0.1, 16777217, 5, 1.0000000000000002]
    assert table.data.whole()[:, 0].tolist() == np.float32([0.1, 16777216, 5, 1]).tolist()


@pytest.mark.parametrize("gap", ["", " ", "NA", "n/a", "NaN", "?", "null", "-", ".", "#DIV/0!", "\\N", "\u2013"])
@pytest.mark.parametrize("place", [0, 150])
def test_gaps(column, gap, place):
    values = [70.5] * 200
    table = column([*values[:place], gap, *values[place:]])
    assert (cells(table, "x"), table.columns["x"].missing) == ([*values[:place], None, *values[place:]], 1)
    assert np.isnan(data(table)[place][0])


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        *((cell, "not a number") for cell in ["secret", "7O.5", "1_000", "0x1F", "10²", "None", "nan(1)x"]),
        *((cell, "unit, a bracket or a sign") for cell in ["<0.01", "71 kg", "71kg", "12%", "(45)", "$45", "> 9 mg"]),
        ("TRUE", "truth values"),
        ("3.5e38", "too large for float32"),
        ("1e-60", "make it 0"),
        ("9007199254740993", "too long"),
        ("9" * 30, "too long"),
        pytest.param("9" * 5000, "too long", id="5000 digits"),
    ],
)
def test_a_bad_cell_is_located_but_not_quoted(read, cell, cause):
    text = f"Title\n\nage,weight\n1,70\n2,{cell}\n3,80\n"
    with pytest.raises(DatasetError, match=f"row 5, column 'weight': .*{cause}.* --") as caught:
        read(text)
    assert cell not in "".join(traceback.format_exception(caught.value, limit=0)).partition("table.csv")[2] or (
        cell == "TRUE"
    )
    assert list(read(text, drop="weight").columns) == ["age"]


@pytest.mark.parametrize(
    ("given", "flags", "values"),
    [
        (["<0.01", "0.5"], {"replace": "<0.01=0.005"}, [0.005, 0.5]),
        (["<=5", "6"], {"missing": "<=5"}, [None, 6]),
        (["<0.01", "0.5"], {"category": "x"}, ["<0.01", "0.5"]),
        (["70 kg", "71.5KG", "72"], {"unit": "x=kg"}, [70, 71.5, 72]),
        (["$1.50", "$ 2"], {"unit": "x=$"}, [1.5, 2]),
        (["999.0", "999", "9990"], {"missing": "999"}, [None, None, 9990]),
        (["0", "1"], {"missing": "other=0"}, [0, 1]),
        (["1,234", "12"], {"decimal": "."}, [1234, 12]),
        (["1e-60", "1"], {"number": "x"}, [1e-60, 1]),
    ],
)
def test_the_ways_out(column, given, flags, values):
    assert cells(column(given, **flags), "x") == values


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a;b\n1.234;5\n", "row 2, column 'a': .*decimal mark or a thousands separator.*--decimal"),
        ("a\tb\n1,234\t5\n", "decimal mark or a thousands separator"),
        ('a,b\n"1,234",5.5\n', "decimal mark or a thousands separator"),
        ("a;b\n1.234;5\n1,5;6\n", "decimal mark or a thousands separator"),
        ("a;b\n1.234;0,5\n", "decimal mark or a thousands separator"),
        ("a;b\n1.5;5\n1,5;6\n", "row 3, column 'a': the number has a decimal comma"),
        ("a,b\n1,12%\n2,13%\n", "row 2 .*column 'b': .*unit"),
        ("a,visit\n1,45525\n2,45493\n", "column 'visit': .*spreadsheet's dates.*--date COLUMN=excel"),
    ],
)
def test_what_could_mean_two_things_is_refused(read, text, cause):
    with pytest.raises(DatasetError, match=cause):
        read(text)


def test_a_few_bands_are_levels(column):
    assert column(["10 mg", "20 mg", "<5 mg"] * 3).columns["x"].levels == ("10 mg", "20 mg", "<5 mg")


def both_ways(texts):
    raw = pa.chunked_array([texts])
    distinct = Distinct(trimmed(raw))
    return plain_numbers("x", raw, texts, None), spelled_numbers("x", distinct, kinds_of(distinct.cells), None)


@settings(deadline=None, derandomize=True)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=4), st.sampled_from(".,"))
def test_any_float64_survives(values, mark):
    for found in both_ways([f"{value:.17e}".replace(".", mark) for value in values]):
        assert found.values.tolist() == values


@settings(deadline=None, max_examples=400, derandomize=True)
@given(st.lists(st.from_regex(r"-?[019]{1,4}([.,][019]{0,4})?(e1)?", fullmatch=True), min_size=1, max_size=3))
def test_the_quick_way_agrees_with_judging_each_cell(texts):
    quick, judged = both_ways(texts)
    if quick and not judged.problems:
        assert (quick.values.tolist(), bool(quick.unclear)) == (judged.values.tolist(), bool(judged.unclear))
    elif quick:
        assert any(text.rstrip("e1").endswith(",") or ",e" in text for text in texts)  # "1," is a number only to Arrow.
