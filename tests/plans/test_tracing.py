"""A plan does what its code does, or says that it cannot."""

import copy
import itertools
import random
import time

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import syftnode as sy


def plan_of(function, *example, **keywords):
    return sy.func2plan()(function).build(*example, **keywords)


def test_a_mean_over_the_batch_follows_the_batch_size():
    plan = plan_of(lambda x: x.sum() / x.shape[0], torch.ones(2, 3))
    assert plan(torch.ones(4, 3)).item() == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.sum() > 0 else x * 0,
        lambda x: x * 2 if x.sum().item() > 0 else x * 0,
        lambda x: x * float(x.sum()),
        lambda x: x.repeat(int(x.sum())),
    ],
)
def test_control_flow_on_values_is_refused(function, capfd):
    with pytest.raises(sy.PlanError, match="depends on a tensor's values"):
        plan_of(function, torch.ones(1))
    assert capfd.readouterr().err == ""


def test_a_choice_made_with_where_is_kept():
    plan = plan_of(lambda x: torch.where(x.sum() > 0, x * 2, 0.0), torch.ones(1))
    assert (plan(-torch.ones(1)).item(), plan(torch.ones(1)).item()) == (0, 2)


def assigns(x):
    out = torch.zeros(x.shape[0], 2)
    out[:, 0] = x[:, 1]
    return out + torch.tensor([1.0, 2.0])


BY_SIZE = {
    "one apart": lambda x: x * 2 if x.shape[0] == 1 else x * 3,
    "threshold": lambda x: x * 2 if x.shape[0] > 40 else x * 3,
    "parity": lambda x: x * 2 if x.shape[0] % 2 else x * 3,
    "len": lambda x: x.view(len(x), -1) / len(x),
    "squeeze": lambda x: x.squeeze() * x.squeeze().dim(),
    "arithmetic": lambda x: x / x.shape[0] ** 0.5 + max(x.shape[0], 7) + x[1:].sum() + x.numel() // 2,
    "item": lambda x: x * x.sum().item(),
    "mask": lambda x: x[x > 0].sum() + x.data.sum(),
    "factory": lambda x: x + torch.arange(x.shape[0])[:, None],
    "assignment": assigns,
}


@pytest.mark.parametrize("name", BY_SIZE)
@pytest.mark.parametrize("example", [1, 4])
def test_the_batch_size_is_free(name, example):
    function = BY_SIZE[name]
    plan = plan_of(function, torch.ones(example, 3))
    with sy.VirtualWorker() as node:
        remote = plan.send(node)
        for batch in (1, 2, 3, 8, 41):
            x = torch.randn(batch, 3)
            for result in (plan(x), remote(x.send(node)).get(), plan(x.send(node)).get()):
                assert_close(result, function(x))


def test_code_that_fixes_the_batch_size_gives_a_shape_error():
    def by_rows(x):
        return sum(row * index for index, row in enumerate(x))

    plan = plan_of(by_rows, torch.ones(3, 2))
    assert plan(torch.ones(3, 2)).tolist() == [3, 3]
    with pytest.raises(sy.PlanError, match="shape"):
        plan(torch.ones(4, 2))
    with pytest.raises(sy.PlanError, match="fixes a size"):
        sy.func2plan(args_shape=[(-1, 2)])(by_rows)


def test_other_inputs_give_a_shape_error():
    plan = plan_of(lambda x, y: (x + y) / x.shape[1], torch.ones(2, 3), torch.ones(2, 3))
    good = torch.ones(5, 3)
    for bad in (torch.ones(5, 4), torch.ones(5), torch.ones(6, 3), good.double(), 3):
        with pytest.raises(sy.PlanError, match="another shape or dtype"):
            plan(good, bad)
    with pytest.raises(sy.PlanError, match="takes 2 tensors"):
        plan(good)


def test_a_size_at_which_the_module_fails_has_no_route():
    plan = sy.Plan.from_module(nn.BatchNorm1d(3), torch.ones(4, 3))
    with pytest.raises(sy.PlanError, match="batch >= 2"):
        plan(torch.ones(1, 3))
    assert plan.eval()(torch.ones(1, 3)).shape == (1, 3)


def test_several_free_sizes():
    plan = sy.func2plan(args_shape=[(-1, -1), (-1, 2)])(lambda x, y: x.mean(1).sum() * y / x.shape[1])
    for a, b, c in ((1, 1, 1), (1, 5, 2), (3, 1, 1), (4, 2, 7)):
        assert_close(plan(torch.ones(a, b), torch.ones(c, 2)), torch.full((c, 2), a / b))


def test_a_hidden_state_has_its_batch_second():
    gru = nn.GRU(3, 4, batch_first=True)
    plan = sy.Plan.from_module(gru, torch.ones(1, 2, 3), torch.ones(1, 1, 4))
    x, hidden = torch.randn(6, 2, 3), torch.randn(1, 6, 4)
    assert_close(plan(x, hidden), gru(x, hidden))


