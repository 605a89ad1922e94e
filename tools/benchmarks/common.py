"""Timing, reporting and process handling shared by the benchmarks."""

import contextlib
import json
import os
import select
import statistics
import subprocess
import sys
import time

# Import this module before torch or numpy. Child processes inherit the settings.
os.environ.update(
    OMP_NUM_THREADS="1",
    MKL_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
    MASTER_ADDR="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    TP_SOCKET_IFNAME="lo",
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
)

HOST = "127.0.0.1"
SCALE = int(os.environ.get("SCALE", 1))  # multiplies the chain, the bulk tensor and the steps over a slow link
CHAIN = 2000 * SCALE
BULK_BYTES = 64 * 2**20 * SCALE


def repeats(default):
    return int(os.environ.get("REPEATS", default))


def report(peer, workload, samples, unit):
    best = max(samples) if unit.endswith("/s") else min(samples)
    value, best = (float(f"{x:.4g}") for x in (statistics.median(samples), best))
    row = {"peer": peer, "workload": workload, "value": value, "unit": unit, "best": best}
    print(json.dumps(row), flush=True)


def timed(fn, calls=1, count=7):
    """Mean seconds per call in each of `count` batches, after one warm-up batch."""
    samples = []
    for _ in range(repeats(count) + 1):
        start = time.perf_counter()
        for _ in range(calls):
            fn()
        samples.append((time.perf_counter() - start) / calls)
    return samples[1:]


def on_every_core():
    """A context for a peer that is set against several nodes, which use every core between them."""
    from threadpoolctl import threadpool_limits

    return threadpool_limits(len(os.sched_getaffinity(0)))


def memory_mib(pid, field):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def bulk(peer, pids, put, get, check, count=7):
    """W3 against the fresh server whose processes are `pids`: check(get(put())) must hold."""
    before = sum(memory_mib(pid, "VmRSS") for pid in pids)
    puts, gets, growth = [], [], []
    for _ in range(repeats(count)):
        start = time.perf_counter()
        handle = put()
        middle = time.perf_counter()
        result = get(handle)
        puts.append(BULK_BYTES / 1e6 / (middle - start))
        gets.append(BULK_BYTES / 1e6 / (time.perf_counter() - middle))
        growth.append(sum(memory_mib(pid, "VmHWM") for pid in pids) - before)
        assert check(result)
        del handle, result
    report(peer, "W3.put", puts, "MB/s")
    report(peer, "W3.get", gets, "MB/s")
    report(peer, "W3.rss", growth[:1], "MiB")


def mlp():
    """The model, inputs and labels of W4."""
    import torch

    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    return model, torch.randn(64, 784), torch.randint(10, (64,))


def cnn():
    """The same for W4.cnn: two 3x3 convolutions of 32 and 64 channels, each pooled, then 1600-128-10."""
    import torch

    torch.manual_seed(0)
    nn = torch.nn
    blocks = [layer for a, b in ((1, 32), (32, 64)) for layer in (nn.Conv2d(a, b, 3), nn.ReLU(), nn.MaxPool2d(2))]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(1600, 128), nn.ReLU(), nn.Linear(128, 10))
    return model, torch.randn(64, 1, 28, 28), torch.randint(10, (64,))


def trainer(model, x, y):
    """A function that runs one W4 step and returns the loss tensor."""
    import torch

    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


@contextlib.contextmanager
def child(*args):
    """Run the current script's `serve(*args)` in a new process; wait for its first line."""
    command = [sys.executable, "-u", sys.argv[0], "serve", *map(str, args)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            if not (select.select([process.stdout], [], [], 30)[0] and process.stdout.readline()):
                raise RuntimeError("the child process did not start")
            yield process
        finally:
            process.kill()


def main(workloads, serve=None):
    if sys.argv[1:2] == ["serve"]:
        serve(*sys.argv[2:])
    elif len(sys.argv) == 2:
        workloads[sys.argv[1]]()
    else:  # a fresh client process for each workload
        for name in sys.argv[1:] or workloads:
            subprocess.run([sys.executable, sys.argv[0], name], check=True)
