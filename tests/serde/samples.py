"""Samples of every registered type, and a strict comparison. To cover a new type, add a line to `samples`."""

import struct
import warnings
from collections import OrderedDict

import numpy as np
import torch

import syftnode as sy
from syftnode.crypto.sharing.steps import Operand, Step
from syftnode.ops.layout import PRIVATE
from syftnode.protocol import messages as m
from syftnode.serde import registry
from syftnode.serde.stream import Assembler, chunk_frames
from syftnode.tensors.joint import messages as jm
from syftnode.tensors.pointer.handle import Handle, Pointer
from syftnode.tensors.pointer.wire import MultiPointerRecord, PointerRecord
from syftnode.tensors.programs import messages as p
from syftnode.tensors.programs.plan import _Sent
from syftnode.tensors.shared import AdditiveSharingTensor
from syftnode.tensors.shared import messages as sm
from syftnode.tensors.shared.wire import SharedRecord
from tests.owner_questions import om

LAYOUT = ("float32", (2, 3), (3, 1), 0, 0)
DTYPES = sorted({each for each in vars(torch).values() if isinstance(each, torch.dtype)}, key=str)
RETURN_TYPES = [kind for kind in vars(torch.return_types).values() if hasattr(kind, "n_fields")]
NUMPY_SCALARS = [*(np.dtype(char).type(1) for char in "?bBhHiIlLqQefdFD"), np.str_("é"), np.bytes_(b"a")]


def samples(alice, bob):
    return [
        *(None, True, False, 0, -1, 2**53 + 1, -(2**63), 2**64 - 1, "", "größe 😀\0", b"", b"\xff"),
        *(1.0, 0.1, -0.0, 5e-324, 1e300, float("nan"), float("-inf"), complex(-0.0, float("inf"))),
        *(2**64, -(2**63) - 1, 7**2000, bytes(range(256)) * 4),
        *([], [1, [2.0, (3,)]], (), (1, (2, 3)), {1, "1", (2,)}, frozenset({frozenset()}), ...),
        *({}, {1: "a", "1": None, (1, 2): {}}, OrderedDict(b=1, a=2), range(1, 2**70, 3), slice(None, 2, -1)),
        np.arange(300, dtype=">i4").reshape(3, 100).T[::2],
        *(np.array(1.5), np.zeros((0, 2)), np.array(["a", "größe"]), np.array(["2024-01-05", "NaT"], "M8[D]")),
        *(*NUMPY_SCALARS, np.datetime64("2024-01-05T10:00"), np.timedelta64(3, "25ms")),
        *(*DTYPES, torch.device("cpu"), torch.device("cuda", 1), torch.Size(()), torch.Size((2, 0))),
        *(torch.strided, torch.sparse_coo, torch.contiguous_format, torch.channels_last, torch.preserve_format),
        *tensors_of_every_dtype(),
        torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        *(
            torch.randn(1, 3).expand(40, 3),
            torch.randn(3, dtype=torch.cfloat).conj(),
            torch.randn(3).cfloat().conj().imag,
        ),
        with_grad(torch.randn(30, 2, requires_grad=True)).tag("#b", "#a").describe("größe"),
        *(with_grad(torch.nn.Parameter(torch.randn(2))), torch.nn.Parameter(torch.arange(2), requires_grad=False)),
        *(kind([torch.tensor(n) for n in range(kind.n_fields)]) for kind in RETURN_TYPES),
        *(torch.ones(2).send(alice), torch.ones(2).send(alice).send(bob), torch.ones(2).send(alice, bob)),
        *(alice.send({"a": 1}), sy.ObjectWrapper([1], ["#a"], "one"), sy.ObjectWrapper(None)),
        *(PointerRecord("far", "s", 1, LAYOUT, PointerRecord("near", "t", "x")), private_pointer(alice)),
        MultiPointerRecord([PointerRecord("far", "s", 1, LAYOUT)]),
        *sharing(alice, bob),
        *(message for object_id in (0, 2**64 - 1, "", "größe") for message in messages_about(object_id)),
        *(
            m.Operation("abs"),
            m.Recover(),
            m.Search(("#a",)),
            m.CountObjects(),
            om.GetSummary(),
            om.AwaitChange(3),
            om.ListFiled(("pending",), 10, None, "mean age", "ada", "ward", "result", True, ("a",)),
            om.ShowRequest("a"),
            om.PreviewRequest("a"),
            om.PrintProgram("a"),
            om.Approve("a", "d"),
            om.Deny("a", "no"),
            om.ListStudies(10),
            om.NarrowStudy("a", ("bob",), (), ("age",), ("cox",), "2027-06-30", 10),
            om.ListHosted(),
            om.ListUsers(),
            om.Invite("grace", True, True, False),
            om.Revoke("ada"),
            om.ListPeers(),
            om.GetActivity(),
            om.ListCurves(10),
            om.SearchAudit("ada", 7, 10),
            om.CheckAudit(),
            om.ApproveMany((("a", "00"), ("b", "11"))),
            om.DenyMany(("a", "b"), "too few people"),
            om.ListReleases("Ada", "ward", None, "2027-01-01", None, "Europe/Oslo", 7, 10),
            om.ExportReleases("Ada", None, None, None, None, None, "csv"),
            om.ReadExport("0123456789abcdef", 0),
            om.BeginUpload("a.csv", 3),
            om.ContinueUpload("a", 0, b"abc"),
            om.DropUpload("a"),
            om.PreviewUpload("a", "{}"),
            om.HostUpload("a", "{}", '{"name": "a"}'),
            om.ShowHosted("a"),
            om.SetPolicy("a", "b", "{}"),
            om.RemoveHosted("a", "b"),
            om.ConfirmHosted("a", "b"),
            om.AddPeer("a", "b"),
            om.RemovePeer("a"),
            m.ClearObjects(),
            m.ListDatasets(),
            m.OpenDataset("a"),
        ),
        *(m.Unpublish(("#a",)), m.FileRequest("why", [m.Ref(1)]), m.ListRequests(), m.ListRequests("r")),
        *(m.GetResult("r"), m.Withdraw("r"), m.RequestState("r", "denied", "why", "today", "no")),
        *(m.GetSigner("a"), m.OpenJob({"rounds": 1}, "why"), m.JobState("j", "active", 2, 0.5), m.GetBudget("a")),
        *(m.DescribeDataset("a"), m.GetSchema("a"), m.OpenColumn("a", "age", 1)),
        *(m.JobStep("j", "round", [1]), m.CloseJob("j", False), m.Query("a", {"kind": "count"}, True)),
        *(m.HasPeer("i"), m.Expect(), m.Claim("t"), m.Outcome((1.0, None), b"state")),
        m.DatasetRecord("a", m.Held(1), m.Held(2), ("x",), ("y",), "about", ("#a",), m.DatasetRecord("a", m.Held(3))),
        *(m.Resume(), m.Resume(b"secret", 3), m.Resumed(b"secret", 4, 5), m.Ack(3), m.Ping()),
        *(m.Hello((1, 2)), m.Welcome(1, "alice", "ada", 8, "i"), m.Batch((m.Call(1), m.Recover())), m.Batch()),
        *(m.Failure(None, "quota", "why"), m.Chunk(0, 4, 2, b"ab"), m.Credit(0), m.Cancel(), m.Reset("error", "why")),
        jm.FileJoint(
            "why", torch.ones(2, dtype=torch.uint8), torch.ones(1, dtype=torch.uint8), (m.Ref(1),), (torch.arange(2),)
        ),
        *(m.ListRecurrent(), m.RecurrentBackward(6, (7, None), ((8,), ("x", 9)), True)),
        m.RunRecurrent("gru.input", (1, 2, "x", 3), False, (4, 5), (LAYOUT, LAYOUT), (0, 2), 6),
        *(jm.GetJointShare("r"), jm.GetNodeKey()),
        *plans(alice),
        *kinds(),
    ]


