"""Drive a node with the unmodified PySyft 0.2.9 WebsocketClientWorker.

Needs Python 3.7, syft 0.2.9, torch 1.4.0 (see make-env) and a system with fork().

    python scenarios.py --port P [--host 127.0.0.1] [--id bob]
                        [--peer-ports P2,P3] [--only NAME,...]

The node's id must equal --id. The peers' ids must be alice and charlie (or
--peer-ids). Scenarios named peers_* run only with --peer-ports. Each scenario
has its own process, connection and timeout, and compares with local torch.
Use a test node: `worker_commands` and --record empty its object store.

--record DIR writes DIR/NAME.jsonl for each single-node scenario, as in tests/compat/transcripts.
"""

import argparse
import base64
import gc
import json
import logging
import multiprocessing
import os
import random
import sys
import traceback
import warnings
import zlib

import numpy as np
import syft as sy
import torch
import torch.nn as nn
import torch.nn.functional as F
import websocket
from syft.exceptions import GetNotPermittedError
from syft.workers.websocket_client import WebsocketClientWorker

SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def equal(got, want):
    if type(got) is not type(want) or got != want:
        raise AssertionError("got %r, wanted %r" % (got, want))


def same(got, want, tol=1e-5):
    """Same dtype, shape and values; `got` must be a plain local tensor."""
    assert isinstance(got, torch.Tensor), "got %s, wanted a tensor" % type(got).__name__
    assert not hasattr(got, "child"), "got a wrapper, wanted a plain tensor"
    equal(got.dtype, want.dtype)
    equal(tuple(got.shape), tuple(want.shape))
    if want.dtype in (torch.float16, torch.bfloat16):
        got, want = got.float(), want.float()
    a, b = got.detach().numpy(), want.detach().numpy()
    if a.dtype.kind == "f":
        good = np.allclose(a, b, rtol=tol, atol=tol, equal_nan=True)
    else:
        good = np.array_equal(a, b)
    assert good, "got %s, wanted %s" % (a.tolist(), b.tolist())


def compare(node, inputs, *functions):
    """Run each function on pointers and on local copies; the results must agree."""
    pointers = [t.clone().send(node) for t in inputs]
    for function in functions:
        try:
            want = function(*[t.clone() for t in inputs])
            got = function(*pointers)
            if isinstance(want, torch.Tensor):
                want, got = [want], [got]
            equal(len(got), len(want))
            for pointer, tensor in zip(got, want):
                same(pointer.get(), tensor)
        except Exception as error:
            line = function.__code__.co_firstlineno
            raise AssertionError("case at line %d: %s: %s" % (line, type(error).__name__, error))


def round_trip(node, *tensors):
    for tensor in tensors:
        same(tensor.send(node).get(), tensor, tol=0)


def matrix():
    return torch.tensor([[1.5, -2.0, 3.25], [0.5, 4.0, -1.0]])


def other():
    return torch.tensor([[2.0, 0.5, -1.5], [3.0, 4.0, 0.25]])


def new_tag(word):
    return "#%s-%06d" % (word, random.randrange(10**6))


# ---------------------------------------------------------------- send and get


@scenario
def send_get(bob):
    before = bob.objects_count_remote()
    pointer = matrix().send(bob)
    equal(bob.objects_count_remote(), before + 1)
    same(pointer.get(), matrix())
    equal(bob.objects_count_remote(), before)
    same(matrix().send(bob).child.move(sy.local_worker), matrix())


@scenario
def dtypes(bob):
    for dtype in (torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8):
        limits = torch.iinfo(dtype)
        round_trip(bob, torch.tensor([limits.min, 1, limits.max], dtype=dtype))
    for dtype in (torch.float16, torch.float32, torch.float64, torch.bfloat16):
        round_trip(bob, torch.tensor([-1.5, 0.0, 0.1, float("inf"), float("nan")]).to(dtype))
    round_trip(bob, torch.tensor([True, False, True]))


@scenario
def zero_dim_and_empty(bob):
    round_trip(bob, torch.tensor(2.5), torch.tensor(7), torch.tensor([]), torch.zeros(0, 3))
    compare(bob, [torch.tensor(2.5)], lambda x: x * 2)
    compare(bob, [torch.zeros(0, 3)], lambda x: x.sum(), lambda x: x + 1)


