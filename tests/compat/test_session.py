import copy
import random

import pytest
import torch

from syftnode.compat import pieces
from syftnode.compat.codec import frames
from tests.compat import replay
from tests.compat.client import (
    NodeSaid,
    Pointer,
    Raw,
    command,
    detailed,
    framed,
    in_process,
    new_store,
    simple,
    tensor_tree,
    unframed,
    wrapped,
)

X = torch.tensor([[1.5, -2.0, 3.25], [0.5, 4.0, -1.0]])
SPDZ = "syft.frameworks.torch.mpc.spdz.spdz_"


def test_an_error_names_its_cause_and_loses_nothing(client):
    x = client.send(X)
    with pytest.raises(NodeSaid, match="'mm' failed on node 'bob': mat1 and mat2 shapes"):
        client.call("mm", x, x)
    with pytest.raises(NodeSaid, match="has no object 5"):
        client.get(Pointer(5))
    with pytest.raises(NodeSaid, match="give the client id='bob'"):
        client.call("abs", Pointer(x.id, "robert"))
    with pytest.raises(NodeSaid, match="no worker command 'fit'"):
        client.worker("fit")
    with pytest.raises(NodeSaid, match="bitwise_not"):
        client.call("__invert__", x)
    assert client.worker("objects_count") == 1
    assert client.get(x).equal(X)


def test_an_operator_that_returns_its_input_keeps_both_ids(client):
    x = client.send(X, tags={"#x"})
    same = client.call("contiguous", x)
    assert len(client.search("#x")) == 1
    assert client.get(same).equal(X)
    assert client.get(x).equal(X)


@pytest.mark.parametrize("pieces", [0, 2, 3, 7])
def test_each_result_gets_exactly_one_id(client, pieces):
    parts = client.call("unbind", client.send(torch.arange(pieces)))
    assert [client.get(part).item() for part in parts] == list(range(pieces))
    assert client.worker("objects_count") == 1


def test_tensors_work_as_indices_and_as_keywords(client):
    x = client.send(X)
    assert client.compute("__getitem__", x, client.send(X > 0)).equal(X[X > 0])
    assert client.compute("__getitem__", x, client.send(torch.tensor([1, 0]))).equal(X.flip(0))
    bias = Raw(tensor_tree(torch.empty(0), chain=simple(client.send(X[:, 0]))))
    assert client.compute("torch.nn.functional.linear", None, x, x, bias=bias).equal(X @ X.T + X[:, 0])
    assert client.call("tolist", x) == X.tolist()


def test_a_listing_has_no_values(client):
    x = client.send(torch.tensor([424242]))
    assert client.worker("list_objects") == f"{{{x.id}: <Tensor [1] torch.int64>}}"


def test_zero_grad_passes_over_a_missing_gradient_and_a_step_does_not(client):
    x = client.send(X.clone().requires_grad_())
    for name in ("detach_", "zero_"):
        client.call(name, x.to("grad"))
    with pytest.raises(NodeSaid, match="no gradient yet"):
        client.call("add_", x.to("data"), -0.1, x.to("grad.data"))


def test_a_raw_frame_gets_a_raw_reply(client):
    x = client.send(X)
    reply = client.exchange(framed([35, [x.id, None, None]], as_hex=False))
    assert detailed(unframed(reply)).equal(X)
    assert type(reply) is bytes


def test_a_request_that_is_repeated_on_a_new_connection_runs_once(store, client):
    x = client.send(torch.zeros(1))
    add, get = command("add_", x, 1), [35, [x.id, None, None]]
    assert client.ask(add) is None
    second = in_process(store)
    assert second.ask(add) is None
    first_reply = second.ask(get)
    assert in_process(store).ask(get) == first_reply
    assert detailed(first_reply).item() == 1


def test_a_greeted_connection_may_repeat_a_request(store, client):
    x = client.send(torch.zeros(1))
    add, second = command("add_", x, 1), in_process(store)
    second.worker("_log_msgs", value=False)
    for sender in (client, second, second):
        sender.ask(add)
    assert client.get(x).item() == 3


def test_a_reply_past_the_limit_is_refused_and_its_object_kept(client):
    wide = client.call("expand", client.send(torch.ones(1)), frames.BODY_BYTES)
    with pytest.raises(NodeSaid, match="LimitError"):
        client.get(wide)
    assert client.call("numel", wide) == frames.BODY_BYTES


def test_long_messages_cross_in_pieces(client, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 50)
    assert client.get(client.send(X)).equal(X)


