"""Peers move tensors directly, and a node dials nobody else."""

import socket

import pytest
import torch

import syftnode as sy
from syftnode.protocol import messages as m
from syftnode.protocol.url import Link
from tests.support import CommandFailed, made_up_table, site, write_table


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """`a` may dial `b`, which uses TLS."""
    folder = tmp_path_factory.mktemp("peers")
    table = write_table(folder / "t.csv", made_up_table(0)[0])
    with (
        site(folder / "a", "--id", "a", "--data", f"t={table}") as a,
        site(folder / "b", "--id", "b", "--tls", "--memory", "200M") as b,
    ):
        a.run("peer", "add", b.run("invite", "node a"))
        yield a, b


def count_bytes(worker, monkeypatch):
    sizes, transmit = [], worker.channel._transmit
    monkeypatch.setattr(worker.channel, "_transmit", lambda frame: (sizes.append(len(frame)), transmit(frame)))
    return sizes


def test_a_move_to_a_peer_bypasses_the_client_and_the_way_back_does_not(sites, monkeypatch):
    with sites[0].connect("ann") as a, sites[1].connect("ann") as b:
        data = torch.randn(1500, 1000).t().tag("#d")
        pointer = data.send(a)
        to_a, to_b = count_bytes(a, monkeypatch), count_bytes(b, monkeypatch)
        moved = pointer.move(b)
        assert sum(to_b) < 1000
        assert (moved.location, moved.stride(), moved.tags) == (b, data.stride(), {"#d"})
        assert moved.get().equal(data)
        assert moved.move(a).get().equal(data)
        assert sum(to_a) > data.nbytes


def test_gradients_and_modules_cross_between_peers(sites):
    with sites[0].connect("ann") as a, sites[1].connect("ann") as b:
        x = torch.arange(3.0, requires_grad=True)
        x.send(a).move(b).square().sum().backward()
        assert x.grad.tolist() == [0, 2, 4]
        local = torch.nn.BatchNorm1d(3)
        torch.testing.assert_close(local.copy().send(a).move(b).get().state_dict(), local.state_dict())


def test_private_values_do_not_go_to_a_peer(sites):
    with sites[0].connect("ann") as a, sites[1].connect("ann") as b, pytest.raises(sy.GetNotPermittedError):
        a.datasets["t"].data.sum().move(b)


def test_a_ticket_serves_its_own_user_once_and_within_the_quota(sites):
    with sites[0].connect("ann") as a, sites[1].connect("ann") as b, sites[1].connect("eve") as eve:
        pointer, ticket = torch.ones(2).send(a), b.channel.ask(m.Expect())
        deliver = m.SendToPeer(pointer.id_at_location, b.identity, ticket)
        assert a.channel.ask(deliver)
        for worker, message in ((a, deliver), (a, deliver._replace(ticket="guess")), (eve, m.Claim(ticket))):
            with pytest.raises(sy.ObjectNotFoundError):
                worker.channel.ask(message)
        assert b.channel.ask(m.Claim(ticket)).layout.shape == (2,)
        with pytest.raises(sy.QuotaError):
            pointer.new_ones(60_000_000).move(b)


def test_a_node_dials_no_address_that_a_client_names(sites):
    with socket.create_server(("127.0.0.1", 0)) as trap, sites[0].connect("eve") as eve:
        address, pointer = f"127.0.0.1:{trap.getsockname()[1]}", torch.ones(1).send(eve)
        for identity in (address, f"ws://{address}/", f"loopback:{address}"):
            assert eve.channel.ask(m.SendToPeer(pointer.id_at_location, identity, "ticket")) is False
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()


def test_the_owner_manages_peers_and_the_client_carries_when_one_is_lost(sites):
    first, second = sites
    (listed,) = first.run("peer", "list", "--json")
    assert listed == {"name": "b", "address": Link.parse(second.link).address, "identity": Link.parse(second.link).pin}
    with pytest.raises(CommandFailed, match="token is missing, wrong or revoked"):
        second.run("peer", "add", first.link + "0")
    second.run("peer", "add", first.run("invite", "node b"))
    with first.connect("ann") as a, second.connect("ann") as b:
        assert torch.ones(1).send(b).move(a).item() == 1
        first.run("revoke", "node b")
        assert torch.ones(1).send(b).move(a).item() == 1
    assert [entry["action"] for entry in second.run("audit", "--json")].count("send to peer") == 1
    second.run("peer", "remove", "a")
    assert second.run("peer", "list", "--json") == []
