"""The direct carrier, over socket pairs, with a thread for each party."""

import itertools
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import syftnode as sy
from syftnode.crypto.sharing import steps
from syftnode.worker.shares.party_transport import PartyTransport
from tests.crypto.sharing.parties import seated, split, step_on

LARGE = np.arange(200_000)  # far more than a socket holds


class Mesh:
    def __init__(self, holders, **options):
        self.parties, self.sockets = seated(holders), [{} for _ in range(holders + 1)]
        for a, b in itertools.combinations(range(holders + 1), 2):
            self.sockets[a][b], self.sockets[b][a] = socket.socketpair()
        self.links = [PartyTransport(each, "abcd"[: holders + 1], **options) for each in self.sockets]
        self.numbers = itertools.count(1)

    def square(self, values, failing=None, absent=()):
        """Each party's share, or its error."""
        number, step = next(self.numbers), step_on("multiply", (0,), [values, values])
        held = [*([share, share] for share in split(values, len(self.links) - 1)), None]

        def protocol(index):
            if index == failing:
                raise MemoryError
            return (yield from steps.run(self.parties[index], number, step, held[index]))

        with ThreadPoolExecutor(len(held)) as pool:
            present = [index for index in range(len(held)) if index not in absent]
            futures = [pool.submit(self.links[index].drive, number, protocol(index)) for index in present]
            return [future.exception(30) or future.result() for future in futures]


@pytest.fixture
def mesh():
    made = []
    yield lambda *args, **options: made.append(Mesh(*args, **options)) or made[-1]
    for each in made:
        for links in each.links:
            links.close()


def opened(outcomes):
    return sum(outcomes[:-1]).view(np.int64)


def test_holders_that_all_send_much_at_once_get_through(mesh):
    assert np.array_equal(opened(mesh(3).square(LARGE)), LARGE**2)


def test_keys_are_swapped(mesh):
    keys = [bytes([index]) * 32 for index in range(3)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(PartyTransport.swap, mesh(2).links, keys)) == [keys] * 3


@pytest.mark.parametrize("failing", range(4))
def test_one_partys_failure_reaches_the_others_and_the_next_step_works(mesh, failing):
    group = mesh(3)
    outcomes = group.square(LARGE, failing)
    for outcome in outcomes[2:3] if failing == 3 else outcomes[:3]:  # Only the last holder hears from the dealer.
        assert isinstance(outcome, sy.QuotaError)
        assert f"node {'abcd'[failing]!r}" in str(outcome)
    assert np.array_equal(opened(group.square(LARGE)), LARGE**2)


@pytest.mark.parametrize("gone", [0, 2])
def test_a_party_that_has_gone_is_an_error(mesh, gone):
    group = mesh(2)
    group.links[gone].close()
    outcome = group.square(LARGE, absent=[gone])[gone // 2]
    assert isinstance(outcome, sy.SharingError)
    assert f"link to node {'abc'[gone]!r} has ended" in str(outcome)


def test_a_silent_party_is_an_error(mesh):
    outcome, _ = mesh(2, patience=0.2).square(np.arange(3), absent=[1])
    assert "'b' was silent" in str(outcome)


def test_a_wait_can_be_cancelled(mesh):
    outcome, _ = mesh(2, stop=lambda: sy.CancelledError("enough")).square(np.arange(3), absent=[1])
    assert isinstance(outcome, sy.CancelledError)


def test_what_is_no_frame_ends_the_link(mesh):
    group = mesh(2)
    group.sockets[1][0].send(b"\xff" * 16)
    assert "has ended" in str(group.square(np.arange(3), absent=[1])[0])
