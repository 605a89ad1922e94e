"""What only a real connection has: waiting, credit, Ctrl-C, and its end."""

import asyncio
import gc
import signal
import subprocess
import sys
import threading

import psutil
import pytest
import torch

import syftnode as sy
from syftnode.protocol import limits
from syftnode.protocol.messages import ObjectMessage
from tests.support import eventually, long_operation, site


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with site(tmp_path_factory.mktemp("state")) as running:
        yield running


def test_a_training_loop_waits_for_nothing(node):
    with node.connect("patient") as worker:
        model = torch.nn.Linear(4, 2).send(worker)
        worker.synchronize()
        (process,) = node.workers()
        process.suspend()
        try:
            optimizer = torch.optim.Adam(model.parameters())
            for _ in range(20):
                optimizer.zero_grad()
                model(torch.randn(8, 4).send(worker)).square().mean().backward()
                optimizer.step()
            assert "PointerTensor(shape=(2, 4), dtype=float32" in repr(model.weight)
        finally:
            process.resume()
        assert model.get().weight.isfinite().all()


def test_a_client_stops_sending_when_its_credit_runs_out(node):
    with node.connect("eager") as worker:
        worker.synchronize()
        (process,), router = node.workers(), psutil.Process(node.process.pid)
        before, data, sent = router.memory_info().rss, torch.randn(25_000_000), []
        process.suspend()
        sender = threading.Thread(target=lambda: sent.append(data.send(worker)))
        sender.start()
        sender.join(1.5)
        stalled, growth = sender.is_alive(), router.memory_info().rss - before
        process.resume()
        sender.join()
        assert stalled
        assert growth < 3 * limits.WINDOW_BYTES
        assert sent[0].get().equal(data)


def test_queued_messages_go_out_when_the_program_is_quiet(node):
    link = node.run("invite", "quiet")
    with sy.connect(link) as first, sy.connect(link) as second:
        pointer = torch.ones(1).send(first)
        eventually(lambda: second.objects_count() == 1)
        del pointer
        eventually(lambda: second.objects_count() == 0)


async def test_awaiting_leaves_the_loop_free(node):
    async with await sy.aconnect(node.run("invite", "async")) as worker:
        result, turns = asyncio.ensure_future(long_operation(worker, 2).aget()), 0
        while not result.done():
            turns += 1
            await asyncio.sleep(0.001)
        assert result.result().item() == 4
        assert turns > 10


@pytest.fixture
def interrupt_soon():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it as ignored.
    yield threading.Timer(0.1, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_stops_a_kernel_that_would_run_for_hours(node, interrupt_soon):
    with node.connect("hasty") as worker:
        endless = long_operation(worker, 16)
        interrupt_soon()
        with pytest.raises(KeyboardInterrupt) as interruption:
            endless.get()
        assert "aten.sum, because you interrupted it" in interruption.value.__notes__[0]
        assert (torch.ones(1).send(worker) + 1).item() == 2


def test_ctrl_c_skips_a_long_queue_and_keeps_the_objects(node, interrupt_soon):
    with node.connect("hasty") as worker:
        kept = torch.arange(3.0).send(worker)
        last = [long_operation(worker, -3) for _ in range(2000)][-1]
        interrupt_soon()
        with pytest.raises(KeyboardInterrupt):
            last.get()
        assert kept.get().tolist() == [0, 1, 2]
        with pytest.raises(sy.CancelledError):
            last.get()
        assert (kept + 1).get().tolist() == [1, 2, 3]


def test_a_dropped_worker_closes_its_connection(node):
    link = node.run("invite", "careless")
    with sy.connect(link) as watcher:
        worker = sy.connect(link)
        worker.channel.ask(ObjectMessage("kept", 1))
        assert watcher.objects_count() == 1
        del worker
        gc.collect()
        eventually(lambda: watcher.objects_count() == 0)


def test_a_forked_child_cannot_disturb_its_parents_connection(node):
    with node.connect("parent") as worker:
        rows = torch.zeros(4, 2).send(worker)
        rows.add_(1)
        loader = torch.utils.data.DataLoader(
            torch.utils.data.TensorDataset(rows), num_workers=2, multiprocessing_context="fork"
        )
        batches = iter(loader)
        with pytest.raises(sy.NodeConnectionError, match="num_workers=0"):
            next(batches)
        batches._shutdown_workers()
        assert rows.get().equal(torch.ones(4, 2))


def test_a_failure_at_the_end_of_a_script_is_printed(node):
    script = f"""
import torch, syftnode as sy
node = sy.connect({node.link!r})
torch.ones(3).send(node).index_fill_(0, torch.tensor([9]), 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100)
    assert "aten.index_fill_.int_Scalar failed" in done.stderr


def test_a_silent_node_is_given_up(node, monkeypatch):
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 1)
    worker, process = node.connect("abandoned", patience=0), psutil.Process(node.process.pid)
    process.suspend()
    try:
        with pytest.raises(sy.NodeConnectionError, match="silent"):
            worker.objects_count()
    finally:
        process.resume()
        worker.close()


@pytest.mark.parametrize("link", ["", "localhost:8765", "http://127.0.0.1/", "ws://127.0.0.1:port/?token=SECRET"])
def test_a_malformed_link_is_explained_without_being_quoted(link):
    with pytest.raises(sy.NodeConnectionError, match="a link looks like") as error:
        sy.connect(link)
    assert "SECRET" not in str(error.value)


def test_a_proxy_setting_does_not_apply_to_loopback(node, monkeypatch):
    for name in ("http_proxy", "https_proxy", "ws_proxy"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    with sy.connect(node.link) as worker:
        assert worker.user == "owner"
