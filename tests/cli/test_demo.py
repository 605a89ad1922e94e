"""`syftnode demo`. tests/test_install.py runs it to the end, from an installed package."""

import os
import signal
import subprocess
import sys
from importlib.resources import files

import psutil
import pytest
import torch

import syftnode as sy
from syftnode.cli import demo
from tests.datasets.tables import data, read


@pytest.fixture(scope="module")
def table():
    table = read(files("syftnode.samples") / "breast_cancer.csv", "diagnosis")
    return torch.from_numpy(table.data.whole()), torch.from_numpy(table.targets.whole())


def test_every_row_is_in_one_share_or_held_out(tmp_path, table):
    demo._split(tmp_path)
    rows = {file.stem: data(read(file, "diagnosis")) for file in tmp_path.iterdir()}
    assert sorted(rows["alice"] + rows["bob"] + rows["carol"]) == sorted(rows["pooled"])
    assert sorted(rows["pooled"] + rows["held-out"]) == sorted(table[0].tolist())


@pytest.mark.parametrize("fold", range(demo.HELD_OUT_EVERY))
def test_the_accuracy_does_not_depend_on_which_rows_are_held_out(table, fold):
    data, targets = table
    held = torch.arange(len(data)) % demo.HELD_OUT_EVERY == fold
    shares = [(data[~held][start::3], targets[~held][start::3]) for start in range(3)]
    nodes = [sy.VirtualWorker(datasets={demo.DATASET: share}) for share in shares]
    for model in (demo.train_across(nodes), demo.train_pooled(data[~held], targets[~held])):
        assert (model(data[held]).argmax(1) == targets[held]).float().mean() >= 0.95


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