def kinds():
    x, key = torch.tensor([[1.5, -2.0], [0.0, 3.0]]).t(), sy.keygen()[0]
    typed, whole, crt = sy.SyftTensor.FloatTensor(x), sy.SyftTensor.IntegerTensor([1]), x.fix_precision(storage="crt")
    return [
        *(typed, typed.child, typed.child.child, whole.child, sy.AutogradTensor(typed), sy.LoggingTensor(x).tag("#a")),
        *(x.fix_precision(), crt, crt.child, key, x.encrypt(key), x.long().encrypt(key).describe("one")),
    ]


def plans(node):
    plan = sy.Plan.from_module(torch.nn.Linear(3, 2), torch.ones(4, 3)).tag("#a").describe("one")
    stateless = sy.func2plan(args_shape=[(-1, 2)])(lambda x: {"mean": x.sum() / x.shape[0]})
    return [
        *(plan, _Sent(*plan.record()), plan.send(node), p.OpenedPlan(*stateless.record())),
        sy.Protocol([("a", stateless), ("b", plan), ("a", stateless)], ["#a"], "one"),
        *(p.RunPlan(1, (2, "x"), (3, None), False, (4,), (LAYOUT, None), 5, 6, (0,)), p.OpenPlan("x")),
        p.SetPlanState(1, (2, "x"), False),
        *(p.PlanOutcome((m.Held(1), 2), ((0, 1), ()), b"state"), p.PlanBackward(6, (7, None), ((0, "x"),))),
    ]


