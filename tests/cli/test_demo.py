"""`syftnode demo`. tests/test_install.py runs it to the end, from an installed package."""

import os
import signal
import subprocess
import sys
from importlib.resources import files

import pandas as pd
import psutil
import pytest
import statsmodels.api as sm

import syftnode as sy
from syftnode.cli import demo


@pytest.fixture(scope="module")
def table():
    return pd.read_csv(files("syftnode.samples") / "breast_cancer.csv")


def test_every_row_is_in_one_share_or_held_out(tmp_path, table):
    demo._split(tmp_path)
    rows = {file.stem: pd.read_csv(file).to_numpy().tolist() for file in tmp_path.iterdir()}
    assert sorted(rows["alice"] + rows["bob"] + rows["carol"]) == sorted(rows["pooled"])
    assert sorted(rows["pooled"] + rows["held-out"]) == sorted(table.to_numpy().tolist())


@pytest.mark.parametrize("fold", range(demo.HELD_OUT_EVERY))
def test_the_accuracy_does_not_depend_on_which_rows_are_held_out(table, fold):
    """A VirtualWorker raises where a node would hold the fit."""
    held = table.index % demo.HELD_OUT_EVERY == fold
    rows, is_malignant = table[~held], table.diagnosis == "malignant"
    nodes = [sy.VirtualWorker(datasets={demo.DATASET: rows[start::3]}) for start in range(3)]
    expected = sm.Logit(is_malignant[~held], sm.add_constant(rows[list(demo.MEASUREMENTS)])).fit(disp=False)
    for fit in (demo.train(sy.Table(nodes, demo.DATASET)), demo.train_pooled(rows)):
        assert ((fit.predict(table[held]) > 0.5) == is_malignant[held]).mean() >= 0.95
        assert fit.tvalues.tolist() == pytest.approx(expected.tvalues.tolist(), rel=1e-5)


@pytest.mark.parametrize(
    ("send", "number", "after"),
    [
        (os.killpg, signal.SIGINT, "Training"),  # Ctrl-C in a terminal reaches the nodes too
        pytest.param(os.killpg, signal.SIGINT, "alice", marks=pytest.mark.slow),
        pytest.param(os.kill, signal.SIGINT, "Training", marks=pytest.mark.slow),
        pytest.param(os.kill, signal.SIGTERM, "Training", marks=pytest.mark.slow),
    ],
)
def test_an_interruption_leaves_nothing_behind(tmp_path, send, number, after):
    with subprocess.Popen(
        [sys.executable, "-m", "syftnode", "demo"],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it as ignored.
    ) as process:
        try:
            assert any(after in line for line in process.stdout)
            started = psutil.Process(process.pid).children(recursive=True)
            send(process.pid, number)
            _, errors = process.communicate(timeout=60)
        finally:
            process.terminate()
    # Python ends by the signal itself if it came during an exec(), as in many imports. A shell shows the same status.
    assert process.returncode in (128 + number, -number)
    assert "Traceback" not in errors
    assert len(started) >= 6
    assert not list(tmp_path.glob("syftnode*"))
    _, alive = psutil.wait_procs(started, timeout=5)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)
