"""Previewing a CSV file of 45 MB, beside pandas.read_csv. Each is timed as a whole process."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import report

BYTES = 45_000_000
REPEATS = 5


def measurements(draw, rows):
    return pd.DataFrame(draw.normal(50, 20, (rows, 20)).round(4), columns=[f"x{at}" for at in range(20)])


def export(draw, rows):
    """Identifiers, dates, categories, counts and measurements, with gaps."""
    frame = pd.DataFrame(
        {
            "patient_id": [f"P{number:07}" for number in draw.integers(rows // 3, size=rows)],
            "visit": (np.datetime64("2015-01-01") + draw.integers(3000, size=rows)).astype(str),
            "age": draw.integers(18, 95, rows),
            "sex": draw.choice(["female", "male"], rows),
            "arm": draw.choice(["control", "low dose", "high dose"], rows),
            "ward": draw.choice([f"ward {letter}" for letter in "ABCDEFGH"], rows),
            **{f"lab{at}": draw.lognormal(at / 2, 0.5, rows).round(2) for at in range(8)},
            "relapse": draw.integers(2, size=rows),
        }
    )
    for name in ("arm", "lab1", "lab4", "lab6"):
        frame[name] = frame[name].mask(draw.random(rows) < 0.05)
    return frame


def seconds(*command):
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, command)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main(workload):
    make, draw = {"preview.numbers": measurements, "preview.export": export}[workload], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        make(draw, BYTES * 10_000 // len(make(draw, 10_000).to_csv(index=False))).to_csv(path, index=False)
        commands = {
            "pandas": ("-c", "import pandas, sys; pandas.read_csv(sys.argv[1])", path),
            "syftnode": ("-m", "syftnode", "data", "preview", path),
        }
        times = [[seconds(*command) for command in commands.values()] for _ in range(REPEATS)]
    for peer, samples in zip(commands, zip(*times, strict=True), strict=True):
        report(peer, workload, samples, "s")


if __name__ == "__main__":
    main(sys.argv[1])
