"""Every allowlisted operator, with arguments out of range, must leave the node and its other users as they were.

    python -m tools.evidence.operators [NAME]...

For each operator, small arguments are tried until the node accepts some. Then each argument in turn is replaced by the
extremes of its type, so that the kernel is reached with just one thing wrong. If none were accepted, several sets are
spoiled in that way. After each operator another user updates a tensor in place, and checks it.
"""

import argparse
import contextlib
import itertools
import json
import math
import re
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import wait
from pathlib import Path

import psutil
import torch

import syftnode as sy
from syftnode.ops import allowlist, internals
from syftnode.protocol.messages import Operation
from tests.support import site

CALL_SECONDS = 1  # A kernel that takes more processor time is ended, by closing its connection.
SECONDS = 3600

INTEGERS = (-1, 0, 2**31, 2**44, 2**63 - 1, -(2**63))
FLOATS = (-1.0, math.nan, math.inf, 1e308)
_INDEX = re.compile(r"index|indices|offsets|target|pivots|lengths|repeats|batch_sizes|sorter|bag_size|offset2bag|^n$")
_MASK = re.compile(r"mask|condition")
_PLAIN = {"bool": False, "float": 0.5, "number": 1, "complex": 1j, "str": "none"}


def small(argument, rank, dtype, width, number):
    """A value of the argument's type that is likely to be accepted."""
    kind, name = str(argument.real_type), argument.name
    if argument.has_default_value():
        return argument.default_value
    if kind.startswith("Optional"):
        return None
    if "Tensor" in kind:
        dtype = (
            torch.int64 if _INDEX.search(name) or "Optional" in kind else torch.bool if _MASK.search(name) else dtype
        )
        tensor = torch.ones((2,) * rank, dtype=dtype) if not argument.is_out else torch.empty(0, dtype=dtype)
        return [tensor, tensor] if kind.startswith("List") else tensor
    if kind.startswith("List"):
        item = _PLAIN.get(kind[5:-1], 0 if "dim" in name or "pad" in name else number)
        return [item] * (argument.N or width)
    return torch.float32 if kind == "ScalarType" else _PLAIN.get(kind, 0 if "dim" in name else number)


def extremes(argument, value):
    kind = str(argument.real_type)
    if "Tensor" in kind:
        like = value[0] if isinstance(value, list) and value else value
        like = like if isinstance(like, torch.Tensor) else torch.ones(2)
        whole = like if like.dtype == torch.int64 else like.real.long()
        tensors = [torch.full_like(whole, each) for each in (-1, 2**44, -(2**63))]
        tensors += [like.new_empty((0, *like.shape[1:])), like.new_ones(()), like.new_ones([3] * max(like.dim(), 1))]
        tensors += [torch.full_like(like, math.nan)] if like.is_floating_point() else []
        return [[], *([each, like] for each in tensors)] if "List" in kind else tensors
    numbers = INTEGERS + FLOATS if "number" in kind else FLOATS if "float" in kind else ()
    numbers = INTEGERS if re.search(r"\b(int|SymInt)\b", kind) else numbers
    if "List" in kind:
        return [[], [1] * 65, *([each] * (len(value or ()) or 1) for each in numbers)]
    if "ScalarType" in kind:
        return [torch.bool, torch.complex128]
    return numbers or (["", "x" * 1000] if "str" in kind else [not value] if "bool" in kind else [])


class Caller:
    def __init__(self, host):
        self._host, self._link = host, host.run("invite", "clumsy")
        self._node = sy.connect(self._link, patience=0)

    def _ends(self, answer):
        if wait([answer], 0.1).done:
            return True
        spent, deadline = self._processor_seconds(), time.monotonic() + 60 * CALL_SECONDS
        while not wait([answer], 0.1).done:
            if self._processor_seconds() - spent > CALL_SECONDS or time.monotonic() > deadline:
                return False
        return True

    def _processor_seconds(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return sum(sum(worker.cpu_times()[:2]) for worker in self._host.workers())
        return 0

    def close(self):
        self._node.__exit__(Exception)  # It does not wait for the kernel.

    def call(self, name, arguments, values):
        """How it ended: "answered", "refused", "crashed" or "ran on"."""
        pairs = list(zip(arguments, values, strict=True))
        args = tuple(value for each, value in pairs if not each.kwarg_only)
        kwargs = tuple((each.name, value) for each, value in pairs if each.kwarg_only and value is not None)
        (answer,) = self._node.channel.submit([Operation(name, args, kwargs=kwargs)])
        if not self._ends(answer):
            self.close()
            self._node = sy.connect(self._link, patience=0)
            self._node.synchronize()
            return "ran on"
        error = answer.exception()
        assert not isinstance(error, sy.NodeConnectionError), f"the connection ended during {name}"
        if not isinstance(error, sy.WorkerLostError):
            return "refused" if error else "answered"
        with contextlib.suppress(sy.WorkerLostError):
            self._node.synchronize()
        assert torch.ones(1).send(self._node).item() == 1
        return "crashed"


def strain(caller, name):
    """Whether small arguments were accepted, and how each call with one out of range ended."""
    arguments = internals.schema(allowlist.find(name).overload).arguments
    dtypes = (torch.float32, torch.int64, torch.complex64)
    tried, accepted = [], False
    for dtype, (width, number), rank in itertools.product(dtypes, ((1, 1), (2, 2)), (2, 1, 4, 3, 5)):
        tried.append([small(each, rank, dtype, width, number) for each in arguments])
        if accepted := caller.call(name, arguments, tried[-1]) == "answered":
            break
    endings = Counter()
    for values in tried[-1:] if accepted else tried[:3]:
        for at, argument in enumerate(arguments):
            for extreme in extremes(argument, values[at]):
                endings[caller.call(name, arguments, [*values[:at], extreme, *values[at + 1 :]])] += 1
    return accepted, endings


def sweep(node, names):
    totals, culprits, start = Counter(), defaultdict(list), time.monotonic()
    process = psutil.Process(node.process.pid)
    with contextlib.closing(Caller(node)) as caller, node.connect("other", patience=0) as other:
        counter, before = torch.zeros(1000, dtype=torch.int64).send(other), process.memory_info().rss
        for number, name in enumerate(names, 1):
            accepted, endings = strain(caller, name)
            totals += endings + Counter({"operators": 1, "reached with valid arguments": accepted})
            for ending in endings.keys() & {"crashed", "ran on"}:
                culprits[ending].append(name)
            assert counter.add_(1).get().eq(number).all(), f"another user's tensor changed during {name}"
            assert time.monotonic() - start < SECONDS, f"only {number} operators were tried in {SECONDS} s"
    assert node.process.poll() is None
    growth = round((process.memory_info().rss - before) / 2**20, 1)
    return {**totals, "growth of the node, MiB": growth, "seconds": round(time.monotonic() - start)}, dict(culprits)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=allowlist.NAMES, metavar="NAME")
    names = parser.parse_args().names
    with tempfile.TemporaryDirectory(prefix="syftnode-") as folder, site(Path(folder), "--memory", "256M") as node:
        figures, culprits = sweep(node, names)
    print(json.dumps(culprits), json.dumps(figures), sep="\n")


if __name__ == "__main__":
    main()