@scenario
def non_contiguous(bob):
    base = torch.arange(24.0).reshape(4, 6)
    round_trip(bob, base.t(), base[1:3, ::2], base[2], torch.tensor([1.0, 2.0]).expand(3, 2))
    same(base.t().send(bob).sum(0).get(), base.t().sum(0))
    compare(bob, [base], lambda x: x.t(), lambda x: x[:, 1])


@scenario
def requires_grad(bob):
    back = matrix().requires_grad_().send(bob).get()
    same(back, matrix())
    equal(back.requires_grad, True)
    equal(matrix().send(bob).get().requires_grad, False)
    pointer = matrix().requires_grad_().send(bob)
    equal((pointer * 2).get().requires_grad, True)
    equal(pointer.detach().get().requires_grad, False)
    x = matrix().requires_grad_()
    (x * x).sum().backward()
    same(x.send(bob).get().grad, 2 * matrix())


@scenario
def parameter(bob):
    back = nn.Parameter(matrix()).send(bob).get()
    equal(type(back), nn.Parameter)
    equal(back.requires_grad, True)
    same(back.data, matrix())
    frozen = nn.Parameter(matrix(), requires_grad=False).send(bob).get()
    equal(frozen.requires_grad, False)
    pointer = nn.Parameter(matrix()).send(bob)
    same((pointer * 3).get(), matrix() * 3)


@scenario
def tags_and_description(bob):
    tag = new_tag("kept")
    x = matrix().tag(tag, "#caf\u00e9").describe("two rows \u2713")
    back = x.send(bob).get()
    equal(set(back.tags), {tag, "#caf\u00e9"})
    equal(back.description, "two rows \u2713")
    equal(back.id, x.id)


@scenario
def search(bob):
    both, only = new_tag("both"), new_tag("only")
    a = matrix().tag(both, only).describe("first").send(bob)
    b = other().tag(both).send(bob)
    found = bob.search([both])
    equal({p.id_at_location for p in found}, {a.id_at_location, b.id_at_location})
    equal(bob.search([new_tag("absent")]), [])
    (hit,) = bob.search([both, only])
    equal(hit.location.id, bob.id)
    equal(tuple(hit.shape), (2, 3))
    equal(hit.child.description, "first")
    same((hit + 1).get(), matrix() + 1)
    equal(len(bob.search(only)), 1)
    equal(len(sy.local_worker.request_search([only], location=bob)), 1)
    before = bob.objects_count_remote()
    del found, hit
    gc.collect()
    equal(bob.objects_count_remote(), before)
    same(a.get(), matrix())
    equal(bob.search([only]), [])


# ------------------------------------------------------------ store management


@scenario
def garbage_collection(bob):
    before = bob.objects_count_remote()
    x = matrix().send(bob)
    y = (x + 1) * 2
    equal(bob.objects_count_remote(), before + 2)
    del x, y
    gc.collect()
    equal(bob.objects_count_remote(), before)


@scenario
def garbage_collection_batched(bob):
    store = sy.local_worker.object_store
    store.garbage_delay, store.trash_capacity = 3600, 3
    before = bob.objects_count_remote()
    pointers = [torch.tensor([i]).send(bob) for i in range(4)]
    del pointers[1:]
    equal(bob.objects_count_remote(), before + 4)
    del pointers[0]
    equal(bob.objects_count_remote(), before)


@scenario
def worker_commands(bob):
    equal(bob.clear_objects_remote(), None)
    equal(bob.objects_count_remote(), 0)
    equal(bob.list_objects_remote(), "{}")
    x, y = matrix().send(bob), other().send(bob)
    equal(bob.objects_count_remote(), 2)
    equal(bob.tensors_count_remote(), 2)
    for listing in (bob.list_objects_remote(), bob.list_tensors_remote()):
        assert str(x.id_at_location) in listing and str(y.id_at_location) in listing, listing
    assert "remote: 2" in str(bob)
    bob.clear_objects_remote()
    equal(bob.objects_count_remote(), 0)
    del x, y  # deleting ids that are already gone must be harmless
    equal(bob.objects_count_remote(), 0)


