"""Links that drop, and nodes that come back."""

import asyncio
import math
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import syftnode as sy
from syftnode.protocol import limits
from syftnode.protocol.url import Link
from tests.support import approving, eventually, made_up_table, site
from tools.evidence import cuts
from tools.evidence.faults import DOWN, UP, FaultProxy


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with site(tmp_path_factory.mktemp("state"), "--tls") as running:
        yield running


@pytest.fixture
def proxy(node):
    with FaultProxy(node.run("invite", "ann")) as between:
        yield between


@pytest.fixture
def worker(proxy):
    with sy.connect(proxy.link) as connected:
        connected.synchronize()
        yield connected


def take_down(proxy, worker):
    proxy.refusing = True
    proxy.cut()
    eventually(lambda: worker.channel.condition == "reconnecting")


def test_an_update_whose_reply_was_cut_off_is_applied_once(node):
    cuts.outlast(node.link, 0.3)


@pytest.mark.parametrize(("codec", "count"), [("msgpack", 25), ("json", 4)])
def test_cuts_at_random_bytes_change_nothing(links, codec, count):
    assert cuts.compare(links["alice"], count, seed=1, codec=codec)["cuts"] == count


@pytest.mark.parametrize("way", [UP, DOWN])
def test_a_transfer_goes_on_from_where_it_stopped(proxy, worker, way):
    data = torch.randn(5 * limits.WINDOW_BYTES // 4)
    proxy.plan = lambda: (*(data.nbytes // 4 if each == way else math.inf for each in (UP, DOWN)), True)
    proxy.cut()
    assert data.send(worker).get().equal(data)
    assert proxy.cuts[way] >= 4
    assert proxy.carried[way] < 1.5 * data.nbytes
    assert worker._session._replay.size < limits.WINDOW_BYTES


def test_work_queued_during_an_outage_runs_after_it(proxy, worker):
    pointer = torch.zeros(1).send(worker)
    take_down(proxy, worker)
    for _ in range(200):
        pointer.add_(1)
    proxy.refusing = False
    assert pointer.item() == 200


def test_a_call_that_runs_out_of_patience_loses_nothing(proxy):
    with sy.connect(proxy.link, patience=0.3) as worker:
        pointer, added = torch.zeros(1).send(worker), 0
        take_down(proxy, worker)
        with pytest.raises(sy.NodeConnectionError, match="out of reach"):  # noqa: PT012
            while True:
                pointer.add_(1)
                added += 1
        for call in (pointer.get, lambda: torch.ones(2**20).send(worker), lambda: asyncio.run(pointer.aget())):
            with pytest.raises(sy.NodeConnectionError, match="out of reach"):
                call()
        proxy.refusing = False
        eventually(lambda: worker.channel.condition == "open")
        assert pointer.item() == added > 0


def test_a_link_that_always_drops_on_the_same_frame_counts_as_down(proxy):
    with sy.connect(proxy.link, patience=0.5) as worker:
        proxy.plan = lambda: (20_000, math.inf, False)
        proxy.cut()
        with pytest.raises(sy.NodeConnectionError, match="out of reach"):
            torch.randn(10_000).send(worker).get()
        assert proxy.cuts[UP] > 1


def test_a_silent_link_is_replaced(proxy, monkeypatch):
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 0.5)
    with sy.connect(proxy.link) as worker:
        pointer = torch.zeros(1).send(worker)
        worker.synchronize()
        proxy.swallowing[UP] = True
        proxy.plan = lambda: (proxy.swallowing.__setitem__(UP, False), (math.inf, math.inf, False))[1]
        assert pointer.add_(1).item() == 1
        assert proxy.connections > 1


@pytest.mark.parametrize("noticed", [True, False])
def test_ctrl_c_ends_a_wait_during_an_outage(proxy, worker, noticed):
    pointer, before = torch.ones(1).send(worker), signal.signal(signal.SIGINT, signal.default_int_handler)
    worker.synchronize()
    take_down(proxy, worker) if noticed else setattr(proxy, "frozen", True)
    start = time.monotonic()
    threading.Timer(0.3, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            torch.zeros(2 * limits.WINDOW_BYTES).send(worker)
    finally:
        signal.signal(signal.SIGINT, before)
    assert time.monotonic() - start < limits.SILENCE_SECONDS / 2
    proxy.refusing = proxy.frozen = False
    assert pointer.item() == 1


@pytest.mark.parametrize("noticed", [True, False])
def test_close_does_not_sit_out_an_outage(proxy, worker, noticed):
    take_down(proxy, worker) if noticed else setattr(proxy, "frozen", True)
    with ThreadPoolExecutor() as pool:
        waiting, start = pool.submit(worker.objects_count), time.monotonic()
        worker.close()
        assert time.monotonic() - start < limits.SILENCE_SECONDS / 2
        with pytest.raises(sy.NodeConnectionError, match="closed"):
            waiting.result(5)


def test_a_worker_that_dies_during_an_outage_is_reported_after_it(node):
    others = {each.pid for each in node.workers()}
    with FaultProxy(node.run("invite", "unlucky")) as proxy, sy.connect(proxy.link) as worker:
        pointer = torch.ones(1).send(worker)
        worker.synchronize()
        take_down(proxy, worker)
        (theirs,) = (each for each in node.workers() if each.pid not in others)
        theirs.kill()
        eventually(lambda: not theirs.is_running())
        proxy.refusing = False
        with pytest.raises(sy.WorkerLostError, match="was killed"):
            pointer.get()
        assert torch.ones(1).send(worker).item() == 1


def test_a_link_that_was_revoked_meanwhile_is_final(node):
    with FaultProxy(node.run("invite", "former")) as proxy, sy.connect(proxy.link) as worker:
        take_down(proxy, worker)
        node.run("revoke", "former")
        proxy.refusing = False
        with pytest.raises(sy.AuthenticationError):
            worker.objects_count()
        assert worker.channel.condition == "closed"


def test_a_redial_verifies_the_node_as_the_first_dial_did(proxy, worker, tmp_path):
    with site(tmp_path, "--tls") as impostor:
        proxy.target = Link.parse(impostor.link)
        proxy.cut()
        with pytest.raises(sy.CertificateError, match="impostor"):
            worker.objects_count()


class Restartable:
    """A node that comes back on the same folder, behind a proxy that keeps its address."""

    def __init__(self, state):
        self._state, self._life = state, site(state)
        self.site = self._life.__enter__()
        self.proxy = FaultProxy(self.site.run("invite", "ann"))

    def stop(self, how):
        self.site.process.send_signal(how)
        self.site.process.wait(20)
        self._life.__exit__(None, None, None)

    def start(self):
        self._life = site(self._state)
        self.site = self._life.__enter__()
        self.proxy.target = Link.parse(self.site.link)


@pytest.fixture
def restartable(tmp_path):
    node, (data, targets, _) = Restartable(tmp_path / "state"), made_up_table(0)
    np.savez(tmp_path / "rows.npz", data=data, targets=targets)
    node.rows, node.data = tmp_path / "rows.npz", data
    with node.proxy:
        try:
            yield node
        finally:
            node.stop(signal.SIGTERM)


@pytest.mark.parametrize("how", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_after_a_restart_only_the_objects_are_gone(restartable, how):
    node = restartable
    node.site.run("data", "add", "t", node.rows, "--epsilon", "1")
    with sy.connect(node.proxy.link) as worker, ThreadPoolExecutor() as pool:
        old, dataset = torch.ones(1).send(worker), worker.datasets["t"]
        dataset.count(epsilon=0.25)
        request = dataset.data.sum().request("why")
        node.proxy.swallowing[DOWN], before = True, node.proxy.carried[DOWN]
        in_flight = pool.submit(old.get)
        eventually(lambda: node.proxy.carried[DOWN] > before)
        waiting = pool.submit(request.result)
        node.stop(how)
        eventually(lambda: worker.channel.condition == "reconnecting")
        node.proxy.swallowing[DOWN] = False
        meanwhile = torch.ones(1).send(worker) + 1
        with pytest.raises(sy.NodeConnectionError, match="out of reach"):
            request.result(timeout=0.1)
        node.start()
        with pytest.raises(sy.WorkerLostError, match="was restarted"):
            in_flight.result(60)
        assert (meanwhile.item(), dataset.budget) == (2, 0.75)
        with pytest.raises(sy.WorkerLostError, match="send the data again"):
            old.get()
        node.site.run("requests", "approve", request.id)
        assert waiting.result(60).equal(node.data.sum())


@pytest.mark.slow
@pytest.mark.parametrize("options", [("--public",), ()])
def test_fit_carries_on_when_a_node_is_restarted(restartable, options):
    node, models, starting = restartable, [], threading.Timer(1, restartable.start)
    node.site.run("data", "add", "t", node.rows, *options)

    def restart(record, _):
        if record.number == 1:
            node.stop(signal.SIGKILL)
            starting.start()

    with sy.connect(node.proxy.link) as worker, approving([node.site]) as approved:
        for callbacks in ([], [restart]):
            torch.manual_seed(0)
            models.append(torch.nn.Linear(5, 2))
            sy.fit(models[-1], [worker], "t", rounds=3, seed=0, callbacks=callbacks)
    assert models[0].weight.equal(models[1].weight)
    assert len(approved) == (0 if options else 2)


@pytest.mark.slow
def test_fit_drops_a_dead_site_in_bounded_time(restartable, monkeypatch):
    monkeypatch.setattr("syftnode.federated.fitting._DROP_SECONDS", 1)
    node, other = restartable, sy.VirtualWorker(id="other", datasets={"t": made_up_table(1)[:2]})
    node.site.run("data", "add", "t", node.rows, "--public")

    def misfortune(record, _):
        if record.number == 1:
            node.stop(signal.SIGKILL)
        if record.number == 3:
            node.start()
            eventually(lambda: worker.channel.condition == "open")

    with sy.connect(node.proxy.link) as worker:
        run = sy.fit(torch.nn.Linear(5, 2), [worker, other], "t", rounds=4, min_nodes=1, callbacks=[misfortune])
    assert [len(each.participants) for each in run.rounds] == [2, 1, 1, 2]
    assert "out of reach" in run.rounds[1].dropped[worker.id]
