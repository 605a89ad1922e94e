"""Which local tensors go to a node because they met a pointer."""

import threading
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import syftnode as sy
from tests.tensors.twins import as_local

DATA = torch.tensor([0.5, 1.5, 2.5])
LABELS = torch.tensor([2, 0, 1])

MIXES = {
    "sum": lambda p: p + DATA,
    "reflected": lambda p: DATA * p,
    "list": lambda p: torch.cat([p, DATA]),
    "keyword": lambda p: p.clamp(min=DATA),
    "labels": lambda p: F.cross_entropy(p.expand(3, 3), LABELS),
    "tokens": lambda p: F.embedding(LABELS, p.expand(3, 3)),
    "parameters": lambda p: F.linear(p, nn.Parameter(DATA.expand(2, 3))),
    "indexed data": lambda p: DATA.index_select(0, p.long()),
    "counting": lambda p: p + torch.arange(3),
    "window": lambda p: torch.istft(p.cfloat().expand(2, 3), 3, 1, window=DATA),
    "transcript": lambda p: F.ctc_loss(p.expand(4, 1, 3), LABELS[None, ::2], [4], [2]),
    "expanded": lambda p: p + DATA[:, None].expand(3, 3),
}


@pytest.mark.parametrize("name", MIXES)
def test_data_stays_unless_auto_send_is_on(alice, name):
    p = torch.arange(3.0).send(alice)
    alice.synchronize()
    with pytest.raises(sy.PlacementError, match=r"\.send\(node\)"):
        MIXES[name](p)
    with sy.auto_send():
        as_local(alice, lambda put: MIXES[name](put(torch.arange(3.0))))
    with pytest.raises(sy.PlacementError):
        MIXES[name](p)


def test_auto_send_holds_for_its_own_thread_only(alice):
    p, raised = torch.ones(3).send(alice), []

    def mix():
        with pytest.raises(sy.PlacementError) as caught:
            p + DATA
        raised.append(caught.value)

    with sy.auto_send():
        thread = threading.Thread(target=mix)
        thread.start()
        thread.join(30)
    assert raised


def test_scalars_constants_indices_and_assignments_travel(alice):
    def program(put):
        p = put(torch.randn(3, 3))
        seen = [p * torch.tensor(2.0), p + torch.ones(3), p[:, :1] + torch.full((3, 2000), 0.5)]
        seen += [p[LABELS], p[[0, 2]], p[LABELS > 0], p.gather(0, LABELS[None]), p.masked_fill(LABELS > 0, 0)]
        p += DATA
        p[1] = DATA
        p[LABELS[:1]] = DATA
        return seen, p, p.clone().copy_(DATA)

    as_local(alice, program)


def test_a_local_tensor_that_travels_gets_a_local_gradient(alice):
    def program(put):
        scale, weights = torch.tensor(2.0, requires_grad=True), DATA.clone().requires_grad_()
        with sy.auto_send():
            loss = (put(torch.arange(3.0)) * weights * scale).sum()
        loss.backward()
        torch.optim.SGD([scale, weights], lr=0.1).step()
        assert type(scale.grad) is type(weights.grad) is torch.Tensor
        return loss, scale, weights

    as_local(alice, program)


def test_a_local_tensor_is_never_written_to(alice):
    total = torch.zeros(3)
    with sy.auto_send(), pytest.raises(sy.PlacementError, match="into a local tensor"):
        total += torch.ones(3).send(alice)


def test_two_nodes_do_not_mix(alice, bob):
    with sy.auto_send(), pytest.raises(sy.PlacementError, match=r"'alice' and 'bob'; move\(\)"):
        torch.ones(1).send(alice) + torch.ones(1).send(bob)


def test_recomputing_in_backward_may_send_what_the_forward_pass_sent(alice):
    def program(put):
        p = put(torch.arange(3.0)).requires_grad_()
        with sy.auto_send():
            loss = checkpoint(lambda x: (x * DATA).sin().sum(), p, use_reentrant=False)
        loss.backward()
        return p.grad

    as_local(alice, program)


@pytest.mark.parametrize("also_used_here", [False, True])
@pytest.mark.parametrize("how", ["scalar", "assignment"])
def test_backward_does_not_draw_local_data_to_the_node(alice, how, also_used_here):
    def program(put):
        weights, p = torch.ones(2, 3, requires_grad=True), put(torch.ones(2))
        hidden = weights @ DATA
        before = hidden.square().sum() if also_used_here else 0
        remote = (p * hidden.sum() if how == "scalar" else p.add_(hidden)).square().sum()
        after = hidden.sin().sum() if also_used_here else 0
        with mock.patch.object(alice.channel, "send", wraps=alice.channel.send) as spy:
            (before + remote + after).backward()
        sent = [getattr(call.args[0], "value", None) for call in spy.call_args_list]
        assert all(tensor.numel() == 1 for tensor in sent if tensor is not None)
        assert type(weights.grad) is torch.Tensor
        return remote, weights.grad

    as_local(alice, program)