@scenario
def reconnect(bob):
    pointer = matrix().send(bob)
    bob.close()
    bob.connect()
    same((pointer + 1).get(), matrix() + 1)


@scenario
def shape(bob):
    x = matrix().send(bob)
    equal(x.t().shape, torch.Size([3, 2]))
    equal(x.sum().shape, torch.Size([]))
    equal(x.unsqueeze(0).dim(), 3)
    equal(len(x.t()), 3)


@scenario
def remote_constructors(bob):
    same(bob.remote.torch.zeros(2, 3).get(), torch.zeros(2, 3))
    same(bob.remote.torch.tensor([1, 2, 3]).get(), torch.tensor([1, 2, 3]))
    equal(bob.remote.torch.rand(4, 2).get().shape, torch.Size([4, 2]))


# ------------------------------------------------------------------ operations


@scenario
def arithmetic(bob):
    compare(
        bob,
        [matrix(), other()],
        lambda x, y: x + y,
        lambda x, y: x - y,
        lambda x, y: x * y,
        lambda x, y: x / y,
        lambda x, y: x @ y.t(),
        lambda x, y: -x,
        lambda x, y: x**2,
        lambda x, y: x % 2,
        lambda x, y: x + y[0],
    )


@scenario
def reflected(bob):
    compare(
        bob,
        [matrix()],
        lambda x: 2 + x,
        lambda x: 2 - x,
        lambda x: 2.5 * x,
        lambda x: 2 / x,
        lambda x: 2**x,
    )


@scenario
def integer_arithmetic(bob):
    """In torch 1.4, dividing integers truncates and keeps the dtype."""
    compare(
        bob,
        [torch.tensor([7, -7, 9]), torch.tensor([2, 2, -4])],
        lambda x, y: x / y,
        lambda x, y: x / 2,
        lambda x, y: x.div(y),
        lambda x, y: torch.div(x, y),
        lambda x, y: x // y,
        lambda x, y: x * 0.5,
        lambda x, y: x.fmod(y),
    )


@scenario
def comparisons(bob):
    compare(
        bob,
        [matrix(), other()],
        lambda x, y: x > y,
        lambda x, y: x <= 0.5,
        lambda x, y: x == y,
        lambda x, y: x.ne(y),
        lambda x, y: (x > 0) & (y > 1),
        lambda x, y: x.eq(y).sum(),
    )


@scenario
def in_place(bob):
    def steps(x, y):
        x.add_(y)
        x.mul_(2)
        x += 1
        x -= y
        x *= y
        x /= 4
        x.clamp_(min=-3.0)
        x.add_(-0.5, y)  # scale-first forms, as torch 1.4's optimizers use them
        x.addcmul_(0.1, y, y)
        x.addcdiv_(0.1, y, y)
        return x

    x, y = matrix().send(bob), other().send(bob)
    before, remote_id = bob.objects_count_remote(), x.id_at_location
    x = steps(x, y)
    equal(x.id_at_location, remote_id)
    equal(bob.objects_count_remote(), before)
    same(x.get(), steps(matrix(), other()))


@scenario
def indexing(bob):
    compare(
        bob,
        [torch.arange(24.0).reshape(2, 3, 4), torch.tensor([1, 0])],
        lambda x, i: x[1],
        lambda x, i: x[-1, 2, 3],
        lambda x, i: x[:, 1:, ::2],
        lambda x, i: x[..., 0],
        lambda x, i: x[None, 0],
        lambda x, i: x[[1, 0]],
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.masked_select(x > 20),
    )


@scenario
def item_assignment(bob):
    def steps(x, y):
        x[0, 1] = 9.0
        x[1] = y[0]
        x[..., 2] = -1.0
        return x

    same(steps(matrix().send(bob), other().send(bob)).get(), steps(matrix(), other()))


@scenario
def reshaping_and_casts(bob):
    compare(
        bob,
        [matrix()],
        lambda x: x.view(-1),
        lambda x: x.reshape((3, 2)),
        lambda x: x.view(torch.Size([6, 1])),
        lambda x: x.permute(1, 0).contiguous(),
        lambda x: x.repeat(2, 1),
        lambda x: x.copy(),
        lambda x: x.long(),
        lambda x: x.to(torch.float64),
        lambda x: x.type(torch.int32),
        lambda x: x.to(torch.device("cpu")),  # last: it returns its own input
    )


