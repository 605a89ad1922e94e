"""A trace is used again only for code that would trace to the same."""

import copy
import gc
import sys
import threading
import types
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import syftnode as sy
from syftnode.federated.calls import plan_around
from syftnode.plans.tracing import builder, cache

SCALE, LARGE = 2.0, 5
settings = types.ModuleType("settings")
settings.large = 5


@pytest.fixture(autouse=True)
def traces(monkeypatch):
    found, build = [], builder.build
    monkeypatch.setattr(cache, "_programs", {})
    monkeypatch.setattr(builder, "build", lambda *given: found.append(1) or build(*given))
    return found


def traced(model, example=None):
    return plan_around(model, lambda code: code, torch.zeros(2, 3) if example is None else example)


class Options:
    __slots__ = ("large",)

    def __getstate__(self):
        return None

    def __deepcopy__(self, memo):
        return self


def helper(x, large=5):
    return x + (len(x) > large)


def scaling(factor):
    return lambda x: x * factor


class Net(nn.Module):
    """Each `large` matters only to batches that are larger than the example."""

    large = 5

    def __init__(self, path=None):
        super().__init__()
        self.layer, self.other, self.act = nn.Linear(3, 3), nn.Linear(3, 3), nn.LeakyReLU()
        self.options, self.path, self.limits = Options(), path, {"large": [5]}
        self.options.large, self.offset, self.array = 5, torch.ones(3), np.ones(3, np.float32)

    def forward(self, x):
        x = self.other(self.act(self.layer(x))) * SCALE + self.offset + torch.tensor(self.array.tolist())
        if x.shape[0] > min(LARGE, settings.large, self.large, self.options.large, self.limits["large"][0]):
            x = x * 3
        return helper(x) + (float(self.path.read_text()) if self.path and not self.training else 0)


HERE = sys.modules[__name__]
CHANGES = {
    "an attribute": lambda net, _: setattr(net.act, "negative_slope", 0.5),
    "a nested attribute": lambda net, _: net.limits["large"].__setitem__(0, 3),
    "a slot": lambda net, _: setattr(net.options, "large", 3),
    "a class attribute": lambda _, patch: patch.setattr(Net, "large", 3),
    "a global": lambda _, patch: patch.setattr(HERE, "SCALE", 3.0),
    "a global for other sizes": lambda _, patch: patch.setattr(HERE, "LARGE", 3),
    "another module's global": lambda _, patch: patch.setattr(settings, "large", 3),
    "a default": lambda _, patch: patch.setattr(helper, "__defaults__", (3,)),
    "a function": lambda _, patch: patch.setattr(HERE, "helper", lambda x: x + (len(x) > 3)),
    "a torch function": lambda _, patch: patch.setattr(nn.functional, "leaky_relu", lambda x, *_: x.tanh()),
    "a layer": lambda net, _: setattr(net, "act", nn.Tanh()),
    "a hook": lambda net, _: net.layer.register_forward_hook(lambda _, __, out: out * 2),
    "a constant": lambda net, _: net.offset.data.mul_(2),
    "an array": lambda net, _: net.array.fill(2),
    "a tie": lambda net, _: setattr(net.other, "weight", net.layer.weight),
    "a shape": lambda net, _: setattr(net, "other", nn.Linear(3, 1)),
    "a file, in the other mode": lambda net, _: net.path.write_text("2"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_code_has_another_key(change, monkeypatch, tmp_path):
    (path := tmp_path / "number").write_text("1")
    blank = partial(types.SimpleNamespace, constants=())
    monkeypatch.setattr(builder, "build", lambda _, __, ___, root, *rest: (blank(), builder.own_state(root)[1]))
    net = Net(path)
    first, same = (cache.build_once(net, [torch.zeros(2, 3)], net, True)[0] for _ in range(2))
    assert first is same
    CHANGES[change](net, monkeypatch)
    assert cache.build_once(net, [torch.zeros(2, 3)], net, True)[0] is not first


def test_a_trace_serves_new_weights_and_copies_and_no_change(traces):
    net = Net()
    traced(net)
    twin = copy.deepcopy(net)
    nn.init.normal_(twin.layer.weight)
    for count in (1, 2):
        plan = traced(twin)
        assert len(traces) == count
        assert plan.layer.weight is twin.layer.weight
        for rows in (1, 4, 7):
            assert torch.equal(plan(x := torch.randn(rows, 3)), twin(x))
        twin.limits["large"][0] = 3


def test_modes_shapes_dtypes_and_closures_are_told_apart(traces):
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout())
    before = copy.deepcopy(model.state_dict())
    traced(model), traced(model), traced(model, torch.zeros(2, 3, 4))
    model[0].eval()
    traced(model)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert len(traces) == 3
    for factor, dtype in ((2, torch.float32), (3, torch.float32), (3, torch.float64)):
        ones = torch.ones(2, 3, dtype=dtype)
        assert traced(scaling(factor), ones)(ones).equal(ones * factor)


def test_what_cannot_be_seen_into_or_has_outside_state_is_traced_each_time(traces):
    locked, weight = nn.Linear(3, 1), torch.ones(3, requires_grad=True)
    locked.lock = threading.Lock()
    for code in (locked, lambda x: x * weight):
        traced(code), traced(code)
    assert len(traces) == 4


def test_an_array_from_a_file_is_read_again(tmp_path):
    path, ones = str(tmp_path / "weights.npy"), torch.ones(2, 3)

    def weighted(x):
        return x * torch.tensor(np.load(path))

    for value in (2, 3):
        np.save(path, np.full(3, value, np.float32))
        assert traced(weighted)(ones).equal(ones * value)


@pytest.mark.parametrize("changed", ["4 2", "6 2", "5 3", "5 2 7"])
def test_a_file_that_matters_only_to_other_sizes(changed, traces, tmp_path):
    (path := tmp_path / "numbers").write_text("5 2")

    def scaled(x):
        limit, factor, *lone = map(int, path.read_text().split())
        return x * (factor if x.shape[0] > limit else sum(lone) if x.shape[0] == 1 else 1)

    traced(scaled), traced(scaled)
    assert len(traces) == 1
    path.write_text(changed)
    plan = traced(scaled)
    for rows in range(1, 9):
        assert plan(x := torch.ones(rows, 3)).equal(scaled(x))


def test_no_weights_or_large_constants_are_kept(traces, monkeypatch):
    model = nn.utils.parametrizations.weight_norm(nn.Linear(3, 3))
    traced(model), traced(model)
    assert len(traces) == 1
    bias = weakref.ref(model.bias)
    del model
    gc.collect(), gc.collect()
    assert bias() is None
    monkeypatch.setattr(cache, "_CONSTANT_BYTES", 8)
    traced(scaling(torch.ones(3)))
    assert len(cache._programs) == 1


def test_fit_and_evaluate_share_one_trace(traces):
    class Heads(nn.Linear):
        def forward(self, x):
            return {"a": super().forward(x), "b": x[:, :1] * self.bias}

    def loss(out, targets):
        return (out["a"][:, 0] + out["b"][:, 0] - targets).square().mean()

    model, data, targets = Heads(3, 1), torch.randn(8, 3), torch.randn(8)
    nodes, counts = [sy.VirtualWorker(id="cached", datasets={"d": (data, targets)})], set()
    for _ in range(2):
        sy.fit(model, nodes, "d", sy.TrainConfig(loss), rounds=1, progress=False)
        counts.add(len(traces))
        assert sy.evaluate(model, nodes, "d").loss == pytest.approx(loss(model(data), targets).item(), rel=1e-5)
    assert counts == {len(traces)}