def messages_about(at):
    return [
        *(m.Ref(at), m.ObjectMessage(at, torch.ones(100)), m.ForceDelete((at, 1)), m.Label(at, ("#a",), "")),
        m.Operation("max.dim", (m.Ref(at), 0), (at, None), (("keepdim", True),), (LAYOUT, None), 5),
        *(m.ObjectRequest(at), m.GetShape(at), m.IsNone(at), m.Publish(at), m.SendToPeer(at, "i", "t")),
        *(m.Held(at, 14, LAYOUT, ("#a",), "one"), m.Call(at, m.IsNone(at)), m.Reply(at, 0), m.Failure(at, "a", "b")),
        PointerRecord("far", "s", at),
    ]


def sharing(alice, bob):
    step = Step("scale", (np.arange(3),), (Operand("x", (2, 3), (0, 1), 4),), "y")
    key, mail = sm.PartyKey(b"public", b"signer", b"signature"), ((1, np.arange(24, dtype=np.uint8)),)
    return [
        *(torch.arange(3).share(alice, bob), SharedRecord("far", (2,), ("a", "b"), "c"), step, key, sm.LeaveSeat("g")),
        *(sm.TakeSeat("g", 0, 2, ("a", "b")), sm.MeetParties("g", (key,), (1,)), sm.DialParty("g", 1, "who", "t")),
        *(sm.RunStep("g", 1, step, 7), sm.RelayStep("g", 2, step, None, mail), sm.StepProgress(False, 0, mail)),
        sm.CheckLinks("g"),
    ]


def tensors_of_every_dtype():
    """Random bits, so NaNs of every kind too: whole, transposed, with gaps, 0-d and empty."""
    with warnings.catch_warnings(action="ignore"):  # complex32 is experimental
        for dtype in DTYPES:
            if not str(dtype).startswith("torch.q"):
                bits = torch.randint(2 if dtype is torch.bool else 256, (9, 8 * dtype.itemsize), dtype=torch.uint8)
                whole = bits.view(dtype)
                yield from (whole, whole.t(), whole[1::2, ::3], whole[1, 1], whole[:0])


def with_grad(tensor):
    tensor.grad = torch.randn_like(tensor)
    return tensor


def private_pointer(node):
    return sy.PointerTensor.from_handle(Handle.of_held(node, m.Held("private", 14, (*LAYOUT[:4], PRIVATE))))


def describe(obj):
    """Plain data that is equal only for objects of the same types and the same bits. It never calls serde."""
    kind = type(obj)
    if isinstance(obj, Pointer):
        kind = sy.ObjectPointer if kind is sy.PointerPlan else kind  # It travels as a plain address.
        return kind, obj.location, obj.id_at_location, describe(getattr(obj, "child", None))
    if isinstance(obj, sy.Plan | _Sent):
        return sy.Plan, describe(tuple(obj if kind is _Sent else obj.record()))
    if isinstance(obj, sy.MultiPointerTensor):
        return kind, [(name, child.location, child.id_at_location) for name, child in obj.child.items()]
    if isinstance(obj, AdditiveSharingTensor):
        return kind, obj.dtype, obj.secret()
    if isinstance(obj, sy.PaillierTensor):
        return kind, obj.packing, obj.shape, [(cell.ciphertext, slot) for cell, slot in obj.elements()], obj.description
    if isinstance(obj, sy.TensorKind):
        contents = [describe(getattr(obj, name)) for name in obj.contents]
        return kind, obj.dtype, obj.shape, contents, obj.requires_grad, set(obj.tags), obj.description
    if isinstance(obj, torch.Tensor):
        values = obj.detach().resolve_conj().resolve_neg()
        if values.is_complex():
            values = torch.view_as_real(values)
        bits = values.view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[values.itemsize]).tolist()
        labels = set(getattr(obj, "tags", ())), getattr(obj, "description", None)
        return kind, obj.dtype, obj.shape, bits, obj.requires_grad, describe(obj.grad), labels
    if isinstance(obj, np.ndarray | np.generic):
        return kind is np.ndarray, obj.dtype.str, obj.shape, obj.tobytes()
    if isinstance(obj, float | complex):
        return kind, [struct.pack("d", part) if part == part else "NaN" for part in (obj.real, obj.imag)]
    if isinstance(obj, set | frozenset):
        return kind, sorted(map(describe, obj), key=repr)
    if isinstance(obj, dict | list | tuple):
        return kind, [describe(item) for item in (obj.items() if isinstance(obj, dict) else obj)]
    if isinstance(obj, range | slice):
        return kind, describe((obj.start, obj.stop, obj.step))
    if kind.__module__.startswith("syftnode"):
        return kind, describe(sorted(vars(obj).items()))
    return kind, obj


def through_chunks(obj, codec):
    """The object as the other end of a connection reads it, and the frames that carried it."""
    writer, assembler, reader = registry.Writer(streaming=True), Assembler(), registry.Reader()
    tree = writer.value(obj)
    frames = [*chunk_frames(codec, writer.blobs), codec.encode(tree)]
    for frame in frames[:-1]:
        assembler.add(codec.decode(frame)[1])
    reader.blobs = assembler.take()
    return reader.value(codec.decode(frames[-1])), frames
