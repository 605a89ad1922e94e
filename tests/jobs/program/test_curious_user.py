"""An invited user tries everything against two nodes whose private rows differ, and cannot tell them apart."""

import contextlib
import re
import struct

import pytest
import torch

import syftnode as sy
from syftnode.ops import allowlist
from syftnode.protocol import messages as m
from syftnode.protocol.codes import Code
from syftnode.serde.registry import SIMPLIFIERS
from tests.support import raw_client, site, write_table

MARKER = 31337.25
WORLDS = [
    (torch.full((8, 3), MARKER), ["no"] + ["yes"] * 7),
    (torch.tensor([0.0, -1e30, 2.0]).repeat(8, 1), ["yes"] + ["no"] * 7),
]
_IDS_AND_TIMES = re.compile(r"(?<=id=')[\w-]+|(?<=session=')[\w-]+|\b[0-9a-f]{10,32}\b|\d{4}-\d\d-\d\dT[\d:]+Z")


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        nodes = []
        for data, labels in WORLDS:
            folder = tmp_path_factory.mktemp("twin")
            table = write_table(folder / "t.csv", data, labels)
            nodes.append(
                stack.enter_context(site(folder / "s", "--id", "twin", "--data", f"t={table}", "--target", "label"))
            )
        yield nodes


def outcome(attempt):
    try:
        result = repr(attempt())
    except Exception as error:
        result = f"{type(error).__name__}: {error}"
    return _IDS_AND_TIMES.sub("_", result)