def test_attention_has_one_batch_for_its_three_inputs():
    attention = nn.MultiheadAttention(8, 2).eval()
    plan = sy.Plan.from_module(attention, torch.ones(5, 2, 8), torch.ones(6, 2, 8), torch.ones(6, 2, 8))
    for batch in (1, 3):
        query, key = torch.randn(5, batch, 8), torch.randn(6, batch, 8)
        assert_close(plan(query, key, key * 2), attention(query, key, key * 2))


def test_batch_norm_that_averages_all_batches():
    eager = nn.BatchNorm1d(3, momentum=None)
    plan = sy.Plan.from_module(copy.deepcopy(eager), torch.ones(2, 3))
    for x in torch.randn(3, 4, 3):
        assert_close(plan(x), eager(x))
    assert_close(plan.state_dict(), eager.state_dict())


def test_a_strided_input():
    plan = plan_of(lambda x: x.contiguous().view(-1), torch.ones(2, 3))
    x = torch.randn(3, 4).T
    assert plan(x).equal(x.flatten())


def test_state_in_another_memory_format():
    conv = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    plan, x = plan_of(lambda x: conv(x).contiguous().view(len(x), -1), torch.ones(2, 3, 4, 4)), torch.randn(3, 3, 4, 4)
    assert_close(plan(x), conv(x).flatten(1))


def test_nested_arguments_and_results(alice):
    def function(batch, scale, *, shift):
        total = batch["x"] * scale + batch["pair"][0] + shift
        return {"total": total, "more": [total.max(1), (None, "text", total.shape[0])]}

    def arguments(n, place=lambda x: x):
        batch = {"pair": [place(torch.ones(n, 2))], "x": place(torch.arange(2.0 * n).view(n, 2))}
        return (batch, 3), {"shift": place(torch.ones(2))}

    plan = plan_of(function, *arguments(3)[0], **arguments(3)[1]).send(alice).get()
    args, kwargs = arguments(5)
    expected = function(*args, **kwargs)
    sent = arguments(5, lambda x: x.send(alice))
    result = plan.send(alice)(*sent[0], **sent[1])
    assert result["total"].get().equal(expected["total"])
    assert result["more"][0].indices.get().equal(expected["more"][0].indices)
    assert result["more"][1] == plan(*args, **kwargs)["more"][1] == (None, "text", 5)
    with pytest.raises(sy.PlanError, match="was 3 when the plan was built"):
        plan(args[0], 4, **kwargs)
    with pytest.raises(sy.PlanError, match="must have the keys"):
        plan({"x": args[0]["x"]}, 3, **kwargs)


def test_state_as_an_argument_or_a_closure():
    bias, weight, fixed = torch.ones(2, requires_grad=True), nn.Parameter(torch.full((2,), 3.0)), torch.ones(2)

    @sy.func2plan(args_shape=[(1, 2)], state=(bias,))
    def plan(x, state):
        (own,) = state.read()
        return x * weight + own + fixed

    fixed += 5
    plan(torch.ones(4, 2)).sum().backward()
    assert [id(each) for each in plan.parameters()] == [id(bias), id(weight)]
    assert bias.grad.tolist() == weight.grad.tolist() == [4, 4]
    assert plan(torch.ones(1, 2)).tolist() == [[5, 5]]


def test_building_leaves_modules_and_the_generator_alone():
    inner = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout())
    before, generator = copy.deepcopy(inner.state_dict()), torch.get_rng_state()
    plan = plan_of(lambda x: inner(x), torch.ones(4, 3))
    assert_close(inner.state_dict(), before)
    assert torch.get_rng_state().equal(generator)
    plan(torch.ones(4, 3))
    assert inner[0].num_batches_tracked == 1


class Net(sy.Plan):
    def __init__(self):
        super().__init__()
        self.first, self.drop, self.second = nn.Linear(3, 3), nn.Dropout(), nn.Linear(3, 3)
        self.second.weight = self.first.weight
        self.register_buffer("seen", torch.zeros(()), persistent=False)

    def forward(self, x):
        self.seen = self.seen + x.shape[0]
        with torch.no_grad():
            self.first.bias.clamp_(-0.1, 0.1)
            scale = self.first.weight.norm()
        return self.second(self.drop(self.first(x))) / scale


