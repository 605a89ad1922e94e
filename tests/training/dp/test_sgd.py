from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, embedding

from syftnode.datasets.row_source import RowSource
from syftnode.privacy.accounting import MIN_NOISE
from syftnode.privacy.noise import gaussian, poisson_sample
from syftnode.protocol.errors import TrainingError
from syftnode.training.descent import LocalSettings
from syftnode.training.dp.clipping import RowGradients
from syftnode.training.dp.sgd import Mechanism, train_privately
from syftnode.training.updates import StateKeys
from tests.training.models import as_function, network, table


def clipped(forward, state, names, data, targets, clip, loss=cross_entropy):
    gradients = RowGradients(forward, loss, state, names, RowSource.of(data, targets), batch_size=6)
    return torch.cat(list(gradients.clipped_sum(torch.arange(len(data)), clip).values()))


def plain_clipped(model, data, targets, clip):
    total = 0
    for row, target in zip(data, targets, strict=True):
        found = torch.autograd.grad(cross_entropy(model(row[None]), target[None]), list(model.parameters()))
        flat = torch.cat([gradient.flatten() for gradient in found]).double()
        total = total + flat * min(1, clip / flat.norm())
    return total


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 3, batch_first=True)

    def forward(self, x):
        return self.lstm(x.view(-1, 2, 2))[0][:, -1]


class Mixing(nn.Linear):
    def forward(self, x):
        return super().forward(x + 100 * x.mean(0))


class Interpreted(nn.Linear):
    """Checks its input and calls aten, as a plan does."""

    def forward(self, x):
        assert (x.dim(), x.shape[1], x.dtype, x.is_contiguous()) == (2, 4, torch.float32, True)
        return torch.ops.aten.linear.default(x, self.weight, self.bias)


def convolutional(*middle):
    return nn.Sequential(
        nn.Unflatten(1, (1, 2, 2)), nn.Conv2d(1, 2, 2, padding=1), *middle, nn.Flatten(), nn.Linear(18, 3)
    )


MODELS = {
    "dense": (network, True),
    "wide": (lambda: nn.Sequential(nn.Linear(4, 2500), nn.Linear(2500, 3)), True),
    "convolution": (lambda: convolutional(nn.GroupNorm(1, 2)), True),
    "mixing": (lambda: Mixing(4, 3), True),
    "interpreted": (lambda: Interpreted(4, 3), True),
    "batch norm": (lambda: convolutional(nn.BatchNorm2d(2)), False),
    "recurrent": (Recurrent, True),
}


@pytest.mark.parametrize("clip", [0.1, 1e3])
@pytest.mark.parametrize("name", MODELS)
def test_the_sum_is_that_of_one_row_at_a_time(name, clip):
    (build, vectorized), (data, targets) = MODELS[name], table()
    model = build()
    forward, state, layout = as_function(model)
    calls = []
    total = clipped(lambda *args: calls.append(1) or forward(*args), state, layout.parameters, data, targets, clip)
    expected = plain_clipped(model, data, targets, clip)
    assert (total - expected).norm() < 1e-3 * expected.norm()
    assert (len(calls) < len(data)) == vectorized


@pytest.mark.parametrize(("value", "target"), [(torch.nan, 0), (torch.inf, 0), (0.0, 99), (0.0, -7)])
@pytest.mark.parametrize("name", ["dense", "convolution", "recurrent", "batch norm"])
def test_a_row_that_raises_or_is_not_finite_counts_as_zero_and_spares_the_others(name, value, target):
    forward, state, layout = as_function(MODELS[name][0]())
    data, targets = table()
    without = clipped(forward, state, layout.parameters, data[1:], targets[1:], 0.5)
    data[0], targets[0] = value, target
    torch.testing.assert_close(
        clipped(forward, state, layout.parameters, data, targets, 0.5), without, atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e15, 1e30, 3e38])
def test_no_row_passes_the_clipping_norm(scale):
    row = torch.full((1, 300_000), scale * 2.0**-13)
    row[0, :64] = scale  # after these, a running float32 sum of squares no longer grows
    state = {"w": torch.zeros(300_000)}
    total = clipped(lambda s, x: x * s["w"], state, ["w"], row, torch.zeros(1), 1e-3, lambda out, _: out.sum())
    assert total.norm() <= 1e-3


def test_nothing_that_a_row_writes_reaches_another():
    def forward(state, x):
        out = state["w"] * state["note"].clone()
        state["note"].add_(x.sum())
        return out

    state, data = {"w": torch.ones(1), "note": torch.ones(1)}, torch.ones(20, 1)
    assert clipped(forward, state, ["w"], data, data, 100, lambda out, _: out.sum()).item() == 20
    assert state["note"] == 1


@pytest.mark.parametrize("view", [lambda x: x, lambda x: torch.dropout(x, 0, False), lambda x: x.data])
def test_only_what_is_written_is_copied_and_no_other_write_gets_through(view):
    def forward(state, x):
        addresses.add(state["frozen"].data_ptr())
        view(state["note"]).add_(x.sum())
        return state["w"] * state["frozen"]

    def total(written):
        given = forward, lambda out, _: out.sum(), state, ["w"], RowSource.of(data, data), 6
        return RowGradients(*given, written=written).clipped_sum(torch.arange(20), 100)["w"].item()

    state, data, addresses = {name: torch.ones(1) for name in ("w", "note", "frozen")}, torch.ones(20, 1), set()
    assert (total({"note"}), addresses) == (20, {state["frozen"].data_ptr()})
    with pytest.raises(TrainingError, match="all rows share"):
        total(())
    assert state["note"] == 1