@scenario
def torch_functions(bob):
    compare(
        bob,
        [matrix(), other()],
        lambda x, y: torch.add(x, y),
        lambda x, y: torch.matmul(x, y.t()),
        lambda x, y: torch.cat([x, y]),
        lambda x, y: torch.stack((x, y)),
        lambda x, y: torch.sigmoid(x),
        lambda x, y: torch.where(x > 0, x, y),
        lambda x, y: torch.zeros_like(x),
        lambda x, y: torch.mean(x),
    )


@scenario
def functional(bob):
    compare(
        bob,
        [matrix(), other(), torch.tensor([2, 0])],
        lambda x, y, t: F.relu(x),
        lambda x, y, t: F.linear(x, y, y[:, 0]),
        lambda x, y, t: F.softmax(x, dim=1),
        lambda x, y, t: F.mse_loss(x, y),
        lambda x, y, t: F.cross_entropy(x, t),
        lambda x, y, t: F.nll_loss(F.log_softmax(x, dim=1), t, reduction="sum"),
        lambda x, y, t: F.pad(x, (1, 1)),
        lambda x, y, t: F.dropout(x, p=0.5, training=False),  # last: it returns its own input
    )


@scenario
def keyword_arguments(bob):
    compare(
        bob,
        [matrix(), other()],
        lambda x, y: x.sum(dim=1),
        lambda x, y: x.mean(dim=0, keepdim=True),
        lambda x, y: x.sum(dim=(0, 1), dtype=torch.float64),
        lambda x, y: x.argmax(dim=1),
        lambda x, y: x.std(dim=1, unbiased=False),
        lambda x, y: torch.cat([x, y], dim=1),
        lambda x, y: torch.add(x, y, alpha=3),
    )


@scenario
def multi_result_max_sort(bob):
    compare(
        bob,
        [matrix()],
        lambda x: torch.max(x, 1),
        lambda x: x.max(dim=0),
        lambda x: torch.sort(x, descending=True),
        lambda x: x.sort(),
        lambda x: torch.topk(x, 2),
    )


@scenario
def multi_result_split(bob):
    """Two pieces only: for three or more, the reference announces surplus ids."""
    compare(
        bob,
        [torch.arange(10.0)],
        lambda x: torch.split(x, 6),
        lambda x: x.split([3, 7]),
        lambda x: x.chunk(2),
    )


@scenario
def results_by_value(bob):
    x, y = matrix().send(bob), other().send(bob)
    before = bob.objects_count_remote()
    equal(x.numel(), 6)
    equal(x.element_size(), 4)
    equal(x.is_contiguous(), True)
    equal(x.equal(y), False)
    equal(torch.equal(x, x), True)
    equal(bob.objects_count_remote(), before)
    equal(x.sum().get().item(), matrix().sum().item())
    got = sy.local_worker.send_command(bob, "__mul__", x.child, (2,), {}, return_value=True)
    same(got, matrix() * 2)


# -------------------------------------------------------- autograd and training


@scenario
def backward(bob):
    x = matrix().requires_grad_().send(bob)
    (x * x).sum().backward()
    same(x.grad.copy().get(), 2 * matrix())
    (x * 3).backward(other().send(bob))
    same((x.grad + 0).get(), 2 * matrix() + 3 * other())
    same(x.get().grad, 2 * matrix() + 3 * other())


@scenario
def attribute_pointers(bob):
    x = matrix().requires_grad_().send(bob)
    equal(x.child.is_none(), False)
    (x * other().send(bob)).sum().backward()
    x.data.sub_(x.grad.data * 0.5)
    x.grad.zero_()
    back = x.get()
    same(back, matrix() - 0.5 * other())
    same(back.grad, torch.zeros(2, 3))


