"""A plan on a node: its messages, its training, and what its failures leave behind."""

import copy
import gc
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import syftnode as sy
from syftnode.protocol.codes import Code
from syftnode.protocol.messages import ObjectRequest, Ref
from syftnode.tensors.programs.messages import RunPlan
from tests.plans.models import cnn


@pytest.fixture(scope="module")
def built():
    module = cnn()
    return module, sy.Plan.from_module(module, torch.ones(2, 1, 8, 8))


def plan_of(function, *shapes):
    return sy.func2plan(args_shape=shapes)(function)


def train(model, x, y):
    torch.manual_seed(5)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()


def test_an_optimizer_trains_it_and_a_search_finds_the_result(alice, built):
    module, plan = map(copy.deepcopy, built)
    x, y = torch.randn(6, 1, 8, 8), torch.randint(3, (6,))
    remote = plan.tag("#cnn").describe("three classes").send(alice)
    train(remote, x.send(alice), y.send(alice))
    train(module, x, y)
    (found,) = alice.search("#cnn")
    assert (type(found), found.description) == (sy.PointerPlan, "three classes")
    for pointer in (remote, found):
        assert_close(pointer.get().state_dict(), module.state_dict())
    assert_close(found.eval()(x.send(alice)).get(), module.eval()(x))
    assert_close(plan.state_dict(), built[0].state_dict())


def test_a_call_is_one_message_and_does_not_wait(built, monkeypatch):
    with sy.VirtualWorker() as node:
        remote, x = built[1].send(node), torch.randn(3, 1, 8, 8).send(node)
        codes, post = [], node.channel.post
        with monkeypatch.context() as patch:
            patch.setattr(node.channel, "post", lambda tree, work: (codes.append(tree[0]), post(tree, work)))
            output = remote(x)
        assert codes == [Code.RUN_PLAN]
        assert output.get().shape == (3, 3)


def test_it_moves_and_copies(alice, bob, built):
    module, x = copy.deepcopy(built[0]).eval(), torch.randn(2, 1, 8, 8)
    remote = built[1].send(alice).eval()
    twin, moved = remote.copy(), remote.move(bob)
    with torch.no_grad():
        next(remote.parameters()).zero_()
    assert_close(twin(x.send(alice)).get(), module(x))
    assert_close(moved(x.send(bob)).get(), module(x))
    with pytest.raises(sy.PlacementError, match="move"):
        remote(x.send(bob))
    with pytest.raises(sy.PlacementError, match="never sent by accident"):
        remote(x)


def test_nothing_outlives_its_pointers(built):
    with sy.VirtualWorker() as node:
        remote, x = built[1].send(node), torch.randn(2, 1, 8, 8).send(node)
        before = node.objects_count()
        loss = remote(x).sum()
        loss.backward()
        remote.zero_grad()
        assert node.objects_count() == before + 1
        with pytest.raises(RuntimeError, match="second time"):
            loss.backward()
        del remote, x, loss
        gc.collect()
        assert node.objects_count() == 0


@pytest.mark.parametrize("options", [{}, {"activation": "gelu", "norm_first": True}])
def test_without_autograd_an_encoder_layer_is_one_kernel_as_in_eager_torch(options):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    plan = sy.Plan.from_module(layer, torch.ones(2, 5, 8)).eval()
    with sy.VirtualWorker() as node, torch.no_grad(), torch.profiler.profile() as profile:
        for batch in (1, 3):
            x = torch.randn(batch, 5, 8)
            expected = layer.eval()(x)
            assert plan(x).equal(expected)
            assert plan.send(node)(x.send(node)).get().equal(expected)
    assert sum(event.name == "aten::_transformer_encoder_layer_fwd" for event in profile.events()) == 6


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(2, 2), nn.Linear(2, 2)

    def forward(self, x):
        return self.left(x), self.right(x) * x.sum().item(), x.argmax(1)


def test_only_what_an_output_depends_on_gets_a_gradient(alice):
    remote = sy.Plan.from_module(TwoHeads(), torch.ones(3, 2)).send(alice)
    left, _, labels = remote(torch.ones(4, 2).send(alice))
    for _ in range(2):
        left.sum().backward(retain_graph=True)
    assert remote.left.bias.grad.get().tolist() == [8, 8]
    assert remote.right.bias.grad is None
    assert not labels.requires_grad


def test_results_and_gradients_have_memory_of_their_own(alice):
    remote = plan_of(lambda x, y: (x + y, x, x.T), (-1, 2), (-1, 2)).send(alice)
    x, y = (torch.ones(3, 2).send(alice).requires_grad_() for _ in range(2))
    total, same, turned = remote(x, y)
    total.backward(torch.ones(3, 2))
    x.grad.zero_()
    same.detach().zero_()
    assert x.get().sum() == y.grad.get().sum() == turned.reshape(-1).get().sum() == 6


def test_second_derivatives_need_stepwise(alice):
    remote = plan_of(lambda x: x**3, (-1,)).send(alice)
    x = torch.full((1,), 2.0).send(alice).requires_grad_()
    with pytest.raises(sy.PlanError, match="stepwise"):
        torch.autograd.grad(remote(x).sum(), x, create_graph=True)
    (slope,) = torch.autograd.grad(remote.stepwise(x).sum(), x, create_graph=True)
    assert torch.autograd.grad(slope.sum(), x)[0].item() == 12


def test_a_write_reaches_an_input_but_never_a_dataset():
    remote_write = plan_of(lambda x: x[:, 0].add_(1), (-1, 2))
    with sy.VirtualWorker(datasets={"table": torch.zeros(3, 2)}) as node:
        remote, data = remote_write.send(node), node.datasets["table"].data
        own = data.clone()
        remote(own)
        assert own.get().tolist() == [[1, 0]] * 3
        with pytest.raises(sy.ReadOnlyError):
            remote(data)
        assert data.get().sum() == 0


