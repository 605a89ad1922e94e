"""syftnode, against a real `syftnode serve` with its defaults."""

import contextlib
import time

import psutil
import torch
from common import BULK_BYTES, CHAIN, SCALE, bulk, cnn, main, mlp, report, timed, trainer
from delay import delayed

import syftnode as sy

PEER = "syftnode"
DELAY_SECONDS = 0.05


@contextlib.contextmanager
def connect():
    with sy.launch_node() as node, sy.connect(node.link) as worker:
        yield node, worker


def processes(node):
    return [node.process.pid, *(child.pid for child in psutil.Process(node.process.pid).children(recursive=True))]


def w1():
    with connect() as (_, worker):
        x = torch.ones(16).send(worker)
        assert (x + x).get().tolist() == [2] * 16
        report(PEER, "W1", [s * 1e6 for s in timed(lambda: (x + x).get(), 500)], "us")


def w2():
    def chain():
        y = x
        for _ in range(CHAIN):
            y = y + x
        assert y.get()[0].item() == CHAIN + 1

    with connect() as (_, worker):
        x = torch.ones(16).send(worker)
        report(PEER, "W2", [CHAIN / s for s in timed(chain)], "ops/s")


def w3():
    def put():
        pointer = data.send(worker)
        worker.synchronize()
        return pointer

    data = torch.randn(BULK_BYTES // 4)
    with connect() as (node, worker):
        torch.zeros(1).send(worker).get()
        bulk(PEER, processes(node), put, lambda pointer: pointer.get(), data.equal)


def remote_trainer(workload, worker):
    step, local = trainer(*(part.send(worker) for part in workload())), trainer(*workload())
    for _ in range(3):
        assert step().item() == local().item()
    return step


def w4():
    with connect() as (_, worker):
        step = remote_trainer(mlp, worker)
        report(PEER, "W4", [s * 1e3 for s in timed(lambda: step().item(), 100)], "ms")


def w4_cnn():
    with connect() as (_, worker):
        step = remote_trainer(cnn, worker)
        report(PEER, "W4.cnn", [s * 1e3 for s in timed(lambda: step().item(), 10)], "ms")


def link():
    """100 steps and then the last loss, with and without a delay of 50 ms on each round trip."""

    def hundred_steps(address):
        with sy.connect(address) as worker:
            step = trainer(*(part.send(worker) for part in mlp()))
            worker.synchronize()
            start = time.perf_counter()
            for _ in range(100 * SCALE):
                loss = step()
            loss.item()
            return time.perf_counter() - start

    with sy.launch_node() as node, delayed(node.link, DELAY_SECONDS) as slow_link:
        hundred_steps(node.link)
        pairs = [(hundred_steps(node.link), hundred_steps(slow_link)) for _ in range(5)]
    report(PEER, "link.loopback", [near * 1e3 for near, _ in pairs], "ms")
    report(PEER, "link.delayed", [far * 1e3 for _, far in pairs], "ms")


if __name__ == "__main__":
    torch.set_num_threads(1)  # as on the node, or their sums would round differently
    main({"W1": w1, "W2": w2, "W3": w3, "W4": w4, "W4.cnn": w4_cnn, "link": link})