def train_both(bob, make_model, make_optimizer, loss_function, data, target, steps):
    """Train twin models, one here and one on the node; losses and weights must agree."""
    here, there = make_model(), make_model()
    there.load_state_dict(here.state_dict())
    there.send(bob)
    losses = []
    for model, x, y in ((here, data, target), (there, data.send(bob), target.send(bob))):
        optimizer = make_optimizer(model.parameters())
        for _ in range(steps):
            optimizer.zero_grad()
            loss = loss_function(model(x), y)
            loss.backward()
            optimizer.step()
            losses.append(loss if model is here else loss.get())
    for want, got in zip(losses[:steps], losses[steps:]):
        same(got, want, tol=1e-4)
    there.get()
    for got, want in zip(there.parameters(), here.parameters()):
        same(got.data, want.data, tol=1e-4)


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.1)


@scenario
def train_linear(bob):
    x, y = torch.randn(4, 3), torch.randn(4, 1)
    train_both(bob, lambda: nn.Linear(3, 1), sgd, F.mse_loss, x, y, steps=3)


class SmallCNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, 3)
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv(x)), 2)
        return F.log_softmax(self.head(x.view(-1, 8)), dim=1)


@scenario
def train_cnn(bob):
    x, y = torch.randn(3, 1, 6, 6), torch.tensor([0, 2, 1])
    train_both(bob, SmallCNN, sgd, F.nll_loss, x, y, steps=2)


@scenario
def train_adam(bob):
    x, y = torch.randn(4, 3), torch.randn(4, 1)
    adam = lambda parameters: torch.optim.Adam(parameters, lr=0.05)  # noqa: E731
    train_both(bob, lambda: nn.Linear(3, 1), adam, nn.MSELoss(), x, y, steps=2)


# ----------------------------------------------------------- datasets and plans


@scenario
def dataset(bob):
    data, targets = torch.arange(8.0).reshape(4, 2), torch.tensor([0, 1, 1, 0])
    tag = new_tag("dataset")
    pointer = sy.BaseDataset(data.clone(), targets.clone(), tags={tag}).send(bob)
    equal(len(pointer), 4)
    x, y = pointer[2]
    same(x.get(), data[2])
    same(y.get(), targets[2])
    same(pointer.data.get(), data)
    same(pointer.targets.get(), targets)
    (hit,) = bob.search([tag])
    equal(type(hit).__name__, "PointerDataset")
    equal(len(hit), 4)
    back = pointer.get()
    same(back.data, data)
    same(back.targets, targets)


@scenario
def plan_run(bob):
    @sy.func2plan(args_shape=[(2, 3), (2, 3)])
    def mix(x, y):
        return F.relu(x + y * 2).sum(dim=1) - 1

    pointer = mix.send(bob)
    for x, y in ((matrix(), other()), (other(), matrix())):
        same(pointer(x.send(bob), y.send(bob)).get(), F.relu(x + y * 2).sum(dim=1) - 1)

    @sy.func2plan(args_shape=[(2, 3)])
    def pair(x):
        return x.abs(), x * x

    first, second = pair.send(bob)(matrix().send(bob))
    same(first.get(), matrix().abs())
    same(second.get(), matrix() * matrix())


@scenario
def plan_with_state(bob):
    @sy.func2plan(args_shape=[(2, 3)], state=(other(),))
    def shift(x, state):
        (offset,) = state.read()
        return x + offset

    same(shift.send(bob)(matrix().send(bob)).get(), matrix() + other())

    class Net(sy.Plan):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 2)

        def forward(self, x):
            return torch.tanh(self.layer(x))

    net = Net()
    weight, bias = [p.data.clone() for p in net.parameters()]
    net.build(torch.zeros(3))
    pointer = net.send(bob)
    row = other()[1].clone()  # 1-D: the reference cannot run this plan on a batch
    same(pointer(row.send(bob)).get(), torch.tanh(F.linear(row, weight, bias)))
    remote_weight, remote_bias = pointer.parameters()
    same((remote_weight + 0).get(), weight)
    same((remote_bias + 0).get(), bias)


