"""Clipping with a weight's gradient kept as factors, against plain torch's gradient for each row in float64."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import syftnode as sy
from syftnode.datasets.row_source import RowSource
from syftnode.training.dp import clipping
from syftnode.training.dp.clipping import RowGradients
from syftnode.training.dp.taps import Tapping
from tests.training.models import as_function

WORDS, WIDTH, TOKENS = 200, 64, 3


class Net(nn.Module):
    def __init__(self, run, words=WORDS, **options):
        super().__init__()
        self.run, self.table = run, nn.Embedding(words, WIDTH, **options)
        self.layer, self.twin = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.twin.weight = self.layer.weight

    def forward(self, tokens):
        return self.run(self, tokens)


def sequence(net, tokens):
    return net.layer(net.table(tokens))


def overwritten(net, tokens):
    states = net.table(tokens).relu_()
    return net.layer(states).mul_(2)


# Each has the parts in which the gradients of the table and of the layer's weight are clipped.
CASES = {
    "sequence": (sequence, {}, "lookups products"),
    "pooled": (lambda n, t: n.layer(n.table(t).mean(1)), {}, "lookups products"),
    "a vector": (lambda n, t: n.layer(n.table(t[0, 0]))[None], {}, "lookups products"),
    "padding": (sequence, {"padding_idx": 1}, "lookups products"),
    "by frequency": (sequence, {"scale_grad_by_freq": True}, "flat products"),
    "few words": (sequence, {"words": 3}, "flat products"),
    "long": (lambda n, t: sequence(n, t.repeat(1, 9)), {}, "lookups flat"),
    "shared": (lambda n, t: n.twin(sequence(n, t).tanh() * n.table(t[:, :1])), {}, "lookups products"),
    "tied": (lambda n, t: functional.linear(sequence(n, t), n.table.weight) / 8, {}, "flat products"),
    "used directly": (lambda n, t: sequence(n, t) @ n.layer.weight + n.table.weight[0], {}, "flat flat"),
    "as its own input": (lambda n, t: sequence(n, t) + n.layer(n.layer.weight)[0], {}, "lookups flat"),
    "the same places": (lambda n, t: sequence(n, t) * n.table(torch.arange(TOKENS)), {}, "lookups products"),
    "detached": (lambda n, t: sequence(n, t).detach() * n.table(t), {}, "lookups products"),
    "unused": (lambda n, t: n.table(t), {}, "lookups flat"),
    "overwritten": (overwritten, {}, "lookups products"),
    "handed back": (lambda n, t: functional.linear(n.table(t), n.layer.weight.to(n.twin.bias.dtype)), {}, None),
}


def loss(output, _):
    return output.sin().sum()


def tokens(rows, words=WORDS):
    data = torch.randint(words, (rows, TOKENS), generator=torch.Generator().manual_seed(0))
    data[0], data[1, :2], data[2, ::2] = 1, 2, 1
    return data


def oracle(model, data, people, counted, clip):
    model, total = copy.deepcopy(model).double(), 0
    for rows, marks in zip(people, counted, strict=True):
        if marks.any():
            value = sum(loss(model(data[row][None]), None) for row in rows[marks]) / marks.sum()
            found = torch.autograd.grad(value, list(model.parameters()), materialize_grads=True)
            flat = torch.cat([each.flatten() for each in found])
            total = total + flat * min(1, clip / flat.norm())
    return total


def gradients_for(model, data, rows_each=1):
    forward, state, layout = as_function(model)
    return RowGradients(forward, loss, state, layout.parameters, RowSource.of(data, data), 4, rows_each)


def summed(gradients, *given):
    return torch.cat(list(gradients.clipped_sum(*given).values()))


@pytest.mark.parametrize(("rows_each", "chunk"), [(1, 256), (3, 256), (7, 2)])
@pytest.mark.parametrize("name", CASES)
def test_the_sum_is_plain_torchs(name, rows_each, chunk, monkeypatch):
    monkeypatch.setattr(clipping, "CHUNK_ROWS", chunk)
    torch.manual_seed(0)
    run, options, parts = CASES[name]
    model, data = Net(run, **options), tokens(7 * rows_each, options.get("words", WORDS))
    people = torch.arange(len(data)).view(7, rows_each)
    counted, gradients = people % 5 != 4, gradients_for(model, data, rows_each)
    for clip in (0.5, 1e6):
        expected = oracle(model, data, people, counted, clip)
        assert (summed(gradients, people, clip, counted) - expected).norm() < 6e-4 * expected.norm()
    assert gradients._vectorized
    if parts and rows_each == 1:
        forms = [each.compact()._asdict() for each in gradients._gradients(data, data)[:2]]
        assert " ".join(key for form in forms for key in list(form)[1:] if form[key] is not None) == parts


@pytest.mark.parametrize("name", ["padding", "shared", "tied"])
def test_a_plan_gives_the_same(name):
    run, options, _ = CASES[name]
    model, data, people = Net(run, **options), tokens(7), torch.arange(7)[:, None]
    plan = sy.Plan.from_module(model, data[:2])
    state = {slot.name: each.detach() for slot, each in zip(plan.program.state, plan.state_tensors(), strict=True)}

    def forward(state, x):
        return plan.program(list(state.values()), [x], True)

    gradients = RowGradients(forward, loss, state, list(state), RowSource.of(data, data), 4, 1, plan.program.written)
    expected = oracle(model, data, people, people >= 0, 0.5)
    assert (summed(gradients, people, 0.5) - expected).norm() < 6e-4 * expected.norm()
    assert gradients._direct == ["layer.bias", "twin.bias"]


def test_a_bias_that_widens_the_result():
    def forward(state, x):
        return functional.linear(x[None].mT, state["w"], torch.ones(4))

    data, state = torch.randn(3, 5, 2), {"w": torch.randn(1, 5)}
    with clipping.ReadOnly(()), Tapping(state) as tapping:  # torch takes such a bias only under a mode or vmap.
        assert forward(state, data).shape[-1] == 4
    assert not tapping.taps


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_precisions(dtype):
    model, data, people = Net(sequence).to(dtype), tokens(7), torch.arange(7)[:, None]
    expected = oracle(model, data, people, people >= 0, 0.5)
    found = summed(gradients_for(model, data), people, 0.5)
    assert (found - expected).norm() < (6e-4 if dtype is torch.float64 else 0.03) * expected.norm()


@pytest.mark.parametrize("rows_each", [1, 2])
@pytest.mark.parametrize("name", ["sequence", "long", "tied"])
@pytest.mark.parametrize("fault", ["past the table", "negative", "raises"])
def test_a_bad_row_counts_as_zero_and_spares_the_others(name, rows_each, fault):
    model, data = Net(CASES[name][0]), tokens(4 * rows_each)
    people, gradients = torch.arange(len(data)).view(4, rows_each), gradients_for(model, data, rows_each)
    whole = oracle(model, data, people, people != 0, 1e6) - oracle(model, data, people[:1], people[:1] != 0, 1e6) / 2
    data[0, 1], together = WORDS if fault == "past the table" else -1, gradients._together
    if fault == "raises":
        gradients._together = lambda state, x, y: 1 / 0 if (x < 0).any() else together(state, x, y)
    assert (summed(gradients, people, 1e6) - whole).norm() < 1e-5 * whole.norm()


@pytest.mark.parametrize("rows_each", [1, 2])
@pytest.mark.parametrize("kind", ["linear", "embedding", "tied"])
@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e4, 1e8, 1e12, 1e18, 1e30, 3e38])
def test_terms_that_cancel_move_the_sum_by_at_most_the_clipping_norm(scale, kind, rows_each):
    """The model chooses both factors. The first person's are huge and all but cancel, and could swamp the others'."""

    def forward(state, x):
        left, right = x[0].unbind()
        linear = functional.linear(right, state["w"]) if kind != "embedding" else 0
        looked_up = functional.embedding(torch.zeros(4, dtype=torch.int64), state["w"]) if kind != "linear" else 0
        return (linear + looked_up) * left

    def total(people):
        given = forward, lambda out, _: out.sum(), {"w": torch.zeros(WIDTH, WIDTH)}, ["w"], RowSource.of(data, data)
        return RowGradients(*given, 8, rows_each).clipped_sum(people, 1.0)["w"]

    data = torch.randn(6 * rows_each, 2, 4, WIDTH, generator=torch.Generator().manual_seed(0))
    people = torch.arange(len(data)).view(6, rows_each)
    for nudge in (0, 1e-7, 1e-4):
        data[:rows_each, 1] = data[-1, 1, 0]
        data[:rows_each, 0] = data[-1, 0, 0].clamp(-1, 1) * scale * torch.tensor([1, 0.3, nudge - 1, -0.3])[:, None]
        assert total(people[:1]).norm() <= 1
        assert (total(people) - total(people[1:])).norm() <= 1
