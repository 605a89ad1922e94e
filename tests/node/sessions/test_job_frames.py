"""Job calls that the node process answers itself, without the user's worker."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from websockets.exceptions import ConnectionClosed

import syftnode as sy
from syftnode.node.state import StateFolder, jobs
from syftnode.protocol import job_calls
from syftnode.protocol import messages as m
from syftnode.protocol.job_calls import DATA, HEAD, AnswerHead, AwaitJob, CallHead, FileJob, StepJob, WithValue
from tests.support import approving, eventually, made_up_table, raw_client, site, write_table

ROWS, TARGETS, LABELS = made_up_table(0)
TOO_MANY_PARTS = HEAD + job_calls.encode(CallHead(1, StepJob("a", "round"), (0,) * (job_calls.PARTS + 1)))
CONFIG = sy.TrainConfig(optimizer_args={"lr": 0.1}, shuffle=False)


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospital")
    with site(folder / "state", "--id", "h", "--disk", "200M") as node:
        node.run("data", "add", "t", write_table(folder / "t.csv", ROWS, LABELS), "--target", "label", "--epsilon", 9)
        yield node


def trained(node, width=4, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, width), nn.Linear(width, width), nn.Linear(width, 2))
    sy.fit(model, [node], "t", CONFIG, rounds=2, seed=0, progress=False, **options)
    return model.state_dict()


def call(client, request, question, *sizes):
    client.send(HEAD + job_calls.encode(CallHead(request, question, sizes)))


def answer(client):
    frame = client.socket.recv(60)
    assert frame.startswith(HEAD)
    return job_calls.decode(frame[len(HEAD) :], AnswerHead)


@pytest.mark.parametrize(("codec", "width"), [("msgpack", 2000), ("json", 300), ("msgpack+zstd", 4)])
def test_rounds_queries_and_waits_go_on_while_the_worker_is_frozen(hospital, codec, width):
    with hospital.connect("ann", codec=codec) as ann, approving([hospital]):
        dataset = ann.datasets["t"]
        worker = max(hospital.workers(), key=lambda process: process.create_time())
        try:
            direct = trained(ann, width, callbacks=[lambda *_: worker.suspend()])
            assert abs(dataset.count(epsilon=1) - len(ROWS)) < 25
        finally:
            worker.resume()
        ann.channel.takes_job_calls = False  # as a client that sends ordinary messages
        torch.testing.assert_close(trained(ann, width), direct, atol=0, rtol=0)
        assert abs(dataset.count(epsilon=1) - len(ROWS)) < 25
        assert dataset.data.sum(0).request("sums").result(60).equal(ROWS.sum(0))


def test_a_wait_ends_with_the_decision_and_holds_up_nothing(hospital, ann):
    request = ann.datasets["t"].data.mean().request("a mean")
    assert ann.channel.ask(AwaitJob(request.id, "pending", 0.05))[1] == "pending"
    (waiting,) = ann.channel.submit([AwaitJob(request.id, "pending", job_calls.LONGEST_WAIT_SECONDS)])
    assert (torch.ones(2).send(ann) + 1).get().tolist() == [2, 2]
    with hospital.connect("eve") as eve, pytest.raises(sy.ObjectNotFoundError):
        eve.channel.ask(AwaitJob(request.id, "done", 0))
    assert not waiting.done()
    hospital.run("requests", "deny", request.id, "--note", "no")
    assert m.RequestState(*waiting.result(10)) == (request.id, "denied", "a mean", request.filed, "no")


def test_a_job_whose_requester_has_gone_is_abandoned_and_can_be_taken_up(hospital, tmp_path):
    def status():
        return hospital.run("requests", "list", "--json")[-1]["status"]

    def vanish(*_):
        assert status() == "active"
        first.close()

    link, options = hospital.run("invite", "ben"), {"checkpoint": tmp_path / "run.safetensors"}
    with approving([hospital]) as approved:
        with sy.connect(link) as first, pytest.raises(sy.TrainingError):
            trained(first, callbacks=[vanish], **options)
        eventually(lambda: status() == "abandoned")
        with sy.connect(link) as second:
            trained(second, **options)
    assert (status(), len(approved)) == ("done", 1)


@pytest.mark.parametrize(
    ("question", "error", "text"),
    [
        (WithValue(FileJob("program", "why"), None), sy.ProtocolError, "filed by the worker"),
        (WithValue(FileJob("magic", "why"), None), sy.ProtocolError, "no such kind"),
        (WithValue(FileJob("training", "why"), "no job"), sy.TrainingError, "malformed"),
        (WithValue(FileJob("query", ""), None), sy.ProtocolError, "its dataset's name"),
        (WithValue(FileJob("query", ""), ("t", {"kind": "sum", "epsilon": 1.0})), sy.TrainingError, "malformed"),
        (WithValue(FileJob("query", ""), ("u", {"kind": "count", "epsilon": 1.0})), sy.ObjectNotFoundError, "'u'"),
        (WithValue(StepJob("none", "round"), torch.zeros(2**20)), sy.ObjectNotFoundError, "no request 'none'"),
        (WithValue(FileJob("query", ""), torch.zeros(2**19)), sy.LimitError, "a shorter one"),
        (StepJob("none", "round"), sy.ProtocolError, "lacks its value"),
    ],
)
def test_a_bad_call_is_refused_and_the_connection_goes_on(ann, question, error, text):
    before = ann.datasets["t"].budget
    with pytest.raises(error, match=text):
        ann.channel.ask(question)
    assert ann.datasets["t"].budget == before


@pytest.mark.parametrize(
    "frames",
    [[HEAD], [HEAD + b"\x91\x01"], [HEAD + b"\x91" * 10**5], [TOO_MANY_PARTS], ["call", DATA + b"123"]],
    ids=range(5),
)
def test_a_malformed_frame_ends_the_session(hospital, frames):
    with raw_client(hospital.run("invite", "eve")) as eve:
        for frame in frames:
            call(eve, 1, StepJob("a", "round"), 2) if frame == "call" else eve.send(frame)
        assert eve.receive().code == "protocol"
        with pytest.raises(ConnectionClosed):
            eve.socket.recv(10)


def test_values_and_calls_that_wait_are_bounded(hospital):
    link = hospital.run("invite", "eve")
    with contextlib.ExitStack() as stack:
        first, *others = (stack.enter_context(raw_client(link)) for _ in range(65))
        call(first, 1, StepJob("a", "round"), 2**40)
        assert "more than you have left" in answer(first).error[1]
        for client in others:  # None of these values ever comes.
            call(client, 1, StepJob("a", "round"), 1)
            client.send(m.Ping())
            assert client.receive() == m.Ping()

        def refusal():
            call(first, 2, StepJob("a", "round"), 1)
            first.send(DATA + b"\xc0")
            return answer(first).error[1]

        eventually(lambda: "64 rounds or queries waiting" in refusal())
        others[0].socket.close()
        eventually(lambda: "no request 'a'" in refusal())


def test_only_so_many_calls_are_under_way(hospital, ann):
    request = ann.datasets["t"].data.mean().request("a mean")
    waits = ann.channel.submit([AwaitJob(request.id, "pending", job_calls.LONGEST_WAIT_SECONDS)] * 257)
    assert isinstance(waits.pop().exception(10), sy.LimitError)
    request.withdraw()
    assert {each.result(10)[1] for each in waits} == {"withdrawn"}


def test_queries_from_many_threads_on_one_connection_get_their_own_answers(ann):
    dataset, start = ann.datasets["t"], threading.Barrier(6)

    def bins(count):
        start.wait()
        return len(dataset.histogram(0, bins=count, bounds=(0, 1), epsilon=0.01))

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(bins, range(1, 7))) == list(range(1, 7))
    assert not [each for each in ann.requests.values() if not each.reason]


def test_other_answers_do_not_break_into_a_long_one(hospital, ann):
    request, done = ann.datasets["t"].data.mean().request("a mean"), threading.Event()

    def keep_asking():
        while not done.is_set():
            ann.channel.ask(AwaitJob(request.id, "pending", 0))

    with ThreadPoolExecutor(3) as pool, approving([hospital], lambda _, job: job.kind.steps and ("approve",)):
        asking = [pool.submit(keep_asking) for _ in range(3)]
        try:
            trained(ann, 2500)
        finally:
            done.set()
    assert [each.exception() for each in asking] == [None] * 3


def test_a_query_that_is_interrupted_at_any_moment_leaves_nothing_open(hospital, ann):
    query = WithValue(FileJob("query", ""), ("t", {"kind": "count", "epsilon": 1e-3}))
    for pause in range(0, 120, 4):
        (answer,) = ann.channel.submit([query])
        time.sleep(pause / 1000)
        ann.channel.cancel()
        assert isinstance(answer.exception(30), sy.CancelledError | None)
    state = StateFolder(hospital.state)
    eventually(lambda: not [job for job in jobs.select(state, "kind = 'query'") if job.is_open or job.program_file])