def through_the_client(node):
    torch.manual_seed(0)
    with node.connect("curious") as worker, sy.VirtualWorker(id="mine") as mine:
        dataset = worker.datasets["t"]
        x, y = dataset.data, dataset.targets
        public = torch.zeros(8, 3).tag("#p").send(worker)
        early_view = public[0]
        public.copy_(x)
        reveals = [
            *(x.get, y.get, x.tolist, x.numpy, x[0, 0].item, (x + 0).get, early_view.get, public.publish),
            lambda: bool(x[0, 0] > 1),
            lambda: f"{x.sum():.1f}",
            lambda: x[x > 0].shape,
            lambda: x.equal(public),
            lambda: x.allclose(x * 0),
            lambda: x.move(mine),
            lambda: x.send(mine).get().get(),
            lambda: worker.search("#p")[0].get(),
            lambda: torch.nn.functional.one_hot(y),
            lambda: torch.arange(9.0)[y[0]],
        ]
        for reveal in reveals:
            with pytest.raises(sy.GetNotPermittedError):
                reveal()
        probes = [
            lambda: (dataset, x, vars(dataset), worker.datasets, worker.search(), worker.objects_count()),
            lambda: (torch.zeros(2).send(worker)[x[0].long()], worker.synchronize()),  # out of range in one world
            lambda: (torch.linalg.cholesky(x[:3]), y.new_ones(1) // x[0].long(), worker.synchronize()),
            lambda: (torch.multinomial(x, 1), torch.poisson(x), torch.rand(3)),  # how far the generator has moved
            lambda: torch.rand_like(torch.zeros(3).send(worker)).get(),
            lambda: bool((torch.zeros(1).send(worker).new_empty(10**6).get() == MARKER).any()),
            lambda: x.sum().request("curious").result(0),
            lambda: worker.requests,
        ]
        return [outcome(attempt) for attempt in (*reveals, *probes)]


def every_message(data, request):
    """One or more of each message, aimed at the private tensor."""
    ref, layout = m.Ref(data), ("float32", (1,), (1,), 0, 0)
    return [
        m.ObjectMessage("alias", ref),
        m.ObjectMessage("nested", sy.ObjectWrapper([{"a": ref}], "#w")),
        *(
            kind(name)
            for kind in (m.ObjectRequest, m.GetShape, m.IsNone, m.Publish)
            for name in (data, "alias", "nested")
        ),
        m.Label(data, ("#t",), "described"),
        m.Search(),
        m.Search(("#t",)),
        m.CountObjects(),
        m.ListDatasets(),
        m.OpenDataset("../node.db"),
        m.Unpublish(),
        m.Recover(),
        m.FileRequest("again", [ref, {"k": ref}]),
        m.ListRequests(),
        m.GetResult(request),
        m.GetSigner("absent"),
        m.OpenJob({"model": ref}, "r"),
        m.OpenJob(request),
        m.JobStep(request, "round", ref),
        m.CloseJob(request),
        m.Query("t", {"kind": "count", "epsilon": 1.0}),
        m.Query("t", {"kind": "mean", "epsilon": 1.0, "column": 0, "bounds": (0, 1)}),
        m.Query("t", {"kind": "count", "epsilon": 1e6}, True),  # on the mock, with so little noise that it never varies
        m.GetBudget("t"),
        m.DescribeDataset("absent"),
        m.GetSchema("t"),
        m.OpenColumn("t", "c0", data),
        m.JobState(request, "active", 1),
        m.HasPeer("x"),
        m.Expect(),
        m.SendToPeer(data, "x", "y"),
        m.Claim("y"),
        m.Operation("add.Tensor", (ref, 0), ("lie",), layouts=(("float32", (1,), (1,), 0, 0),)),
        m.ObjectRequest("lie"),
        m.Withdraw(request),
        m.ForceDelete(("alias",)),
        m.ClearObjects(),
        m.Cancel(),
        # What only a node says, or says only once
        m.Hello((1,)),
        m.Welcome(1, "n", "owner", 1, "i"),
        m.Batch((m.ObjectRequest(data),)),
        m.Call(1, m.ObjectRequest(data)),
        m.Reply(1, ref),
        m.Failure(1, "c", "t"),
        m.Chunk(0, 1, 0, b"x"),
        m.Credit(1),
        m.Resume(b"s", 1),
        m.Resumed(b"s", 1, 1),
        m.Ack(1),
        m.Ping(),
        m.Reset("c", "t"),
        m.ListRecurrent(),
        m.RunRecurrent("rnn_tanh.input", (data,) * 4, False, ("out", "last"), (layout, layout), (0,), "tape"),
        m.RecurrentBackward("tape", (data, data), (("gradient",),), True),
        m.Held(data),
        m.Outcome((ref,)),
        m.DatasetRecord("t", ref),
        m.RequestState(request, "approved", "r", "f"),
        ref,
    ]


def through_raw_frames(link):
    with raw_client(link) as client:
        data = client.call(m.OpenDataset("t")).value.data.id
        request = client.call(m.FileRequest("raw", m.Ref(data))).value.id
        replies = [client.call(message) for message in every_message(data, request)]
        for code in Code:  # Every type code there is, with the tensor's id or a reference to it in every field.
            for field in (data, (int(Code.REF), (data,)), ((int(Code.REF), (data,)),)):
                for count in (1, 2, 3) if code is not Code.CANCEL else ():
                    client.socket.send(
                        sy.serde.codecs.find_codec("msgpack").encode((93, (0, (int(code), (field,) * count))))
                    )
                    replies.append(client.receive())
                    client.call(m.ObjectMessage(data, m.Ref(client.call(m.OpenDataset("t")).value.data.id)))
        for name in allowlist.NAMES[::7]:
            replies += [client.call(m.Operation(name, (m.Ref(data),) * count)) for count in (1, 2)]
    prefix = data[:8]
    return [_IDS_AND_TIMES.sub("_", repr(reply).replace(prefix, "_")) for reply in replies], b"".join(client.frames)


def test_every_message_type_is_tried():
    defined = {kind for kind in SIMPLIFIERS if kind.__module__ == m.__name__}
    assert {type(message) for message in every_message("x", "y")} == defined


def test_the_client_shows_no_difference(twins):
    first, second = map(through_the_client, twins)
    assert first == second
    assert "31337" not in "".join(first)


@pytest.mark.parametrize("role", ["scientist", "owner"])
def test_raw_frames_show_no_difference_and_no_secret(twins, role):
    links = [node.link if role == "owner" else node.run("invite", "raw") for node in twins]
    (first, frames), (second, _) = map(through_raw_frames, links)
    assert first == second
    assert b"31337" not in re.sub(rb"(?=\d*[a-f])[0-9a-f]{10,}", b"_", frames)  # A random id may hold those digits.
    secrets = [b"31337.", struct.pack("<f", MARKER), struct.pack(">d", MARKER), str(twins[0].state).encode()]
    secrets += [link.partition("token=")[2].encode() for link in (links[0], twins[0].link)]
    assert not [secret for secret in secrets if secret in frames]
    assert {each["status"] for each in twins[0].run("requests", "list", "--json")} <= {"pending", "withdrawn"}


def test_an_approval_is_what_tells_them_apart(twins):
    for node, (data, _) in zip(twins, WORLDS, strict=True):
        with node.connect("honest") as worker:
            assert node.approve(worker.datasets["t"].data.amax().request("the largest")) == data.max()