def test_a_failed_run_spoils_what_it_would_have_written(alice):
    count = torch.zeros(1)

    @sy.func2plan(state=(count,))
    def look_up(table, index):
        found = table[index]
        count.add_(1)
        return found

    remote = look_up.build(torch.ones(3), torch.zeros(2, dtype=torch.int64)).send(alice)
    table = torch.ones(3).send(alice)
    with pytest.raises(
        sy.OperationIndexError, match=r"aten\.index\.Tensor of the plan 'look_up' failed on node 'alice'"
    ):
        remote(table, torch.tensor([0, 9]).send(alice)).get()
    with pytest.raises(sy.OperationError, match="recover"):
        remote.get()
    alice.recover()
    assert remote(table, torch.tensor([0, 1]).send(alice)).get().tolist() == [1, 1]
    assert remote.get().state_0.item() == 1


def test_the_node_checks_for_itself(alice):
    remote = plan_of(lambda x: x.sum() / x.shape[1], (-1, 3)).send(alice)
    wide, text, good = torch.ones(2, 4).send(alice), alice.send("text"), torch.ones(2, 3).send(alice)

    def run(plan, argument):
        return alice.channel.ask(RunPlan(plan.id_at_location, (argument.id_at_location,)))

    for plan, argument, reason in (
        (remote, wide, "another shape"),
        (remote, text, "plain"),
        (good, good, "not a plan"),
    ):
        with pytest.raises(sy.PlanError, match=reason):
            run(plan, argument)
    assert sy.PointerTensor.from_handle(run(remote, good).results[0]).item() == 2
    assert alice.send([Ref(remote.id_at_location)]).get()[0].digest == remote.digest


def test_a_run_stops_between_operations_when_cancelled(monkeypatch):
    with sy.VirtualWorker() as node:
        remote, x = plan_of(lambda x: x.add_(1).add_(1), (-1,)).send(node), torch.zeros(1).send(node)
        node.synchronize()
        session = node._session

        def run_then_cancel(op, args, kwargs):
            session.skip_until = 1
            return op.call(*args, **kwargs)

        monkeypatch.setattr(session._device, "call", run_then_cancel)
        result = remote(x)
        session.skip_until = 0
        with pytest.raises(sy.CancelledError):
            result.get()
        node.recover()
        assert x.item() == 1


def test_a_node_checks_runs_and_differentiates_without_the_compiler(built, tmp_path):
    built[1].save(tmp_path / "cnn.plan")
    script = """
import sys, torch, syftnode as sy
from syftnode.tensors.programs.messages import PlanBackward, RunPlan
from syftnode.protocol.messages import ObjectMessage
node = sy.VirtualWorker()
for name, value in {"plan": sy.Plan.load(sys.argv[1]), "x": torch.ones(2, 1, 8, 8), "grad": torch.ones(2, 3)}.items():
    node.channel.ask(ObjectMessage(name, value))
outcome = node.channel.ask(RunPlan("plan", ("x",), tape="tape", tracked=(1,)))
node.channel.ask(PlanBackward("tape", ("grad",), ((1, "gradient"),)))
print(outcome.sources, [name for name in ("sympy", "torch._dynamo", "syftnode.plans.tracing") if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "cnn.plan"], capture_output=True, text=True)
    assert done.stdout.strip() == "((1,),) []", done.stderr


def test_on_private_data_it_runs_operator_by_operator(tmp_path):
    data = torch.randn(6, 3)
    np.savez(tmp_path / "rows.npz", data=data.numpy(), targets=np.zeros(6, dtype=np.int64))
    module = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
    plan = sy.Plan.from_module(module, data).tag("#model")
    state = ("--state", str(tmp_path / "state"))
    with sy.launch_node("--data", f"rows={tmp_path / 'rows.npz'}", *state) as server, sy.connect(server.link) as node:
        sent, rows = plan.send(node), node.datasets["rows"].data
        with pytest.raises(sy.GetNotPermittedError):
            node.channel.ask(RunPlan(sent.id_at_location, (rows.id_at_location,)))
        (found,) = node.search("#model")
        output = found(rows)
        output.sin().sum().backward()
        gradient = next(found.parameters()).grad
        assert type(output) is type(gradient) is sy.PrivateTensor
        for fetch in (output.get, found.get, sent.get, lambda: node.channel.ask(ObjectRequest(sent.id_at_location))):
            with pytest.raises(sy.GetNotPermittedError):
                fetch()
        request = gradient.request("one step")
        subprocess.run([sys.executable, "-m", "syftnode", "requests", "approve", request.id, *state], check=True)
        module(data).sin().sum().backward()
        assert_close(request.result(timeout=60), module[0].weight.grad)


def test_search_and_publish_give_a_tensor_that_took_anothers_place(links):
    with sy.connect(links["alice"]) as node, sy.connect(links["alice"]) as second:
        remote = sy.Plan.from_module(nn.Linear(2, 1), torch.ones(3, 2)).tag("#replaced").send(node)
        earlier = remote.weight.data

        def found(connection):
            (plan,) = connection.search("#replaced")
            return plan.weight.tolist(), plan.training

        (_found_earlier,) = node.search("#replaced")
        remote.weight.data = torch.ones(1, 2)
        assert found(node) == ([[1, 1]], True)
        remote.eval().load_state_dict({"weight": (earlier * 0).detach()}, strict=False, assign=True)
        node.synchronize()
        assert found(second) == ([[0, 0]], False)
        remote.weight.data = remote.weight.data + 2
        remote.publish()
        node.clear_objects()
        node.synchronize()
        assert found(second) == ([[2, 2]], False)
        assert node.unpublish("#replaced") == 1
