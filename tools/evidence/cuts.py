"""Connections cut at random bytes, during in-place work and transfers, must leave the result as it is with none.

    python -m tools.evidence.cuts [--cuts 1000] [--outage SECONDS]

The seeded steps run over a connection that is cut, over one that is not, and in local torch. They are integer steps
that do not commute, so a lost, repeated or moved one changes every later value. Every answer is compared as it comes.
"""

import argparse
import hashlib
import json
import math
import random
import time
from concurrent.futures import ThreadPoolExecutor, wait

import torch

import syftnode as sy
from tests.support import eventually
from tools.evidence.faults import DOWN, UP, FaultProxy

MODULUS = 2**31 - 1
LARGEST = 2**21  # elements in a transfer: 16 MiB, which is twice the window
SECONDS = 1800


def steps(seed, send, fetch):
    """Yields an answer after each step, for ever."""
    choices, values = random.Random(seed), torch.Generator().manual_seed(seed)
    state = send(torch.arange(64))
    while True:
        for _ in range(choices.randrange(1, 300)):
            state.mul_(3).add_(choices.randrange(1000)).remainder_(MODULUS)
        if choices.random() < 0.4:
            size = int(LARGEST ** choices.uniform(0.6, 1))
            bulk = send(torch.randint(MODULUS, (size,), generator=values))
            bulk.add_(state[0])
            state.add_(bulk.sum() % MODULUS)
            yield fetch(bulk)
        yield fetch(state)


def run(node, seed, is_enough):
    """The number of answers, and a digest of them all."""
    digest, count = hashlib.sha256(), 0
    remote, local = steps(seed, lambda t: t.send(node), lambda p: p.get()), steps(seed, torch.clone, torch.clone)
    while not is_enough(count):
        answer, count = next(remote), count + 1
        assert answer.equal(next(local)), f"answer {count} is not local torch's"
        digest.update(answer.numpy())
    return count, digest.hexdigest()


def compare(link, cuts, seed=0, codec="msgpack"):
    offsets, deadline = random.Random(seed), time.monotonic() + SECONDS

    def plan():
        """From 1 byte, in the handshake, to 32 MiB, evenly in the logarithm."""
        allowed = [math.inf, math.inf]
        if sum(proxy.cuts) < cuts:
            allowed[offsets.choice((UP, DOWN))] = int(2 ** offsets.uniform(*offsets.choice(((0, 25), (12, 25)))))
        return *allowed, offsets.random() < 0.25

    def is_enough(_):
        assert time.monotonic() < deadline, f"only {sum(proxy.cuts)} cuts were made in {SECONDS} s"
        return sum(proxy.cuts) >= cuts

    start = time.monotonic()
    with FaultProxy(link) as proxy, sy.connect(proxy.link, codec=codec) as node:
        proxy.plan = plan
        proxy.cut()
        count, with_cuts = run(node, seed, is_enough)
        assert node.channel.restarts == 0
    seconds = time.monotonic() - start
    with FaultProxy(link) as plain, sy.connect(plain.link, codec=codec) as node:
        assert run(node, seed, lambda done: done == count) == (count, with_cuts)
    return {
        "cuts": sum(proxy.cuts),
        "cuts towards the node": proxy.cuts[UP],
        "answers compared": count,
        "MiB carried": round(sum(proxy.carried) / 2**20),
        "MiB carried with no cuts": round(sum(plain.carried) / 2**20),
        "seconds": round(seconds),
        "digest of both runs": with_cuts[:16],
    }


def outlast(link, seconds):
    """The network goes silent after an update has reached the node, and before any reply. A call waits throughout."""
    with FaultProxy(link) as proxy, sy.connect(proxy.link) as node:
        pointer = torch.zeros(3).send(node)
        node.synchronize()
        proxy.swallowing[DOWN], before = True, proxy.carried[DOWN]
        pointer.add_(1)
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(pointer.get)
            eventually(lambda: proxy.carried[DOWN] > before)
            proxy.frozen = True
            assert not wait([answer], seconds).done
            proxy.cut()
            proxy.frozen = proxy.swallowing[DOWN] = False
            back = time.monotonic()
            assert answer.result(60).tolist() == pointer.get().tolist() == [1, 1, 1]
    return {"seconds out": seconds, "seconds to come back": round(time.monotonic() - back, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cuts", type=int, default=1000, help="without TLS, and again with it")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--outage", type=float, help="in place of the cuts, one outage of this many seconds")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.outage:
        with sy.launch_node() as node:
            print(json.dumps(outlast(node.link, options.outage)))
        return
    for name, flags in (("plain", ()), ("TLS", ("--tls",))):
        with sy.launch_node(*flags) as node:
            print(json.dumps({"link": name, **compare(node.link, options.cuts, options.seed)}), flush=True)


if __name__ == "__main__":
    main()
