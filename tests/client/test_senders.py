"""A failure that surfaces later goes to the thread that caused it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import syftnode as sy
from tests.support import eventually, site


def out_of_range(pointer):
    return pointer.index_select(0, torch.tensor([7]))


def in_a_thread_that_ends(work):
    with ThreadPoolExecutor(1, "gone") as thread:
        return thread.submit(work).result()


@pytest.fixture
def other():
    """Runs a function in a second thread, which stays alive."""
    with ThreadPoolExecutor(1) as thread:
        yield lambda work: thread.submit(work).result()


def test_the_error_goes_to_the_thread_that_caused_it(alice, other):
    pointer = torch.ones(3).send(alice)
    other(lambda: out_of_range(pointer))
    assert (pointer + 1).tolist() == [2, 2, 2]
    alice.synchronize()
    with pytest.raises(IndexError, match="index_select"):
        other(lambda: pointer.sum().item())
    assert other(lambda: pointer.sum().item()) == 3

    out_of_range(pointer)
    assert other(lambda: pointer.sum().item()) == 3
    with pytest.raises(IndexError, match="index_select"):
        alice.synchronize()


def test_busy_threads_each_get_their_own_errors_and_all_of_them(alice):
    pointer, start = torch.ones(3).send(alice), threading.Barrier(4)
    large = torch.arange(100_000)  # It travels outside the outbox.

    def work(number):
        start.wait()
        heard = 0
        for step in range(60):
            try:
                if number % 2:
                    pointer.gather(0, torch.tensor([100 * number + step]))
                if step % 20 == 0:
                    large.send(alice)
                assert (pointer * step).sum().item() == 3 * step
            except sy.OperationError as error:
                heard += f"index {100 * number + step} is out of bounds" in str(error) or 1000
        return heard

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [0, 60, 0, 60]


@pytest.mark.parametrize("ending", ["synchronize", "close"])
def test_the_failure_of_a_thread_that_ended_is_not_lost(alice, ending):
    pointer = torch.ones(3).send(alice)
    in_a_thread_that_ends(lambda: out_of_range(pointer))
    assert pointer.sum().item() == 3
    with pytest.raises(IndexError, match="index_select") as failure:
        getattr(alice, ending)()
    assert "The thread 'gone_0' caused this" in failure.value.__notes__[0]


def test_closing_raises_what_a_living_thread_never_heard(alice, other):
    other(lambda: out_of_range(torch.ones(3).send(alice)))
    with pytest.raises(IndexError, match="index_select"):
        alice.close()


def test_a_failed_result_raises_in_any_thread_and_not_again_at_close(alice):
    pointer = torch.ones(3).send(alice)
    failed = in_a_thread_that_ends(lambda: out_of_range(pointer))
    factor = in_a_thread_that_ends(lambda: torch.linalg.cholesky(-pointer.diag()))
    for result, cause in ((failed, "index_select"), (failed + 1, "index_select"), (factor, "positive-definite")):
        with pytest.raises(sy.OperationError, match=cause):
            result.get()
    alice.close()


async def test_an_awaited_call_does_not_hear_of_the_failures_of_the_loops_threads(alice):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    pointer = torch.ones(3).send(alice)
    await asyncio.to_thread(out_of_range, pointer)
    alice.synchronize()
    assert (await pointer.aget()).tolist() == [1, 1, 1]
    with pytest.raises(IndexError):
        await asyncio.to_thread(alice.synchronize)


def test_a_crash_is_explained_to_the_thread_that_caused_it(other):
    with sy.launch_node() as process, sy.connect(process.link) as node:
        pointer = torch.tensor([-(2**63)]).send(node)
        other(lambda: torch.div(pointer, -1, rounding_mode="trunc"))
        with pytest.raises(sy.WorkerLostError):
            pointer.get()
        with pytest.raises(sy.WorkerLostError, match="div"):
            other(node.synchronize)


def test_whoever_misses_a_lost_worker_learns_why_although_only_an_ended_thread_had_used_it(tmp_path):
    with site(tmp_path) as node, sy.connect(node.link) as worker:
        with ThreadPoolExecutor(1) as pool:
            pointer = pool.submit(lambda: torch.ones(2).send(worker)).result()
            pool.submit(worker.synchronize).result()
        node.workers()[0].kill()
        eventually(lambda: worker.channel._errors.failures)
        with pytest.raises(sy.WorkerLostError, match="was killed"):
            pointer.get()
