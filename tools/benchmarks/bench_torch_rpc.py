"""torch.distributed.rpc with RRefs, TensorPipe restricted to TCP."""

import contextlib
import tempfile

import torch
import torch.nn.functional as F
from common import BULK_BYTES, CHAIN, bulk, child, cnn, main, mlp, report, timed, trainer
from torch.distributed import rpc

torch.set_num_threads(1)
PEER = "torch-rpc"


def join(name, rank, folder):
    # A file rendezvous, because the default TCP store listens on every interface.
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"file://{folder}/store", rpc_timeout=30, _transports=["uv"], _channels=["basic"]
    )
    rpc.init_rpc(name, rank=rank, world_size=2, rpc_backend_options=options)


def serve(folder):
    print("ready")
    join("node", 1, folder)
    rpc.shutdown()


@contextlib.contextmanager
def connect():
    with tempfile.TemporaryDirectory() as folder, child(folder) as server:
        join("client", 0, folder)
        yield server.pid
        rpc.shutdown()


def apply(fn, *args):
    return fn(*(a.local_value() if isinstance(a, rpc.PyRRef) else a for a in args))


def remote(fn, *args):
    """Run fn on the node once its RRef arguments are ready; the result stays there."""
    return rpc.remote("node", apply, args=(fn, *args))


def fetch(fn, *args):
    return rpc.rpc_sync("node", apply, args=(fn, *args))


def identity(value):
    return value


def w1():
    with connect():
        x = remote(identity, torch.ones(16))
        assert remote(torch.add, x, x).to_here().tolist() == [2] * 16
        samples = timed(lambda: remote(torch.add, x, x).to_here(), 500)
        report(PEER, "W1", [s * 1e6 for s in samples], "us")
        report(PEER, "W1.fused", [s * 1e6 for s in timed(lambda: fetch(torch.add, x, x), 500)], "us")


def w2():
    def chain():
        y = x
        for _ in range(CHAIN):
            y = remote(torch.add, y, x)
        assert y.to_here()[0].item() == CHAIN + 1

    with connect():
        x = remote(identity, torch.ones(16))
        report(PEER, "W2", [CHAIN / s for s in timed(chain)], "ops/s")


def w3():
    def put():
        handle = remote(identity, data)
        fetch(len, handle)
        return handle

    data = torch.randn(BULK_BYTES // 4)
    with connect() as pid:
        fetch(identity, 0)
        bulk(PEER, [pid], put, lambda handle: handle.to_here(), data.equal)


def sgd(*parameters):
    return torch.optim.SGD(parameters, lr=0.01)


def backward(loss, optimizer):
    optimizer.zero_grad()
    loss.backward()
    return loss


def update(loss, optimizer):
    optimizer.step()
    return loss.item()


def w4_local():
    step = trainer(*mlp())
    report("local", "W4", [s * 1e3 for s in timed(lambda: step().item(), 300)], "ms")


def cnn_local():
    step = trainer(*cnn())
    report("local", "W4.cnn", [s * 1e3 for s in timed(lambda: step().item(), 10)], "ms")


def w4():
    def step():
        hidden = remote(torch.relu, remote(F.linear, x, w1, b1))
        loss = remote(F.cross_entropy, remote(F.linear, hidden, w2, b2), y)
        return fetch(update, remote(backward, loss, optimizer), optimizer)

    with connect():
        model, *batch = mlp()
        w1, b1, w2, b2, x, y = (remote(identity, t) for t in (*model.parameters(), *batch))
        optimizer = remote(sgd, w1, b1, w2, b2)
        local = trainer(*mlp())
        for _ in range(3):
            assert abs(step() - local().item()) < 1e-4
        report(PEER, "W4", [s * 1e3 for s in timed(step, 100)], "ms")


if __name__ == "__main__":
    main({"W4.local": w4_local, "W4.cnn.local": cnn_local, "W1": w1, "W2": w2, "W3": w3, "W4": w4}, serve)
