import json
from importlib.resources import files

import numpy as np
import pytest

from syftnode.cli import main
from syftnode.cli.terminal import printable


def preview(file, target, as_json):
    assert main(["data", "preview", file, *(["--target", target] if target else []), *["--json"] * as_json]) == 0


def test_text(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("patient,age,weight,diagnosis\nP1,54,70.5,malignant\nP2,61,82.25,benign\n")
    preview(str(tmp_path / "a.csv"), "diagnosis", as_json=False)
    assert capsys.readouterr().out.splitlines() == [
        "rows      2",
        "data      float32, 2 x 2",
        "targets   int64, 2",
        "classes   0 = benign, 1 = malignant",
        "left out  patient",
        "",
        "column  mean",
        "age     57.5",
        "weight  76.375",
    ]


def test_the_demo_data(capsys):
    preview(str(files("syftnode.samples") / "breast_cancer.csv"), "diagnosis", as_json=True)
    summary = json.loads(capsys.readouterr().out)
    assert (summary["rows"], len(summary["columns"])) == (569, 30)
    assert (summary["classes"], summary["left_out"]) == (["benign", "malignant"], [])
    assert summary["means"]["mean radius"] == pytest.approx(14.127292)
    assert summary["means"]["mean area"] == pytest.approx(654.889104)


@pytest.mark.parametrize(
    ("data", "means"),
    [
        (np.array([[2**24, np.nan], [1, 1]], np.float32), {"0": 8388608.5, "1": None}),
        (np.full((2, 3, 3), 200, np.uint8), {"all": 200}),
        (np.array([1j]), {}),
    ],
)
def test_means_of_arrays(tmp_path, capsys, data, means):
    np.savez(tmp_path / "a.npz", data=data)
    preview(str(tmp_path / "a.npz"), None, as_json=True)
    assert json.loads(capsys.readouterr().out)["means"] == means


@pytest.mark.parametrize("as_json", [False, True])
def test_no_escape_sequence_reaches_the_terminal(tmp_path, capsys, as_json):
    (tmp_path / "a.csv").write_text("a\x1b[2J,b\x9b1m\x7f,y\n1,x,\x1b]0;t\x07\u202e\n", encoding="utf-8")
    preview(str(tmp_path / "a.csv"), "y", as_json)
    assert capsys.readouterr().out.replace("\n", "").isprintable()


def test_printable():
    assert printable("größe 体重 C:\\data") == "größe 体重 C:\\data"
    assert printable("\x1b[31m\r\n\u202e\udcff") == r"\x1b[31m\r\n\u202e\udcff"
