import gzip
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = str(Path(__file__).parents[2] / "examples/fashion_mnist.py")


def write_idx(path, array):
    raw = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()
    path.write_bytes(gzip.compress(raw) if path.suffix == ".gz" else raw)


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [EXAMPLE, *map(str, arguments)])
    runpy.run_path(EXAMPLE, run_name="__main__")


def test_it_learns_and_gives_the_local_weights(tmp_path, monkeypatch, capsys):
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 2, (10, 28, 28)) * 200
    for part, rows, suffix in (("train", 301, ".gz"), ("t10k", 50, "")):
        labels = rng.integers(0, 10, rows)
        write_idx(
            tmp_path / f"{part}-images-idx3-ubyte{suffix}", patterns[labels] + rng.integers(0, 50, (rows, 28, 28))
        )
        write_idx(tmp_path / f"{part}-labels-idx1-ubyte{suffix}", labels)
    run(monkeypatch, "--data", tmp_path, "--epochs", 2, "--batch-size", 16, "--check")
    printed = capsys.readouterr()
    assert float(re.search(r"Accuracy on 50 test images: (\S+)", printed.out)[1]) > 0.9
    assert "All 18,378 weights equal" in printed.out
    assert re.search(r"on two nodes: 100%.* 602/602", printed.err)


def test_missing_files_are_explained(tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match="dataset-fashion-mnist, or name another folder with --data"):
        run(monkeypatch, "--data", tmp_path)
