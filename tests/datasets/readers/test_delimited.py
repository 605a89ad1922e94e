"""Files as people export them give the same table as a clean one."""

import numpy as np
import pytest

from syftnode.datasets.readers import delimited, formats, header, read_table
from syftnode.protocol.errors import DatasetError, LimitError

CLEAN = "age,weight,smoker,diagnosis\n54,70.5,1,malignant\n61,1082.25,0,benign\n47,-0.125,0,benign\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


EXPORTS = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "title": "Ward 3, March 2024\nRows:,3\n\n" + CLEAN,
    "padded title": "Ward 3, March;;;\n;;;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "quotes": each_line(CLEAN, lambda line: '"' + line.replace(",", '","') + '"'),
    "quoted decimal commas": each_line(SEMICOLONS, lambda line: '"' + line.replace(";", '","') + '"'),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("diagnosis,", "diagnosis"),
    "pandas index": "," + CLEAN.replace("\n54", "\n0,54").replace("\n61", "\n7,61").replace("\n47", "\n2,47"),
    "pandas index read back": "Unnamed: 0," + CLEAN.replace("\n", "\n5,", 3),
    "empty first column": each_line(CLEAN, lambda line: "," + line),
    "truth values": CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",False,"),
    "thousands commas": CLEAN.replace("1082.25", '"1,082.25"'),
    "thousands points": SEMICOLONS.replace("1082", "1.082"),
    "thousands spaces": SEMICOLONS.replace("1082", "1\u202f082"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "full-width digits": CLEAN.replace("70.5", "\uff17\uff10\uff0e\uff15"),
    "exponents": CLEAN.replace("70.5", "7.05E+01"),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_exports_read_alike(tmp_path, export):
    path = tmp_path / "table.csv"
    path.write_bytes(EXPORTS[export].encode())
    table = read_table(path, "diagnosis")
    assert table.data.tolist() == [[54, 70.5, 1], [61, 1082.25, 0], [47, -0.125, 0]]
    assert table.data.dtype == np.float32
    assert table.data.flags.c_contiguous
    assert table.targets.tolist() == [1, 0, 0]
    assert (table.columns, table.classes, table.left_out) == (("age", "weight", "smoker"), ("benign", "malignant"), ())


@pytest.mark.parametrize("name", ["a.CSV", "a.Tsv", "données 1.txt"])
def test_suffixes(tmp_path, name):
    (tmp_path / name).write_text("x\n1.5\n")
    assert read_table(str(tmp_path / name)).data.tolist() == [[1.5]]


@pytest.mark.parametrize(
    "text",
    ["a,b,codes\n1.5,2,x;y;z\n3,4,u;v;w\n", "a, kg;b, cm;codes\n1,5;2;x,y\n3;4;u,v\n", 'a,b,c\n1.5,2,"x\ny"\n3,4'],
)
def test_other_separators_inside_cells(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert read_table(tmp_path / "a.csv").data.tolist() == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"a,b\n", "no rows of numbers"),
        ("größe\n1\n".encode("latin-1"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        (b'a,b\n1,"open\n2,x\n', "row 2 has a misplaced or unclosed quotation mark"),
        (b"height weight\n170 100\n", "separated by spaces"),
    ],
)
def test_refused_files(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(DatasetError, match=rf"a\.csv: .*{cause}"):
        read_table(tmp_path / "a.csv")


def test_refused_paths(tmp_path):
    (tmp_path / "a.pdf").touch()
    for name, cause in [("a.pdf", "save it as one of .csv"), ("gone.csv", "cannot be read"), (".", "folder")]:
        with pytest.raises(DatasetError, match=cause):
            read_table(tmp_path / name)


@pytest.mark.parametrize(
    ("module", "limit"), [(formats, "MAX_BYTES"), (delimited, "MAX_LINE_CHARACTERS"), (header, "MAX_COLUMNS")]
)
def test_limits(tmp_path, monkeypatch, module, limit):
    (tmp_path / "a.csv").write_text(CLEAN)
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(LimitError, match="limit"):
        read_table(tmp_path / "a.csv")


def test_a_file_that_is_still_being_written(tmp_path, monkeypatch):
    def grow(path):
        path.write_text(CLEAN + "1,2,0,benign\n")
        return delimited.open_delimited(path)

    (tmp_path / "a.csv").write_text(CLEAN)
    monkeypatch.setattr(formats, "open_delimited", grow)
    with pytest.raises(DatasetError, match="changed while"):
        read_table(tmp_path / "a.csv")
