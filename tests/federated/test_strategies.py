"""Each strategy against its paper's formula, on sites whose loss is half the squared distance from a centre."""

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import syftnode as sy
from syftnode.datasets.row_source import RowSource
from syftnode.federated.aggregation import Aggregation
from syftnode.protocol.errors import TrainingError, UpdateError
from syftnode.training.descent import LocalSettings
from syftnode.training.loop import train
from syftnode.training.secure import to_arrays, vector_length
from syftnode.training.updates import StateKeys, Update
from tests.crypto.sums import Parties
from tests.training.models import as_function, network, table

CENTRES = np.random.default_rng(0).normal(size=(5, 3))
ROWS = np.array([2, 3, 5, 7, 4])
SHARES = ROWS / ROWS.sum()
RATE, ROUNDS, LAYOUT = 0.1, 4, StateKeys(("w",))
AVERAGING = [sy.FedAvg, sy.FedAvgM, sy.FedProx, sy.FedAdam, sy.FedYogi, sy.FedAdagrad, sy.Scaffold, sy.FedNova]


def federate(strategy, chosen=lambda _: range(5), **sgd):
    state, controls = {"w": torch.zeros(3, dtype=torch.float64)}, {}
    settings = LocalSettings("sgd", {"lr": RATE, **sgd}, batch_size=1)
    model = lambda state, x: state["w"] - x, lambda out, _: out.square().sum() / 2
    for index in range(ROUNDS):
        aggregation = Aggregation(strategy, state, LAYOUT, 5)
        for site in chosen(index):
            data = torch.from_numpy(CENTRES[site]).repeat(ROWS[site], 1)
            result = train(
                *model,
                state,
                LAYOUT,
                RowSource.of(data, data),
                settings,
                terms=aggregation.terms,
                site_control=controls.get(site),
            )
            controls[site] = result.site_control
            aggregation.add(str(site), result.update)
        state = aggregation.finish()
    return pytest.approx(state["w"].numpy(), abs=1e-12)


def local(x, site, mu=0.0, correction=0.0, momentum=0.0):
    y, velocity = x, 0
    for _ in range(ROWS[site]):
        velocity = momentum * velocity + (y - CENTRES[site]) + mu * (y - x) + correction
        y = y - RATE * velocity
    return y


def models(x, **options):
    return np.array([local(x, site, **options) for site in range(5)])


def iterate(rule):
    x = np.zeros(3)
    for _ in range(ROUNDS):
        x = rule(x)
    return x


def test_fedavg_and_fedprox():
    assert iterate(lambda x: SHARES @ models(x)) == federate(sy.FedAvg())
    assert iterate(lambda x: SHARES @ models(x, mu=0.8)) == federate(sy.FedProx(0.8))


def test_fedavgm():
    x = v = np.zeros(3)
    for _ in range(ROUNDS):
        v = 0.7 * v + SHARES @ (x - models(x))
        x = x - 0.5 * v
    assert x == federate(sy.FedAvgM(lr=0.5, momentum=0.7))


@pytest.mark.parametrize(
    ("strategy", "second"),
    [
        (sy.FedAdagrad(0.2, 0.6, 0.05), lambda v, d: v + d**2),
        (sy.FedAdam(0.2, 0.6, 0.05, beta2=0.8), lambda v, d: 0.8 * v + 0.2 * d**2),
        (sy.FedYogi(0.2, 0.6, 0.05, beta2=0.8), lambda v, d: v - 0.2 * d**2 * np.sign(v - d**2)),
    ],
)
def test_adaptive_optimizers(strategy, second):
    x, m, v = np.zeros(3), 0, 0.05**2
    for _ in range(ROUNDS):
        delta = SHARES @ (models(x) - x)
        m, v = 0.6 * m + 0.4 * delta, second(v, delta)
        x = x + 0.2 * m / (np.sqrt(v) + 0.05)
    assert x == federate(strategy)


def test_scaffold_with_sampled_sites():
    def chosen(index):
        return [(index + offset) % 5 for offset in range(3)]

    x, c, own = np.zeros(3), np.zeros(3), np.zeros((5, 3))
    for index in range(ROUNDS):
        moves, before = [], own.copy()
        for site in chosen(index):
            y = local(x, site, correction=c - own[site])
            own[site] = own[site] - c + (x - y) / (ROWS[site] * RATE)
            moves.append(y - x)
        x, c = x + 0.8 * np.mean(moves, 0), c + (own - before).sum(0) / 5
    assert x == federate(sy.Scaffold(lr=0.8), chosen)


@pytest.mark.parametrize("rho", [0.0, 0.9])
def test_fednova(rho):
    norms = (ROWS - rho * (1 - rho**ROWS) / (1 - rho)) / (1 - rho)
    expected = iterate(lambda x: x + (SHARES @ norms) * (SHARES / norms) @ (models(x, momentum=rho) - x))
    assert expected == federate(sy.FedNova(), momentum=rho)


def test_median_and_trimmed_mean():
    assert iterate(lambda x: np.median(models(x), 0)) == federate(sy.Median())
    assert iterate(lambda x: np.median(models(x)[:4], 0)) == federate(sy.Median(), lambda _: range(4))
    for beta in (0.1, 0.2):
        assert iterate(lambda x: np.sort(models(x), 0)[1:4].mean(0)) == federate(sy.TrimmedMean(beta))