@scenario
def plan_fetch(bob):
    @sy.func2plan(args_shape=[(2, 3)], state=(other(),))
    def scale(x, state):
        (factor,) = state.read()
        return x * factor

    tag = new_tag("plan")
    scale.tag(tag)
    pointer = scale.send(bob)
    me = sy.local_worker
    same(me.fetch_plan(scale.id, bob)(matrix()), matrix() * other())
    copy = me.fetch_plan(scale.id, bob, copy=True)
    assert copy.id != scale.id
    same(copy(matrix()), matrix() * other())
    equal(me.fetch_plan(12345, bob), None)
    (hit,) = bob.search([tag])
    same(hit(matrix().send(bob)).get(), matrix() * other())
    same(pointer.get()(matrix()), matrix() * other())


# ---------------------------------------------------------------- tensor chains


@scenario
def fix_precision_on_pointer(bob):
    x = matrix().send(bob).fix_precision()
    y = other().send(bob).fix_precision()
    same((x + y).get().float_precision(), matrix() + other())
    same((x * y).float_precision().get(), matrix() * other(), tol=2e-3)
    coarse = matrix().send(bob).fix_precision(precision_fractional=1).get()
    same(coarse.child.child, (matrix() * 10).long())


@scenario
def fixed_precision_sent(bob):
    x, y = matrix().fix_precision().send(bob), other().fix_precision().send(bob)
    same((x - y).get().float_precision(), matrix() - other())
    same((x * 3).get().float_precision(), matrix() * 3)
    same(x.matmul(y.t()).get().float_precision(), matrix() @ other().t(), tol=2e-3)
    same(x.get().float_precision(), matrix())


@scenario
def logging_tensor(bob):
    pointer = sy.LoggingTensor().on(matrix()).send(bob)
    doubled = (pointer + pointer).get()
    equal(type(doubled.child), sy.LoggingTensor)
    same(doubled.child.child, matrix() * 2)
    same(pointer.get().child.child, matrix())


@scenario
def private_tensor(bob):
    def refused(pointer, **who):
        try:
            pointer.get(**who)
        except GetNotPermittedError:
            return
        raise AssertionError("the node gave away a private tensor")

    pointer = matrix().private_tensor(allowed_users=["ann"]).send(bob, user="ann")
    refused(pointer)
    refused(pointer, user="eve", reason="curious")
    refused(pointer + pointer)
    back = pointer.get(user="ann")
    equal(type(back.child), sy.PrivateTensor)
    same(back.child.child, matrix())


# ---------------------------------------------------------------- several nodes


@scenario
def peers_multi_pointer(bob, alice, charlie):
    pointer = matrix().send(bob, alice, charlie)
    results = (pointer + pointer).get()
    equal(len(results), 3)
    for result in results:
        same(result, matrix() * 2)
    same(pointer.get(sum_results=True), matrix() * 3)


@scenario
def peers_federated_loader(bob, alice, charlie):
    data, targets = torch.arange(16.0).reshape(8, 2), torch.arange(8)
    federated = sy.BaseDataset(data, targets).federate((bob, alice))
    batches = list(sy.FederatedDataLoader(federated, batch_size=2))
    equal([x.location.id for x, _ in batches], [bob.id] * 2 + [alice.id] * 2)
    same(torch.cat([x.get() for x, _ in batches]), data)
    same(torch.cat([y.get() for _, y in batches]), targets)


@scenario
def peers_share_add(bob, alice, charlie):
    a, b = torch.tensor([5, -3, 2**40]), torch.tensor([1, 10, -7])
    x = a.share(bob, alice, crypto_provider=charlie)
    y = b.share(bob, alice, crypto_provider=charlie)
    same((x + y).get(), a + b)
    same((x - y).get(), a - b)
    same((x * 3).get(), a * 3)
    same(x.get(), a)
    z = matrix().fix_precision().share(bob, alice, charlie)
    same((z + z).get().float_precision(), matrix() * 2)


@scenario
def peers_share_mul(bob, alice, charlie):
    a, b = torch.tensor([5, -3, 4]), torch.tensor([2, 10, -7])
    x = a.share(bob, alice, crypto_provider=charlie)
    y = b.share(bob, alice, crypto_provider=charlie)
    same((x * y).get(), a * b)
    x = matrix().fix_precision().share(bob, alice, crypto_provider=charlie)
    y = other().fix_precision().share(bob, alice, crypto_provider=charlie)
    same((x * y).get().float_precision(), matrix() * other(), tol=5e-3)


# ----------------------------------------------------------------------- runner