def test_deep_nesting_is_refused(client):
    value = 1
    for _ in range(100):
        value = [value]
    with pytest.raises(NodeSaid, match="nested more than 64"):
        client.call("torch.tensor", None, value)


def test_a_pointer_to_another_node_is_kept_and_given_back(client):
    tree = tensor_tree(torch.empty(0), 9, chain=simple(Pointer(4, "alice")))
    chain = client.store(tree)
    with pytest.raises(NodeSaid, match="pointer to worker 'alice'"):
        client.call("abs", chain)
    assert client.get(chain)[1][2] == tree[1][2]


def private(client, object_id, *users):
    return client.store(wrapped(46, object_id, simple(users), None, None, simple(X)))


def test_a_private_tensor_leaves_by_no_other_way(client):
    secret, plain = private(client, 1, "ann", "bo"), client.send(X)
    row = client.store([51, [tensor_tree(torch.empty(0), chain=simple(secret)), simple(X), 5, None, None, None]])
    for attempt in (
        lambda: client.call("tolist", secret),
        lambda: client.call("add_", plain, secret),
        lambda: client.call("torch.add", None, secret, 1, out=plain),
        lambda: client.compute("abs", secret.to("data")),
        lambda: client.compute("torch.cat", None, [plain, secret]),
        lambda: client.ask(command("abs", secret, by_value=True)),
        lambda: client.get(row),
        lambda: client.get(client.call("add", secret, private(client, 2, "bo")), user="ann"),
    ):
        with pytest.raises(NodeSaid, match="GetNotPermittedError"):
            attempt()
    assert client.call("numel", secret) == 6
    with pytest.raises(NodeSaid, match="only to plain values"):
        client.call("__setattr__", plain, "data", secret)
    assert detailed(client.get(client.call("add", secret, plain), user="ann")[1][2][1][4]).equal(2 * X)


@pytest.mark.parametrize(("op", "product"), [("mul", torch.mul), ("matmul", torch.matmul)])
def test_two_nodes_multiply_shares_with_the_clients_triples(op, product):
    def split(tensor):
        mask = torch.randint(-(2**62), 2**62, tensor.shape)
        return mask, tensor - mask

    x, y = torch.tensor([[5, -3], [2**40, 1]]), torch.tensor([[2, 10], [-7, 3]])
    a, b = split(x)[0], split(y)[0]
    nodes, kind = (in_process(new_store()), in_process(new_store())), ("long", torch.int64, "18446744073709551616")
    masked = []
    for node, x_share, y_share, *triple in zip(nodes, *map(split, (x, y, a, b, product(a, b))), strict=True):
        mask = command(
            SPDZ + "mask", None, node.send(x_share), node.send(y_share), op, *kind, ids=(1, 2), by_value=True
        )
        code, (name, _, attributes) = node.ask(mask)
        assert (code, detailed(name)) == (69, "EmptyCryptoPrimitiveStoreError")
        assert detailed(attributes)["kwargs_"]["shapes"] == ([11, [2, 2]], [11, [2, 2]])
        node.worker("feed_crypto_primitive_store", {op: [(((x.shape, y.shape), *kind), [t[None] for t in triple])]})
        masked.append(detailed(node.ask(mask)))
    d, e = map(sum, zip(*masked, strict=True))
    shares = [node.compute(SPDZ + "compute", None, torch.tensor([j]), d, e, op, *kind) for j, node in enumerate(nodes)]
    assert sum(shares).equal(product(x, y))
    assert nodes[1].ask(mask)[0] == 69  # A triple is used once.


def _damage(tree, rng):
    while True:
        at = rng.randrange(len(tree))
        if not (isinstance(tree[at], list) and tree[at] and rng.random() < 0.8):
            tree[at] = rng.choice([None, -1, 5, 1.5, "x", b"", [], [1, []], [5, [b"grad"]], [tree[at]]])
            return
        tree = tree[at]


@pytest.mark.parametrize("name", ["dataset", "plan_with_state", "fixed_precision_sent", "private_tensor", "search"])
def test_every_damaged_message_gets_one_reply(client, name):
    rng = random.Random(name)
    for frame in replay.frames(name)[::2]:
        for _ in range(8):
            tree = copy.deepcopy(unframed(frame["payload"]))
            _damage(tree, rng)
            unframed(client.exchange(framed(tree)))
        client.exchange(frame["payload"])
    assert client.get(client.send(X)).equal(X)