@pytest.mark.parametrize("keep", [1, 3])
def test_krum(keep):
    def rule(x):
        ys = models(x)
        scores = [sum(sorted(((ys[i] - ys[j]) ** 2).sum() for j in range(5) if j != i)[: 5 - 1 - 2]) for i in range(5)]
        return ys[np.argsort(scores, kind="stable")[:keep]].mean(0)

    assert iterate(rule) == federate(sy.Krum(1, keep))
    with pytest.raises(TrainingError, match="needs 5 updates"):
        federate(sy.Krum(1, keep), lambda _: range(4))


def test_fedbuff_discounts_stale_steps_and_keeps_variances_true():
    strategy, layout = sy.FedBuff(2, lr=0.5, max_staleness=3), StateKeys(("w",), ("running_var",))
    now, then = ({"w": torch.tensor(w), "running_var": torch.tensor(var)} for w, var in [(1.0, 1.0), (0.0, 9.0)])
    stale = Update(50, {"w": torch.tensor(4.0), "running_var": torch.tensor(-6.0).double()})
    fresh = Update(1, {"w": torch.tensor(6.0), "running_var": torch.tensor(1.0).double()})
    aggregation = Aggregation(strategy, now, layout, 9)
    aggregation.add("a", strategy.discount(stale, 3, then, now, layout))
    aggregation.add("b", strategy.discount(fresh, 0, now, now, layout))
    assert aggregation.finish() == {"w": 1 + 0.5 * (4 / (1 + 3) ** 0.5 + 6) / 2, "running_var": (3 + 2) / 2}
    with pytest.raises(UpdateError, match="4 rounds old"):
        strategy.discount(stale, 4, then, now, layout)


def test_a_users_strategy_is_one_method():
    class SignStep(sy.Strategy):
        def step(self, parameters, mean, participation):
            return {name: old + 0.01 * mean.changes[name].sign() for name, old in parameters.items()}

    assert iterate(lambda x: x + 0.01 * np.sign(SHARES @ models(x) - x)) == federate(SignStep())
    SignStep().check_secure()


@pytest.mark.parametrize("strategy", [sy.Median(), sy.TrimmedMean(), sy.Krum(), sy.FedBuff()])
def test_a_strategy_that_needs_more_than_a_sum_refuses_a_secure_one(strategy):
    with pytest.raises(TrainingError, match="secure aggregation"):
        strategy.check_secure()


class Federation:
    """Five sites and a model with every kind of buffer."""

    def __init__(self):
        model = network(nn.BatchNorm1d(5))
        model.register_buffer("mask", torch.tensor([-torch.inf, -0.0, 0.1, torch.nan]))
        model.register_buffer("flags", torch.tensor([True, False]))
        model.register_buffer("large", torch.tensor(2**60 + 1))
        self.forward, self.state, self.layout = as_function(model)
        self.tables = {str(site): table(4 * rows) for site, rows in enumerate(ROWS.tolist())}

    def round(self, strategy, state, secure=False):
        aggregation, settings = (
            Aggregation(strategy, state, self.layout, 5),
            LocalSettings("sgd", {"lr": 0.1}, batch_size=4),
        )
        terms, inputs = aggregation.terms, {}
        for site, rows in self.tables.items():
            update = train(
                self.forward, cross_entropy, state, self.layout, RowSource.of(*rows), settings, terms=terms, seed=0
            ).update
            inputs[site] = to_arrays(update, terms.weight(update.count)), terms.weight(update.count)
            aggregation.add(site, update)
        if not secure:
            return aggregation.finish()
        parties = Parties(inputs)
        assert parties.terms.length == vector_length(aggregation.template)
        return aggregation.finish_secure(*parties.total(), 5)


@pytest.mark.parametrize("build", [*AVERAGING, sy.Median, sy.TrimmedMean, sy.Krum, sy.FedBuff])
def test_buffers_keep_their_meaning_and_memory_resumes_to_the_same_bits(build):
    federation, strategy, resumed = Federation(), build(), build()
    start = federation.state
    first = federation.round(strategy, start)
    resumed.memory = safetensors.torch.load(safetensors.torch.save(strategy.memory))
    second = federation.round(strategy, first)
    torch.testing.assert_close(federation.round(resumed, first), second, rtol=0, atol=0, equal_nan=True)
    assert {name: t.dtype for name, t in second.items()} == {name: t.dtype for name, t in start.items()}
    for name in ("mask", "flags", "large"):
        assert second[name].numpy().tobytes() == start[name].numpy().tobytes()
    assert first["1.num_batches_tracked"] in (4, 5)
    if build in (sy.FedAvgM, sy.FedAdam, sy.FedYogi, sy.FedAdagrad, sy.FedNova):
        assert torch.equal(first["1.running_var"], federation.round(sy.FedAvg(), start)["1.running_var"])


@pytest.mark.parametrize("build", AVERAGING)
def test_a_secure_sum_stands_in_for_the_plain_one(build):
    federation, plain, secure = Federation(), build(), build()
    expected, found = federation.round(plain, federation.state), federation.round(secure, federation.state, True)
    torch.testing.assert_close((found, secure.memory), (expected, plain.memory), rtol=0, atol=5e-7, equal_nan=True)
