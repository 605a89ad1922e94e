import json

import msgpack
import pytest
import torch

from syftnode.compat import pieces
from syftnode.compat.worker import user_objects
from syftnode.compat.worker.moves import MoveReceiver
from syftnode.process.devices import Device
from tests.compat.client import NodeSaid, Pointer, framed, simple, tensor_tree


@pytest.fixture
def bring(store, client):
    """Plays a peer, and returns the code of the answer."""

    def bring(message):
        answers = []
        receiver = MoveReceiver(store, answers.append, Device(), [0], False)
        receiver.receive(pieces.LAST + message)
        receiver.close()
        return json.loads(*answers).get("code")

    return bring


def moved(object_id, tree):
    return msgpack.packb((object_id, framed(tree, as_hex=False)))


def test_unused_deliveries_are_bounded(client, bring, monkeypatch):
    monkeypatch.setattr(user_objects, "UNCLAIMED_BYTES", 4000)
    first, second, third = (moved(number, tensor_tree(torch.tensor(number), number)) for number in (1, 2, 3))
    assert [bring(first), bring(second), bring(third)] == [None, None, "limit"]
    assert client.worker("list_objects") == "{}"
    assert client.get(Pointer(1)).item() == 1
    assert bring(third) is None
    client.ask([38, [1, [2]]])
    assert client.worker("objects_count") == 1


def test_a_delivery_cannot_reach_the_recipients_objects(client, bring):
    own = client.send(torch.ones(1))
    assert bring(moved(own.id, tensor_tree(torch.zeros(1), own.id))) == "placement"
    for name in ("dataset:open", "#tag"):
        assert bring(moved(name, tensor_tree(torch.zeros(1), name))) == "placement"
        assert client.search(name) == []
    for number, tree, words in [
        (1, tensor_tree(torch.zeros(1), own.id), "not that tensor"),
        (2, tensor_tree(torch.empty(0), 2, chain=simple(own)), "cannot refer to other objects"),
        (3, [28, [3, None]], "not that tensor"),
    ]:
        assert bring(moved(number, tree)) is None
        with pytest.raises(NodeSaid, match=words):
            client.get(Pointer(number))
    assert client.get(own).item() == 1


@pytest.mark.parametrize("message", [b"", b"\xc1", msgpack.packb((1, 2)), msgpack.packb((1.5, b"")), b"\x80"])
def test_junk_is_refused(bring, message):
    assert bring(message) == "protocol"
