import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.optim import lr_scheduler

from syftnode.datasets.row_source import RowSource
from syftnode.protocol.errors import TrainingError
from syftnode.training.descent import LocalSettings
from syftnode.training.loop import train
from syftnode.training.losses import named_loss
from syftnode.training.optimizers import OPTIMIZERS, make_schedule
from syftnode.training.updates import STEPS, LocalTerms
from tests.training.models import as_function, network, table


def run(model, data, targets, frozen=(), options=None, **settings):
    forward, state, layout = as_function(model, frozen)
    return train(
        forward, cross_entropy, state, layout, RowSource.of(data, targets), LocalSettings(**settings), **(options or {})
    )


def plain_changes(model, optimizer, batches, penalty=lambda model: 0):
    model = copy.deepcopy(model)
    before, optimizer = copy.deepcopy(model.state_dict()), optimizer(model.parameters())
    for x, y in batches:

        def closure(x=x, y=y):
            optimizer.zero_grad()
            loss = cross_entropy(model(x), y) + penalty(model)
            loss.backward()
            return loss

        optimizer.step(closure)
    return {name: value - before[name] for name, value in model.state_dict().items()}


def test_the_table_has_every_dense_optimizer():
    known = {name.lower() for name in torch.optim.__all__ if name[0].isupper()}
    assert known - set(OPTIMIZERS) == {"optimizer", "sparseadam"}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_gives_the_bits_of_a_plain_loop(name):
    model, (data, targets) = nn.Sequential(nn.Linear(4, 3, bias=False)), table()
    batches = 2 * list(zip(data.split(8), targets.split(8), strict=True))
    expected = plain_changes(model, lambda parameters: OPTIMIZERS[name](parameters, lr=0.05), batches)
    settings = {"optimizer_args": {"lr": 0.05}, "batch_size": 8, "epochs": 2, "shuffle": False}
    result = run(model, data, targets, optimizer=name, **settings)
    torch.testing.assert_close(result.update.changes, expected, rtol=0, atol=0)
    assert (result.update.count, result.steps) == (22, 6)


def test_buffers_move_and_frozen_entries_and_the_callers_state_do_not():
    model, (data, targets) = network(nn.BatchNorm1d(5)), table()
    before = copy.deepcopy(model.state_dict())
    result = run(model, data, targets, frozen=["0"], batch_size=11, epochs=5, max_batches=3)
    assert set(before) - set(result.update.changes) == {"0.weight", "0.bias"}
    assert result.update.changes["1.num_batches_tracked"] == result.steps == 3
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(("rows", "steps"), [(9, 2), (8, 2), (3, 1)])
def test_drop_last_leaves_out_a_short_batch_but_not_the_only_one(rows, steps):
    assert run(network(nn.BatchNorm1d(5)), *table(rows), batch_size=4, drop_last=True).steps == steps


def test_the_loss_is_the_mean_over_rows():
    model, (data, targets) = network(), table()
    result = run(model, data, targets, optimizer_args={"lr": 0}, batch_size=16)
    assert result.loss == pytest.approx(cross_entropy(model(data), targets).item())


def test_a_seed_fixes_shuffling_and_dropout_and_leaves_torchs_generator_alone():
    model, rows = network(nn.Dropout()), table()
    generator = torch.get_rng_state()
    losses = [run(model, *rows, options={"seed": seed}, batch_size=4).loss for seed in (1, 1, 2, None, None)]
    assert losses[0] == losses[1]
    assert len(set(losses)) == 4
    assert torch.equal(torch.get_rng_state(), generator)


@pytest.mark.parametrize(("name", "args"), [("sgd", {"lr": 0.1}), ("lbfgs", {"line_search_fn": "strong_wolfe"})])
def test_the_proximal_term_is_that_of_the_papers_objective(name, args):
    model, (data, targets) = network().double(), table()

    def penalty(moved):
        pairs = zip(moved.parameters(), model.parameters(), strict=True)
        return 0.7 / 2 * sum((new - old.detach()).square().sum() for new, old in pairs)

    expected = plain_changes(model, lambda p: OPTIMIZERS[name](p, **args), 3 * [(data.double(), targets)], penalty)
    options = {"terms": LocalTerms(proximal=0.7)}
    result = run(model, data.double(), targets, options=options, optimizer=name, optimizer_args=args, epochs=3)
    torch.testing.assert_close(result.update.changes, expected)


@pytest.mark.parametrize("args", [{}, {"momentum": 0.9, "nesterov": True}, {"momentum": 0.5, "dampening": 0.3}])
def test_a_normalised_change_is_one_step_of_a_constant_gradient(args):
    _, state, layout = as_function(nn.Linear(1, 1, bias=False))
    settings = LocalSettings("sgd", {"lr": 0.1, **args}, "exponential", {"gamma": 0.5}, batch_size=5, epochs=3)
    forward, loss, terms = lambda state, _: state["weight"], lambda out, _: 3 * out.sum(), LocalTerms(normalize=True)
    update = train(forward, loss, state, layout, RowSource.of(*table()), settings, terms=terms, round_index=1).update
    assert update.changes["weight"].item() == pytest.approx(-0.3, rel=1e-5)
    if not args:
        assert update.extras[STEPS] == 5 * (0.5**3 + 0.5**4 + 0.5**5)


@pytest.mark.parametrize(
    ("name", "args", "scheduler"),
    [
        ("step", {"step_size": 3, "gamma": 0.5}, lr_scheduler.StepLR),
        ("multistep", {"milestones": [2, 5]}, lr_scheduler.MultiStepLR),
        ("exponential", {"gamma": 0.9}, lr_scheduler.ExponentialLR),
        ("linear", {"total_iters": 4}, lr_scheduler.LinearLR),
        ("cosine", {"T_max": 8}, lr_scheduler.CosineAnnealingLR),
    ],
)
def test_schedules_match_torchs(name, args, scheduler):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    reference = scheduler(optimizer, **args)
    for epoch in range(20):
        assert make_schedule(name, args)(epoch) == pytest.approx(reference.get_last_lr()[0])
        optimizer.step()
        reference.step()


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "SparseAdam"},
        {"optimizer_args": {"rate": 1}},
        {"optimizer_args": {"fused": True}},
        {"optimizer_args": {"lr": -1}},
        {"optimizer_args": {"lr": float("nan")}},
        {"optimizer_args": {"lr": "0.1"}},
        {"optimizer": "adam", "optimizer_args": {"betas": [0.9]}},
        {"optimizer": "lbfgs", "optimizer_args": {"max_iter": 10**9}},
        {"schedule": "step"},
        {"schedule": "step", "schedule_args": {"step_size": 0}},
        {"schedule_args": {"gamma": 0.5}},
        {"batch_size": 0},
        {"epochs": 1.5},
        {"max_batches": 0},
    ],
    ids=str,
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(TrainingError):
        LocalSettings(**settings)


def test_a_named_loss_pairs_outputs_with_targets_and_never_broadcasts():
    output, target = torch.randn(5, 1), torch.arange(5)
    assert named_loss("mse")(output, target) == mse_loss(output[:, 0], target.float())
    with pytest.raises(TrainingError, match="one output for each target"):
        named_loss("mse")(torch.randn(5, 5), target)
