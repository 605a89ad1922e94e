"""Categories, targets and headers."""

import numpy as np
import pytest

from syftnode.protocol.errors import DatasetError
from tests.datasets.tables import cells, data, targets, withheld


def test_an_export_with_no_flags(read):
    table = read("id,age,arm,visit,notes,Na\n40012000,57,treated,2024-03-14,,140\n40012001,,control,2024-04-02,,138\n")
    assert [column.type for column in table.columns.values()] == [
        "id",
        "number",
        "category",
        "date",
        "number",
        "number",
    ]
    assert (cells(table, "age"), cells(table, "arm"), withheld(table)) == ([57, None], ["treated", "control"], ["id"])
    assert (table.targets, table.data_columns, table.classes) == (None, ("age", "Na"), ())
    assert "40012000" not in repr(table)


def test_sites_that_spell_labels_differently_agree(read):
    first = read("x,Final  Diagnosis \n1,Malignant\n2, benign\n3,MALIGNANT \n4,benign.\n", " final diagnosis")
    second = read("x,final diagnosis\n1,malignant\n2,Benign\n3,malignant\n4,Benign\n", "FINAL DIAGNOSIS")
    assert targets(first) == targets(second) == [1, 0, 1, 0]
    assert (first.classes, second.classes) == (("benign", "Malignant"), ("Benign", "malignant"))


@pytest.mark.parametrize(
    ("given", "values"),
    [
        (["+", "-", "?", "NA"], ["+", "-", None, None]),
        (["mild", "-", "None", "#VALUE!"], ["mild", "-", "None", None]),
        (["Na", "K"], ["Na", "K"]),
        (["well"] * 20 + ["42"], ["well"] * 20 + ["42"]),
    ],
)
def test_levels_and_gaps(column, given, values):
    assert cells(column(given), "x") == values


def test_codes_of_diagnoses_are_levels(column):
    assert cells(column(["250.00", "401.9", "V45"], "icd9"), "icd9") == ["250.00", "401.9", "V45"]


def test_genotypes_are_not_merged(column):
    with pytest.raises(DatasetError, match=r"differ only in case.*--replace"):
        column(["AA", "Aa", "aa"])
    assert cells(column(["AA", "Aa", "aa"], replace=("Aa=het", "aa=hom")), "x") == ["AA", "het", "hom"]


@pytest.mark.parametrize(
    ("given", "dtype", "values", "classes"),
    [
        (("7", "-2"), np.int64, [7, -2], ()),
        (("7.0", "2e0"), np.int64, [7, 2], ()),
        (("40012001", "40012000"), np.int64, [40012001, 40012000], ()),
        (("TRUE", "false"), np.int64, [1, 0], ()),
        (("0.5", "2"), np.float32, [0.5, 2], ()),
        (("1", ""), np.float32, [1, np.nan], ()),
        (("16777217", ""), np.float64, [16777217, np.nan], ()),
        (("b", "NA"), np.float32, [0, np.nan], ("b",)),
        (("None", "mild"), np.int64, [1, 0], ("mild", "None")),
        ((">30", "<30"), np.int64, [1, 0], ("<30", ">30")),
        (("e\u0301", "\u00c9"), np.int64, [0, 0], ("\u00e9",)),
    ],
)
def test_targets(read, given, dtype, values, classes):
    table = read("y,x\n{},1\n{},2\n".format(*given), "y")
    assert (table.targets.dtype, table.classes, table.data_columns) == (dtype, classes, ("x",))
    assert np.array_equal(targets(table), values, equal_nan=True)


def test_several_targets_are_a_matrix_in_the_order_given(read):
    table = read("event,x,days,arm\n1,5,30.5,b\n0,6,60,a\n", ("days", "event", "arm"))
    assert (targets(table), data(table), table.classes) == ([[30.5, 1, 1], [60, 0, 0]], [[5], [6]], ())


def test_a_table_needs_no_numbers(read):
    table = read("note,label\nit hurts,ill\nfine,well\nfine today,well\n", "label", text="note")
    assert (table.data.shape, targets(table), cells(table, "note")[0]) == ((3, 0), [0, 1, 1], "it hurts")


def test_years_can_name_columns(read):
    assert read("country,1990,2000,2010\nChad,1.5,2,\nPeru,3,4,5\n").data_columns == ("1990", "2000", "2010")


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("1,2\n3,4\n", {}, "no header.*--names"),
        ("Ada,2\nBo,4\n", {}, "no header"),
        ("Ada,unknown,2\nBo,5,4\nCy,6,4\n", {}, "no header"),
        ("Ada Lee,f\nBo Li,m\nCy Fox,f\n", {}, "no header"),
        ("Ada Lee,1950-01-05\nBo Li,1951-01-05\n", {}, "no header"),
        ("Ada Lee,?\nBo Li,5\n", {}, "no header"),
        ("a,b\n1,5,2,5\n", {}, "no header"),
        ("x\n1,5\n2,5\n", {}, "no header"),
        ("1,2\na,b,c\n1,2,3\n4,5,6\n", {}, "no header"),
        ("1,2,3\n4,5,6\n", {}, "no header"),
        ("1,2,3\n", {"names": ("a", "b")}, "3 cells, and --names gives 2"),
        ("1,2\n", {"names": ("a", "b", "c")}, "2 cells, and --names gives 3"),
        ("Age,age \n1,2\n", {}, "columns 1 and 2 the same name"),
        ("a,,c\n1,2,3\n", {}, "column 2 has a value in row 2 but no name"),
        (",b\n1.5,2\n", {}, "column 1 has a value in row 2 but no name"),
        ("a,b\nkg,cm\n1,2\n", {}, "row 2, column 'a': .*second header"),
        ("a,b,notes\n1,2,\n1,234,5,\n3,4,\n", {}, "row 3 has more cells"),
        ("a\n1\n\n2\n", {}, "row 3 is blank"),
        ("id,b\nP1,2\nP2,3\nTotal,5\n", {}, "row 4, the last, is labelled as a summary.*--skip-rows 4"),
        ("id;b\nP1;2\nP2;3\nTotalt;2\n", {}, "row 4, the last, is labelled as a summary"),
        ("a,b\n" + "1,2.5\n" * 6 + "6,15\n", {}, "row 8, the last, is the sum"),
        ("a,b\n1,2\n", {"target": "c"}, "no column is named 'c'.*--target.*'a', 'b'"),
        ("chol,b\n1,2\n", {"missing": "chl=0"}, "no column is named 'chl'.*--missing"),
        ('a,b\n"1,2",0.5\n3,1\n', {}, "column 'a': its commas could separate several answers"),
        ("a,b\n1,2\n", {"drop": "c"}, "no column is named 'c'.*--drop"),
        ("a,b\n1,2\n", {"drop": "a", "category": "A"}, "both --drop and --category"),
        ("a,b\n1,2\n", {"id": "a", "target": "a"}, "--id, so it cannot be a target"),
        ("a,y\n1,1\n2,0\n3,o\n", {"target": "y"}, "row 4, column 'y': .*not a number"),
        ("a,y\n1,\n2,\n", {"target": "y"}, "every value is missing"),
        ("name,phone\nAda,5551234\nBo,5559876\n", {}, "nothing to host"),
    ],
)
def test_refusals(read, text, flags, cause):
    with pytest.raises(DatasetError, match=f"(?s){cause}"):
        read(text, **flags)