def record_frames(path):
    """Write each frame that the client library sends or receives to `path`."""
    log = open(path, "w", buffering=1)
    kinds = {1: "text", 2: "binary", 8: "close", 9: "ping", 10: "pong"}
    connections = []

    def note(socket, direction, frame):
        if socket not in connections:
            connections.append(socket)
        data = frame.data.encode() if isinstance(frame.data, str) else frame.data
        kind = kinds[frame.opcode]
        payload = data.decode() if kind == "text" else base64.b64encode(data).decode()
        entry = {"conn": connections.index(socket), "dir": direction, "type": kind}
        log.write(json.dumps(dict(entry, payload=payload)) + "\n")

    send, receive = websocket.WebSocket.send_frame, websocket.WebSocket.recv_frame

    def send_frame(socket, frame):
        note(socket, "c2s", frame)
        return send(socket, frame)

    def recv_frame(socket):
        frame = receive(socket)
        note(socket, "s2c", frame)
        return frame

    websocket.WebSocket.send_frame, websocket.WebSocket.recv_frame = send_frame, recv_frame


def run_in_child(name, hook, options, pipe):
    def connect(node_id, port):
        return WebsocketClientWorker(hook, options.host, port, id=node_id, timeout=options.timeout)

    sys.stdout = open(os.devnull, "w")
    try:
        torch.manual_seed(zlib.crc32(name.encode()))
        random.seed(name if options.record else None)  # object ids come from `random`
        if options.record and not name.startswith("peers_"):
            cleaner = connect("cleaner", options.port)
            cleaner.clear_objects_remote()
            cleaner.ws.close()
            record_frames(os.path.join(options.record, name + ".jsonl"))
        nodes = [connect(options.id, options.port)]
        if name.startswith("peers_"):
            nodes += [connect(i, p) for i, p in zip(options.peer_ids, options.peer_ports)]
        SCENARIOS[name](*nodes)
        gc.collect()  # the deletions of leftover pointers are part of the scenario
        for node in nodes:
            assert node.ws.connected, "the node closed the connection"
            node.close()
    except BaseException as error:
        lines = [f.lineno for f in traceback.extract_tb(sys.exc_info()[2]) if f.name == name]
        where = "line %d: " % lines[-1] if lines else ""
        pipe.send(" ".join(("%s%s: %s" % (where, type(error).__name__, error)).split())[:400])
        os._exit(1)
    pipe.send(None)
    os._exit(0)


def run(name, hook, options):
    """Return None if the scenario passed, else the reason."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=run_in_child, args=(name, hook, options, writer))
    child.start()
    writer.close()
    try:
        if reader.poll(options.timeout):
            return reader.recv()
        return "no result after %g s" % options.timeout
    except EOFError:
        return "the client process died"
    finally:
        child.kill()
        child.join()
        reader.close()


def main():
    def commas(text):
        return [part for part in text.split(",") if part]

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", required=True, help="8765, or with a token: 8765/?token=abc")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--id", default="bob")
    parser.add_argument("--peer-ports", type=commas, default=[], metavar="P2,P3")
    parser.add_argument("--peer-ids", type=commas, default=["alice", "charlie"], metavar="A,B")
    parser.add_argument("--only", type=commas, default=[], metavar="NAME,...")
    parser.add_argument("--timeout", type=float, default=30, help="seconds per scenario")
    parser.add_argument("--record", metavar="DIR")
    options = parser.parse_args()
    if len(options.peer_ports) not in (0, 2) or len(options.peer_ids) != 2:
        parser.error("give exactly two peers")
    runnable = [n for n in SCENARIOS if options.peer_ports or not n.startswith("peers_")]
    for name in options.only:
        if name not in runnable:
            parser.error("cannot run %s; choose from: %s" % (name, ", ".join(runnable)))
    if options.record:
        os.makedirs(options.record, exist_ok=True)

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    hook = sy.TorchHook(torch)
    names, failed = options.only or runnable, 0
    for name in names:
        reason = run(name, hook, options)
        failed += reason is not None
        print("ok %s" % name if reason is None else "FAIL %s: %s" % (name, reason), flush=True)
    print("%d passed, %d failed" % (len(names) - failed, failed))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
