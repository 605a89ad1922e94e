"""More scenarios, for what a node does and PySyft's own server does not (Python 3.7). It takes scenarios.py's options.

The node must host the public dataset `flowers`, tagged #flowers, and have alice as a peer; alice must have it as one.
"""

import asyncio
import sys
import threading
import time

import syft as sy
import torch
import torch.nn as nn
import torch.nn.functional as F
import websocket
from syft.messaging.message import ObjectMessage, ObjectRequestMessage
from syft.workers.websocket_client import WebsocketClientWorker

import scenarios
from scenarios import equal, matrix, other, same, scenario, sgd, train_both

scenarios.SCENARIOS.clear()


def refused(action, words):
    try:
        action()
    except ValueError as error:
        if words not in str(error):
            raise
    else:
        raise AssertionError("it was not refused")


@scenario
def errors_are_messages(bob):
    x = matrix().send(bob)
    socket = bob.ws
    refused(lambda: x @ x, "'__matmul__' failed on node 'bob': mat1 and mat2 shapes")
    refused(lambda: x[5], "out of bounds")
    refused(lambda: ~(x > 0), "bitwise_not")
    refused(x.data_ptr, "OperatorNotAllowedError")
    assert bob.ws is socket
    same(x.get(), matrix())


@scenario
def server_faults(bob):
    x, mask, index = matrix().send(bob), (matrix() > 0).send(bob), torch.tensor([1, 1, 0]).send(bob)
    same(x.contiguous().get(), matrix())
    same(x[mask].get(), matrix().masked_select(matrix() > 0))
    same(x[index].get(), matrix()[[1, 1, 0]])
    equal([piece.get().tolist() for piece in x.split(1, 1)], [piece.tolist() for piece in matrix().split(1, 1)])
    same(F.linear(x, x, bias=x[:, 0]).get(), F.linear(matrix(), matrix(), matrix()[:, 0]))
    equal(x.tolist(), matrix().tolist())
    same(x.get(), matrix())


@scenario
def plan_on_a_batch(bob):
    class Net(sy.Plan):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 2)

        def forward(self, x):
            return F.log_softmax(self.layer(x), dim=1)

    net = Net()
    weight, bias = [p.data.clone() for p in net.parameters()]
    net.build(torch.zeros(1, 3))
    pointer = net.send(bob)
    same(pointer(matrix().send(bob)).get(), F.log_softmax(F.linear(matrix(), weight, bias), dim=1))
    remote_weight, _ = pointer.parameters()
    remote_weight.data.mul_(2)
    same(pointer.get().parameters()[0].data, weight * 2)


@scenario
def train_with_momentum(bob):
    def network():
        return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.LayerNorm(8), nn.Linear(8, 2))

    x, y = torch.randn(6, 3), torch.tensor([0, 1, 1, 0, 1, 0])
    train_both(bob, network, lambda parameters: torch.optim.SGD(parameters, 0.1, 0.9), F.cross_entropy, x, y, steps=3)


@scenario
def views_travel_alone(bob):
    big = torch.arange(2.0**20).view(1024, 1024).send(bob)
    equal(big[3].get().storage().size(), 1024)
    equal(big[:, 3].get().storage().size(), 1024)


@scenario
def large_tensor(bob):
    large = torch.randn(2**21 + 2**20)  # 24 MiB as hex, which is more than a frame of the node's own protocol
    same(large.send(bob).get(), large, tol=0)


@scenario
def async_frames(bob):
    run = asyncio.get_event_loop().run_until_complete
    x = matrix().send(bob)
    same(run(bob.async_send_command(("__mul__", x.child, (3,), {}))).get(), matrix() * 3)
    _, indices = run(bob.async_send_command(("max", x.child, (1,), {})))
    same(indices.get(), torch.tensor([2, 1]))
    sent = other()
    equal(run(bob.async_send_msg(ObjectMessage(sent))), None)
    same(run(bob.async_send_msg(ObjectRequestMessage(sent.id, None, ""))), other())


@scenario
def many_clients(bob):
    failures = []

    def work(number, client):
        try:
            for step in range(20):
                sent = torch.tensor([number, step])
                client._send_msg(sy.serde.serialize(ObjectMessage(sent)))
                reply = client._send_msg(sy.serde.serialize(ObjectRequestMessage(sent.id, None, "")))
                equal(sy.serde.deserialize(reply).tolist(), [number, step])
        except Exception as error:
            failures.append(error)

    clients = [WebsocketClientWorker(bob.hook, bob.host, bob.port, id=number + 1) for number in range(8)]
    threads = [threading.Thread(target=work, args=pair) for pair in enumerate(clients)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    equal(failures, [])


@scenario
def a_timeout_does_not_shift_the_replies(bob):
    x, wide = matrix().send(bob), torch.ones(1).send(bob).expand(2**32)
    bob.ws.settimeout(0.3)
    try:
        wide.sum()
    except websocket.WebSocketTimeoutException:
        bob.ws.settimeout(60)
    else:
        raise AssertionError("the sum was too quick")
    same((x + 1).get(), matrix() + 1)


@scenario
def an_idle_client_stays(bob):
    x = matrix().send(bob)
    time.sleep(3)  # The node's heartbeat is 1 s.
    same(x.get(), matrix())


@scenario
def public_dataset(bob):
    (flowers,) = bob.search(["#flowers"])
    data = flowers.data.get()
    equal(len(flowers), len(data))
    same(flowers[1][0].get(), data[1])
    refused(flowers.data.zero_, "read-only")
    same(flowers.get().data, data)
    (again,) = bob.search("#flowers")
    batches = list(sy.FederatedDataLoader(sy.FederatedDataset([again]), batch_size=len(data)))
    same(batches[0][0].get(), data)
    train_both(bob, lambda: nn.Linear(data.shape[1], 2), sgd, F.cross_entropy, data, again.targets.get(), steps=1)


@scenario
def fixed_precision_functions(bob):
    x, y = matrix().fix_precision().send(bob), other().fix_precision().send(bob)
    for function in (torch.div, torch.mul, lambda a, b: F.linear(a, b), lambda a, b: (a + 1).sigmoid().sum(1)):
        same(function(x, y).get().float_precision(), function(matrix(), other()), tol=3e-3)
    same((x > y).get().float_precision(), (matrix() > other()).float())


@scenario
def peers_move(bob, alice, charlie):
    pointer = matrix().tag("#moved").send(bob)
    here, there = bob.objects_count_remote(), alice.objects_count_remote()
    pointer = pointer.move(alice)
    equal((bob.objects_count_remote(), alice.objects_count_remote()), (here - 1, there + 1))
    same((pointer + 1).get(), matrix() + 1)
    equal(set(pointer.move(bob).get().tags), {"#moved"})
    kept = other().send(bob)
    refused(lambda: kept.move(charlie), "no peer called 'charlie'")
    same(kept.get(), other())


@scenario
def peers_average_models(bob, alice, charlie):
    first, second = nn.Linear(3, 2), nn.Linear(3, 2)
    want = (first.weight.data + second.weight.data) / 2
    first.send(bob)
    second.send(alice)
    first.move(alice)
    same(((first.weight.data + second.weight.data) / 2).get(), want)


@scenario
def peers_shared_linear_layer(bob, alice, charlie):
    def shared(tensor):
        return tensor.fix_precision().share(bob, alice, crypto_provider=charlie)

    got = shared(matrix()) @ shared(other().t()) + shared(matrix()[:, 0])
    same(got.get().float_precision(), matrix() @ other().t() + matrix()[:, 0], tol=1e-2)


if __name__ == "__main__":
    sys.exit(scenarios.main())