def test_a_subclass_with_tied_weights_and_no_grad(alice):
    eager = Net().eval()
    net = copy.deepcopy(eager)
    with pytest.raises(sy.PlanError, match="not built"):
        net.send(alice)
    remote = net.build(torch.ones(2, 3)).send(alice)
    x = torch.randn(5, 3)
    for model, given in ((eager, x), (net, x), (remote, x.send(alice))):
        model(given).sum().backward()
    for name, expected in eager.named_parameters():
        assert_close(net.get_parameter(name).grad, expected.grad)
        assert_close(remote.get_parameter(name).grad.get(), expected.grad)
    fetched = remote.get()
    assert fetched.second.weight is fetched.first.weight
    assert fetched.seen == net.seen == 5
    assert_close(fetched.state_dict(), eager.state_dict())
    net.drop.train()
    with pytest.raises(sy.PlanError, match="call build"):
        net(x)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -grad


class Counter(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.calls = start

    def forward(self, x):
        self.calls = self.calls + 1
        return x * self.calls


class Remembers(nn.Module):
    """Its attribute starts as None, and `step` gives the attribute's next value and the result."""

    def __init__(self, step):
        super().__init__()
        self.step, self.kept = step, None

    def forward(self, x):
        self.kept, result = self.step(self.kept, x)
        return result


def once(make):
    return Remembers(lambda kept, x: (kept := make(x) if kept is None else kept, x + kept))


def sums_in_place(kept, x):
    kept = torch.zeros(3) if kept is None else kept
    kept[:2].add_(1)
    return kept, x + kept


CALLS, SCALE = itertools.count(1), torch.arange(3.0)


def casts_to_what_it_is(kept, x):
    kept = torch.arange(3.0) if kept is None else kept
    with torch.no_grad():
        scale = SCALE.flatten() + kept.contiguous()
    return kept, x * kept.float() * scale + sum(torch.broadcast_tensors(SCALE.to(x), kept))


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (lambda x: Reverse.apply(x) * 2, "Reverse, whose backward"),
        (lambda x: x * random.random(), "generator"),
        (Counter(0), "changes the attribute 'calls'"),
        (Counter(torch.zeros(())), "changes the attribute 'calls'"),
        (lambda x: x * next(CALLS), "a second call"),
        (lambda x: x + time.perf_counter(), "a second call"),
        (Remembers(lambda kept, x: (total := x if kept is None else kept + x, total)), "a second call"),
        (Remembers(sums_in_place), "a second call"),
        (once(lambda x: x.mean(0)), "a second call"),
        (once(lambda x: torch.randn(3)), "a second call"),
        (nn.TransformerEncoderLayer(3, 1, 4, activation=lambda x: x * next(CALLS)), "a second call"),
        (lambda x: object(), "cannot take, hold or return"),
        (lambda x: x @ x, "raised RuntimeError"),
        (lambda x: x.t_(), "in place"),
    ],
)
def test_what_a_plan_could_not_repeat_is_refused(code, reason):
    with pytest.raises(sy.PlanError, match=reason):
        sy.Plan.from_module(code, torch.ones(2, 3))


@pytest.mark.parametrize(
    "module",
    [
        once(lambda x: x.new_ones(3).cumsum_(0).type_as(x)),
        Remembers(lambda kept, x: (x.relu(), x * 2)),
        Remembers(casts_to_what_it_is),
    ],
    ids=["a table that is made once", "a value that is kept to look at", "operators that hand back their argument"],
)
def test_an_attribute_that_changes_no_result_is_allowed(module):
    plan, x = sy.Plan.from_module(module, torch.ones(2, 3)), torch.randn(4, 3)
    assert module.kept is None
    for _ in range(2):
        assert_close(plan(x), module(x))


def test_a_result_cannot_change_a_constant():
    table = torch.ones(3)
    plan = plan_of(lambda x: table[:2], torch.ones(2))
    plan(torch.ones(2)).zero_()
    assert plan(torch.ones(2)).tolist() == [1, 1]


def test_a_plan_inside_a_plan():
    linear = nn.Linear(3, 2)
    inner = sy.Plan.from_module(nn.Sequential(linear, nn.Flatten(0)), torch.ones(2, 3))
    outer = plan_of(lambda x: inner(x) + 1, torch.ones(2, 3))
    x = torch.randn(7, 3)
    assert_close(outer(x), linear(x).flatten() + 1)
    assert len(list(outer.parameters())) == 2


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout())

    def forward(self, x):
        return self.layers(x).view(x.size(0), 2, 2) / x.size(0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("how", ["script", "trace"])
def test_torchscript_converts_on_the_client(how):
    eager = Scripted().eval()
    twin = copy.deepcopy(eager)
    script = torch.jit.script(twin) if how == "script" else torch.jit.trace(twin, torch.ones(2, 3))
    plan = sy.serde.deserialize(sy.serde.serialize(sy.Plan.from_module(script, torch.ones(2, 3))))
    x = torch.randn(5, 3)
    for training in (False, True) if how == "script" else (False,):
        results = []
        for model in (plan, eager):
            torch.manual_seed(3)
            results.append(model.train(training)(x))
        assert_close(*results)
    assert_close(plan.state_dict(), eager.state_dict())