def test_a_bad_index_spoils_its_row_even_in_a_table_of_whole_numbers():
    def forward(state, x):
        return state["w"] * torch.tensor([[5, 7]]).gather(1, x.long())

    data = torch.tensor([[1.0], [2.0], [torch.nan], [0.0]])
    assert clipped(forward, {"w": torch.ones(1)}, ["w"], data, data, 100, lambda out, _: out.sum()).item() == 12


def test_an_index_cannot_reach_into_the_next_row():
    def forward(state, x):
        return state["w"] * embedding(x[0, :1].long(), x[:, 1:])

    data = torch.tensor([[1.0, 0.0], [0.0, 5.0]])  # under vmap, the first row's index 1 would find the second's 5
    assert clipped(forward, {"w": torch.ones(1)}, ["w"], data, data, 100, lambda out, _: out.sum()).item() == 5


@pytest.mark.parametrize(
    "leak", [torch.empty_like, torch.ops.aten.empty_like.default, lambda x: x.as_strided((1, 4), (1, 1))]
)
def test_operators_that_read_other_memory_are_refused(leak):
    forward, state, layout = as_function(network())
    with pytest.raises(TrainingError, match="held another row"):
        clipped(lambda state, x: forward(state, leak(x)), state, layout.parameters, *table(), 1)


def test_a_model_that_cannot_work_fails_alike_on_any_rows():
    forward, state, layout = as_function(network(nn.BatchNorm1d(5)))
    messages = set()
    for rows in (0, 3, 50):
        with pytest.raises(TrainingError, match="GroupNorm") as raised:
            train_privately(
                forward, cross_entropy, state, layout, RowSource.of(*table(rows)), Mechanism(LocalSettings(), 9, 1, 1)
            )
        messages.add(str(raised.value))
    assert len(messages) == 1


def test_the_update_holds_no_buffer_loss_or_true_count():
    forward, state, layout = as_function(convolutional(nn.BatchNorm2d(2)))
    mechanism = Mechanism(LocalSettings(batch_size=5, epochs=9, max_batches=6), 20, 1, 1)
    result = train_privately(forward, cross_entropy, state, layout, RowSource.of(*table()), mechanism)
    assert (result.loss, result.update.count, result.steps) == (None, 20, mechanism.steps)
    assert [result.update.changes[name].any().item() for name in layout.buffers] == [False] * 3


@pytest.mark.parametrize("rows", [0, 40])
def test_the_noise_has_the_accounted_size_and_no_seed_repeats_it(rows):
    _, state, layout = as_function(nn.Linear(200, 200, bias=False))
    mechanism = Mechanism(LocalSettings(optimizer_args={"lr": 1}, batch_size=10), 40, clip=0.5, noise_multiplier=3)
    changes = []
    for _ in range(2):
        torch.manual_seed(0)
        flat = lambda state, _: 0 * state["weight"].sum(), lambda out, _: out
        changes.append(
            train_privately(*flat, state, layout, RowSource.of(*table(rows)), mechanism).update.changes["weight"]
        )
    assert changes[0].std().item() == pytest.approx(4**0.5 * 3 * 0.5 / 10, rel=0.03)
    assert abs((changes[0] * changes[1]).mean()) < 0.04 * changes[0].var()


def test_private_training_learns_with_dropout():
    model, data = nn.Sequential(nn.Dropout(0.1), nn.Linear(4, 2)), torch.randn(2000, 4)
    forward, state, layout = as_function(model)
    targets, settings = (data[:, 0] > 0).long(), LocalSettings(optimizer_args={"lr": 1}, batch_size=200, epochs=3)
    update = train_privately(
        forward, cross_entropy, state, layout, RowSource.of(data, targets), Mechanism(settings, 2000, 1, 1)
    ).update
    model.load_state_dict({name: state[name] + update.changes[name] for name in state})
    assert (model.eval()(data).argmax(1) == targets).float().mean() > 0.9


def test_samples_are_poisson():
    samples = [poisson_sample(200, 0.25) for _ in range(2000)]
    sizes = torch.tensor([float(len(sample.unique())) for sample in samples])
    assert sizes.mean().item() == pytest.approx(50, abs=1)
    assert sizes.var().item() == pytest.approx(37.5, rel=0.2)
    assert (torch.bincount(torch.cat(samples), minlength=200) - 500).abs().max() < 130
    assert sorted(poisson_sample(9, 1.0).tolist()) == list(range(9))


def test_noise_is_normal():
    quantiles = torch.special.ndtr(gaussian(100_000).sort().values)
    assert (quantiles - torch.linspace(0, 1, 100_000)).abs().max() < 0.01


def test_a_person_with_many_rows_moves_a_step_no_more_than_one_with_one():
    """Every row's gradient is 1 or, for the last person's fifty, -1. All are sampled, and each gives one."""
    data, people = torch.tensor([[1.0]] * 20 + [[-1.0]] * 50), np.array([*range(20), *[99] * 50])
    source = replace(RowSource.of(data, data), people=people)
    mechanism = Mechanism(LocalSettings(optimizer_args={"lr": 1}, batch_size=21), 21, 1, MIN_NOISE)
    given = lambda state, x: state["w"] * x, lambda out, _: out.sum(), {"w": torch.zeros(1)}, StateKeys(("w",))
    update = train_privately(*given, source, mechanism).update
    assert (update.count, update.changes["w"].item()) == (21, pytest.approx(-19 / 21, abs=6 * MIN_NOISE / 21))
