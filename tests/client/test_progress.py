import functools
import io
import re
import sys
import threading
import time

import pytest
import torch

import syftnode as sy
from syftnode.client import channel, progress
from tests.support import long_operation


class Screen(io.StringIO):
    watched = True

    def isatty(self):
        return self.watched


@pytest.fixture
def node(links):
    with sy.connect(links["alice"]) as connected:
        yield connected


def watch(monkeypatch, delay=0):
    """Every step is drawn, however soon after the last."""
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    monkeypatch.setattr(progress, "bar", functools.partial(progress.bar, mininterval=0))
    monkeypatch.setattr(channel, "POLL_SECONDS", 0.005)
    return screen


def test_transfers_and_waits_show_their_progress(node, monkeypatch):
    screen, deliver = watch(monkeypatch), node.channel.deliver
    values = torch.rand(2**20)
    pointer = values.send(node)
    assert re.search(r"Sending to 'alice':  50%.*2.00M/4.00M.*100%", screen.getvalue(), re.DOTALL)
    assert long_operation(node, 1).item() == 2
    assert re.search(r"Waiting for 'alice', \d+ s", screen.getvalue())
    monkeypatch.setattr(node.channel, "deliver", lambda frame: (time.sleep(0.05), deliver(frame)))
    assert torch.equal(pointer.get(), values)
    assert re.search(r"Receiving from 'alice': +\d+%.*M/4.00M", screen.getvalue())
    assert screen.getvalue().endswith(" \r")  # The line was wiped.


@pytest.mark.parametrize("reason", ["soon over", "a log", "another thread"])
def test_nothing_is_shown_where_nobody_wants_it(node, monkeypatch, reason):
    screen = watch(monkeypatch, delay=100 * (reason == "soon over"))
    screen.watched = reason != "a log"
    sums = []
    worker = threading.Thread(target=lambda: sums.append(torch.ones(2**20).send(node).get().sum()))
    if reason == "another thread":
        worker.start()
        worker.join()
    else:
        worker.run()
    assert (sums, screen.getvalue()) == ([2**20], "")
