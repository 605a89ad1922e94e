"""`fit` and `evaluate` give what the user's own loop would, or refuse before any job is filed."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import syftnode as sy

RATE = 0.1
WEIGHTS = torch.tensor([1.0, 9.0, 3.0])


def sites(data, targets, *sizes):
    parts = zip(data.split(sizes or len(data)), targets.split(sizes or len(data)), strict=True)
    return [sy.VirtualWorker(id=f"site{at}", datasets={"d": part}) for at, part in enumerate(parts)]


def fit(model, nodes, loss="cross_entropy", rounds=1, transform=None, batch_size=10_000, **options):
    config = sy.TrainConfig(loss, optimizer_args={"lr": RATE}, batch_size=batch_size, transform=transform)
    return sy.fit(model, nodes, "d", config, rounds, progress=False, **options)


def stepped(model, loss_of):
    model = copy.deepcopy(model)
    value = loss_of(model)
    value.backward()
    torch.optim.SGD(model.parameters(), RATE).step()
    return model, value.item()


def drawn(rows=24, classes=3):
    generator = torch.Generator().manual_seed(rows)
    torch.manual_seed(0)
    return torch.randn(rows, 4, generator=generator), torch.randperm(rows, generator=generator) % classes


def cox(risk, targets):
    risk, time, event = risk.squeeze(1), targets[:, 0], targets[:, 1]
    at_risk = (time[None, :] >= time[:, None]).to(risk.dtype)
    return -((risk - (at_risk * risk.exp()).sum(1).log()) * event).mean()


def weighted(dtype):
    return lambda o, t: F.cross_entropy(o, t, weight=WEIGHTS.to(dtype))


# Each is what the user gives, the model's outputs, the kind of target, and what it means for flat outputs and targets.
LOSSES = {
    "mse by name": (lambda _: "mse", 1, "real", F.mse_loss),
    "huber by name": (lambda _: "huber", 1, "real", F.huber_loss),
    "squeezed": (lambda _: lambda o, t: F.mse_loss(o.squeeze(1), t), 1, "real", F.mse_loss),
    "unsqueezed": (lambda _: lambda o, t: F.l1_loss(o, t.view(-1, 1)), 1, "real", F.l1_loss),
    "indexed": (lambda _: lambda o, t: ((o[:, 0] - t) ** 2).mean(), 1, "real", F.mse_loss),
    "by hand": (lambda _: lambda o, t: (o - t).abs().mean(), 1, "real", F.l1_loss),
    "module": (lambda _: nn.HuberLoss(), 1, "real", F.huber_loss),
    "logistic by name": (lambda _: "bce_with_logits", 1, "binary", F.binary_cross_entropy_with_logits),
    "logistic module": (lambda _: nn.BCEWithLogitsLoss(), 1, "binary", F.binary_cross_entropy_with_logits),
    "logistic function": (
        lambda _: lambda o, t: F.binary_cross_entropy(o.flatten().sigmoid(), t),
        1,
        "binary",
        F.binary_cross_entropy_with_logits,
    ),
    "classes by name": (lambda _: "cross_entropy", 3, "class", F.cross_entropy),
    "classes module": (lambda _: nn.CrossEntropyLoss(), 3, "class", F.cross_entropy),
    "class weights": (weighted, 3, "class", weighted(torch.float64)),
}
TRANSFORMS = {"none": None, "scaled": lambda x: (x - 2016) / 3, "cast": lambda x: (x.float() - 2016).tanh()}
TARGET_DTYPES = {
    "real": [torch.float32, torch.float64, torch.int64],
    "binary": [torch.float32, torch.float64, torch.int64, torch.uint8],
    "class": [torch.int64, torch.int32, torch.uint8],
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", LOSSES)
def test_one_round_and_its_evaluation_are_plain_torchs(name, seed):
    check_drawn_case(name, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3, 25))
@pytest.mark.parametrize("name", LOSSES)
def test_many_more_drawn_cases(name, seed):
    check_drawn_case(name, seed)


def check_drawn_case(name, seed):
    draw = random.Random(f"{name} {seed}").choice
    as_column, transform, rows = draw([False, True]), draw(list(TRANSFORMS)), draw([6, 9, 600])
    stored, precision = draw([torch.float32, torch.float64]), draw([torch.float32, torch.float64, torch.bfloat16])
    make_loss, width, kind, meaning = LOSSES[name]
    data, labels = drawn(rows, 2 if kind == "binary" else 3)
    flat = (3 * data[:, 0] + 300.25 * (precision != torch.bfloat16) if kind == "real" else labels).to(
        draw(TARGET_DTYPES[kind])
    )
    data, transform = data.to(stored) + 2016 * (transform != "none"), TRANSFORMS[transform]
    model, targets = nn.Linear(4, width).to(precision), flat[:, None] if as_column else flat

    def scores(model):
        return model((transform(data) if transform else data).to(precision))

    def loss_of(model):
        output = scores(model).double()
        return meaning(output, flat.long()) if kind == "class" else meaning(output.flatten(), flat.double())

    expected, loss = stepped(model, loss_of)
    run = fit(model, sites(data, targets), make_loss(precision), transform=transform)
    tolerance = 0.03 if precision == torch.bfloat16 else 2e-5
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=tolerance, atol=tolerance)
    assert run.rounds[0].loss == pytest.approx(loss, rel=tolerance)

    result = sy.evaluate(model, sites(data, targets, rows // 3, rows - rows // 3), "d")
    assert result.loss == pytest.approx(loss_of(model).item(), rel=tolerance)
    if kind == "class" or name in ("logistic by name", "logistic module"):
        predicted = scores(model).argmax(1) if kind == "class" else scores(model).flatten() > 0
        assert result.accuracy == pytest.approx((predicted == flat).double().mean().item())
    else:
        assert result.accuracy is None


def test_a_squeezed_output_learns_the_slope_on_nodes(hospitals, nodes, tmp_path):
    x = np.linspace(-1, 1, 50, dtype=np.float32)
    np.savez(tmp_path / "line.npz", data=x[:, None], targets=3 * x + 1)
    hospitals[0].run("data", "add", "line", tmp_path / "line.npz", "--public")
    model = nn.Linear(1, 1)
    config = sy.TrainConfig(lambda o, t: F.mse_loss(o.squeeze(1), t), optimizer_args={"lr": 0.3}, epochs=20)
    sy.fit(model, nodes[:1], "line", config, 3, progress=False)
    assert (model.weight.item(), model.bias.item()) == pytest.approx((3, 1), abs=1e-3)


@pytest.mark.parametrize(
    "loss",
    [
        cox,
        lambda o, t: F.relu(1 - (o - o.T) * (t[:, :1] - t[:, 0]).sign()).mean(),
        lambda o, t: (o[:, 0][:, None] - t[:, 0][None, :]).abs().amin(1).mean(),
        lambda o, t: F.mse_loss(o[:, 0], t[:, 0], reduction="sum"),
    ],
)
def test_a_loss_that_compares_rows_on_purpose_is_left_as_it_is(loss):
    data, labels = drawn(700, 2)
    model, targets = nn.Linear(4, 1), torch.stack([data[:, 1].exp(), labels], 1)
    expected, _ = stepped(model, lambda model: loss(model(data), targets))
    fit(model, sites(data, targets), loss)
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=1e-4, atol=1e-5)
    assert sy.evaluate(model, sites(data, targets), "d").loss == pytest.approx(loss(model(data), targets).item(), 1e-5)
    with pytest.raises(sy.TrainingError, match=r"not a mean over rows.*one node at a time"):
        sy.evaluate(model, sites(data, targets, 300, 400), "d")


def test_masks_are_fitted_to_a_channel_and_never_broadcast():
    torch.manual_seed(0)
    data, model = torch.randn(6, 1, 5, 5), nn.Conv2d(1, 1, 3, padding=1)
    masks = (data[:, 0] > 0).to(torch.uint8)
    expected, _ = stepped(model, lambda model: (model(data).sigmoid()[:, 0] - masks).square().mean())
    fit(model, sites(data, masks), lambda o, t: (o.sigmoid() - t).square().mean())
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


def test_sites_whose_targets_differ_in_dtype_keep_their_values():
    data, labels = drawn()
    model, parts = nn.Linear(4, 1), [(data[:12], labels[:12]), (data[12:], labels[12:] + 0.5)]
    targets = torch.cat([part[1].float() for part in parts])
    expected, _ = stepped(model, lambda model: (model(data)[:, 0] - targets).square().mean())
    nodes = [sy.VirtualWorker(id=str(at), datasets={"d": part}) for at, part in enumerate(parts)]
    fit(model, nodes, lambda o, t: (o[:, 0] - t).square().mean())
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


class ScalesItself(nn.Linear):
    def forward(self, years):
        return super().forward(((years - 2016) / 3).to(self.weight.dtype))


def test_a_model_that_takes_the_stored_precision_gets_it():
    data, labels = drawn()
    model, years = ScalesItself(4, 3).bfloat16(), (2016 + 2 * data).round()
    expected, _ = stepped(model, lambda model: F.cross_entropy(model(years), labels))
    fit(model, sites(years, labels))
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


def masked(o, t):
    kept = (t >= 0).float()
    return (F.cross_entropy(o, t.clamp(min=0), reduction="none") * kept).sum() / kept.sum()


@pytest.mark.parametrize(
    ("loss", "ignored"),
    [
        ("cross_entropy", -100),
        (nn.CrossEntropyLoss(WEIGHTS), -100),
        (nn.CrossEntropyLoss(WEIGHTS, ignore_index=0, label_smoothing=0.1), 0),
        (masked, -1),
    ],
)
def test_ignored_labels_and_class_weights_are_evaluated_as_by_torch(loss, ignored):
    data, labels = drawn(1400)
    labels[:620], labels[900::3] = ignored, 1  # A whole site and a whole batch have nothing to score.
    model = nn.Linear(4, 3)
    result = sy.evaluate(model, sites(data, labels, 20, 900, 480), "d", sy.TrainConfig(loss))
    expected = (F.cross_entropy if isinstance(loss, str) else loss)(model(data), labels).item()
    kept = labels != ignored
    assert result.loss == pytest.approx(expected, rel=1e-5)
    assert result.accuracy == pytest.approx((model(data).argmax(1) == labels)[kept].double().mean().item())
    assert (result.rows, result.confusion.sum()) == (1400, kept.sum())


@pytest.mark.parametrize(
    ("width", "loss", "targets"),
    [
        (2, lambda o, t: (o[:, 0] + (o[:, 1] - t).square() / o[:, 0].exp()).mean(), drawn(classes=2)[1]),
        (3, lambda o, t: (o - t[:, None]).abs().mean(), drawn()[1]),
        (3, lambda o, t: F.cross_entropy(-o, t), drawn()[1]),
        (3, lambda o, t: F.cross_entropy(o, t - 1), drawn()[1] + 1),
        (1, "bce_with_logits", drawn()[1] / 4),
    ],
)
def test_what_is_no_classifier_has_no_accuracy(width, loss, targets):
    result = sy.evaluate(nn.Linear(4, width), sites(drawn()[0], targets), "d", sy.TrainConfig(loss))
    assert (result.accuracy, result.confusion, result.loss > 0) == (None, None, True)


def test_classes_along_the_last_dimension_are_scored_and_a_shifted_loss_is_not():
    torch.manual_seed(0)
    tokens, model = torch.randint(4, (30, 4)), nn.Embedding(4, 4)

    def evaluate(loss):
        return sy.evaluate(model, sites(tokens, tokens, 10, 20), "d", sy.TrainConfig(loss))

    right = (model(tokens).argmax(2) == tokens).double().mean().item()
    assert evaluate(lambda o, t: F.cross_entropy(o.transpose(1, 2), t)).accuracy == pytest.approx(right)
    assert evaluate(lambda o, t: F.cross_entropy(o[:, :-1].transpose(1, 2), t[:, 1:])).accuracy is None


class Jitter(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x) if self.training else x


def test_augmented_rows_are_never_scored():
    (data, labels), model = drawn(), nn.Linear(4, 3)
    fit(model, sites(data, labels), transform=lambda x: x + torch.randn_like(x))
    with pytest.raises(sy.TrainingError, match="would score augmented rows"):
        sy.evaluate(model, sites(data, labels), "d")
    fit(model, sites(data, labels), transform=Jitter())
    assert sy.evaluate(model, sites(data, labels), "d").loss == pytest.approx(
        F.cross_entropy(model(data), labels).item()
    )


def test_a_transform_of_the_whole_batch_is_evaluated_on_all_rows_at_once():
    (data, labels), model = drawn(900), nn.Linear(4, 3)
    data, config = data.sort(0).values, sy.TrainConfig(transform=lambda x: x - x.mean(0))
    expected = F.cross_entropy(model(data - data.mean(0)), labels).item()
    assert sy.evaluate(model, sites(data, labels), "d", config).loss == pytest.approx(expected)
    with pytest.raises(sy.TrainingError, match="mixes the rows"):
        sy.evaluate(model, sites(data, labels, 450, 450), "d", config)


@pytest.mark.parametrize("answer", [False, np.float64(1) < 0, torch.tensor(1) < 0, np.array([False])])
def test_any_false_from_a_callback_stops_the_run(answer):
    run = fit(
        nn.Linear(4, 3), sites(*drawn()), rounds=3, callbacks=[lambda done, _: answer if done.number == 2 else 0.0]
    )
    assert len(run.rounds) == 2


@pytest.mark.parametrize("dp", [None, sy.DP(1)])
@pytest.mark.parametrize(
    ("width", "loss"),
    [
        (1, "bce_with_logits"),
        (1, lambda o, t: F.binary_cross_entropy_with_logits(o[:, 0], t.float())),
        (1, nn.SoftMarginLoss()),
        (2, "cross_entropy"),
        (2, lambda o, t: F.nll_loss(o.log_softmax(1), t)),
    ],
)
def test_labels_that_the_loss_is_not_for_are_refused(no_job, width, loss, dp):
    data, labels = drawn(classes=2)
    with pytest.raises(sy.DatasetError, match=r"the labels \[1, 2\].*classes=\[1, 2\]"):
        fit(nn.Linear(4, width), sites(data, labels + 1), loss, dp=dp)


def test_classes_number_the_labels_and_the_model_remembers_them():
    (data, labels), model = drawn(classes=2), nn.Linear(4, 2)
    expected, _ = stepped(model, lambda model: F.cross_entropy(model(data), 1 - labels))
    assert fit(model, sites(data, labels * 5 + 2), classes=[7, 2]).classes == ("7", "2")
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    right = (model(data).argmax(1) == 1 - labels).double().mean().item()
    assert sy.evaluate(model, sites(data, labels * 5 + 2), "d").accuracy == pytest.approx(right)
    with pytest.raises(sy.DatasetError, match="not among the classes: '0', '1'"):
        sy.evaluate(model, sites(data, labels), "d")


def test_each_column_of_the_targets_has_its_own_labels():
    (data, labels), model = drawn(classes=2), nn.Linear(4, 2)
    targets = torch.stack([30 * labels + 7, labels], 1)

    def loss(o, t):
        return F.l1_loss(o[:, 0], t[:, 0].float()) + F.binary_cross_entropy_with_logits(o[:, 1], t[:, 1].float())

    expected, _ = stepped(model, lambda model: loss(model(data), targets))
    fit(model, sites(data, targets), loss)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


class Forgetful(nn.Linear):
    def __init__(self, persistent):
        super().__init__(4, 3)
        self.register_buffer("seen", torch.zeros(()), persistent=persistent)

    def forward(self, x):
        self.seen.add_(1)
        return super().forward(x) / self.seen.clone()


def test_what_a_site_would_not_carry_along_is_refused(no_job):
    nodes, model, scale = sites(*drawn()), nn.Linear(4, 3), nn.Parameter(torch.ones(()))
    for call, cause in (
        (lambda: fit(model, nodes, lambda o, t: F.cross_entropy(o, t) + model.weight.abs().sum()), "weight_decay"),
        (lambda: fit(model, nodes, transform=lambda x: x * model.weight[0]), "transform uses the model's own"),
        (lambda: fit(model, nodes, lambda o, t: F.cross_entropy(o * scale, t)), "parameters of its own"),
        (lambda: fit(model, nodes, transform=nn.BatchNorm1d(4)), "transform updates its tensor"),
        (lambda: fit(Forgetful(persistent=False), nodes), "model updates its tensor 'seen'"),
        (lambda: fit(Forgetful(persistent=True), nodes, dp=sy.DP(1)), "updates its buffer 'seen'"),
        (lambda: fit(model, nodes, F.mse_loss), r"outputs of shape \(2, 3\) and torch.int64 targets of shape \(2,\)"),
        (lambda: fit(nn.Linear(4, 1), nodes, lambda o, t: ((o - t[:, None]) * t).mean()), "broadcasts every output"),
    ):
        with pytest.raises(sy.TrainingError, match=cause):
            call()


class Around(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.first, self.between, self.last = nn.Linear(4, 8), between, nn.Linear(8, 3)
        nn.init.zeros_(self.last.weight)

    def forward(self, x):
        return self.last(self.between(self.first(x)))


def impute(x):
    return torch.where(x.isnan(), x.nanmean(0), x)


@pytest.mark.parametrize(
    ("dtype", "transform"),
    [
        (torch.uint8, lambda x: x / x.max()),
        (torch.int64, lambda x: (x - x.min()) / (x.max() - x.min())),
        (torch.float32, lambda x: torch.where(x.max() > 10, x / 255, x)),
        (torch.float32, lambda x: x.clamp(max=x.quantile(0.99))),
        (torch.float32, lambda x: x - x[0]),
        (torch.float32, impute),
    ],
)
def test_a_reduction_over_the_batch_is_found_whatever_values_it_takes_to_show(no_job, dtype, transform):
    data, labels = drawn()
    nodes, model = sites((data.abs() * 40).to(dtype), labels, 12, 12), nn.Linear(4, 3)
    with pytest.raises(sy.TrainingError, match="mixes the rows"):
        sy.evaluate(model, nodes, "d", sy.TrainConfig(transform=transform))
    with pytest.raises(sy.TrainingError, match="mixes the rows"):
        fit(model, nodes, transform=transform, dp=sy.DP(1))


@pytest.mark.parametrize("is_kept", [lambda t: ~t.isnan(), lambda t: t != -999, lambda t: t < 500])
def test_a_mean_over_the_targets_that_are_there_is_evaluated_and_is_not_private(is_kept):
    def loss(o, t):
        return torch.where(is_kept(t), o[:, 0] - t.nan_to_num(), 0).square().sum() / is_kept(t).sum()

    data, model = drawn(60)[0], nn.Linear(4, 1)
    targets = data[:, 0].clone()
    targets[3:18] = next(mark for mark in torch.tensor([torch.nan, -999, 999]) if not is_kept(mark))
    nodes = sites(data, targets, 20, 40)
    assert sy.evaluate(model, nodes, "d", sy.TrainConfig(loss)).loss == pytest.approx(loss(model(data), targets).item())
    with pytest.raises(sy.TrainingError, match="mean of each row's own loss"):
        fit(model, nodes, loss, dp=sy.DP(1))


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.recurrent = nn.Embedding(9, 6, padding_idx=0), nn.GRU(6, 6, batch_first=True)
        self.encoder, self.last = nn.TransformerEncoderLayer(6, 2, 8, batch_first=True), nn.Linear(6, 3)

    def forward(self, tokens):
        return self.last(self.encoder(self.recurrent(self.embedding(tokens))[0]).mean(1))


def test_ordinary_layers_are_not_taken_for_mixing_rows():
    tokens, labels = torch.randint(9, (24, 4), generator=torch.Generator().manual_seed(0)), drawn()[1]
    pictures = nn.Sequential(
        nn.Conv2d(1, 4, 2), nn.BatchNorm2d(4), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(4, 3)
    )
    for model, data in ((Sequences(), tokens), (pictures, tokens.view(24, 1, 2, 2).float())):
        expected = F.cross_entropy(model.eval()(data), labels).item()
        assert sy.evaluate(model, sites(data, labels, 10, 14), "d").loss == pytest.approx(expected, rel=1e-5)
    assert fit(Sequences(), sites(tokens, labels + 1), lambda o, t: F.cross_entropy(o, t - 1), dp=sy.DP(1)).epsilon


def test_a_loss_that_fails_on_one_row_is_told_so(no_job):
    def loss(o, t):
        return F.binary_cross_entropy_with_logits(o.squeeze(), t.float())

    with pytest.raises(sy.TrainingError, match=r"squeeze\(1\)"):
        fit(nn.Linear(4, 1), sites(*drawn(classes=2)), loss, dp=sy.DP(1))


def contrastive(o, t):
    return ((o @ o.T).sigmoid() - (t[:, None] == t).float()).square().mean()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"loss": weighted(torch.float32)}, "class weights"),
        (
            {"loss": lambda o, t: (F.cross_entropy(o, t, reduction="none") * WEIGHTS[t]).sum() / WEIGHTS[t].sum()},
            "loss",
        ),
        ({"loss": contrastive}, "contrastive"),
        ({"loss": lambda o, t: F.cross_entropy(o, t, reduction="sum")}, "a sum"),
        ({"loss": lambda o, t: F.cross_entropy(o, t).sqrt()}, "mean of each row's own loss"),
        ({"loss": lambda o, t: F.cross_entropy(o, t) + 0.01 * o.mean(0).square().sum()}, "mean of each row's own loss"),
        ({"loss": lambda o, t: (o.round()[:, 0] - t).abs().mean()}, "nothing but noise"),
        ({"transform": lambda x: x - x.mean(0)}, "mixes the rows"),
        ({"transform": lambda x: x / x.abs().max()}, "mixes the rows"),
        ({"transform": impute}, "mixes the rows"),
        ({"between": lambda h: h.softmax(0)}, "mixes the rows"),
        ({"between": lambda h: F.dropout(h + h.roll(1, 0), 0.5)}, "mixes the rows"),
    ],
)
def test_what_couples_rows_is_refused_under_differential_privacy(no_job, options, cause):
    options = dict(options)
    with pytest.raises(sy.TrainingError, match=cause):
        fit(Around(options.pop("between", nn.Tanh())), sites(*drawn()), dp=sy.DP(1), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": lambda o, t: F.cross_entropy(o, t, weight=WEIGHTS, reduction="none").mean()},
        {"between": nn.Sequential(nn.LayerNorm(8), nn.Dropout(0.5), nn.RReLU()), "transform": Jitter()},
        {"transform": lambda x: (x + 2000 - 1990).log() * torch.rand_like(x)},
    ],
)
def test_what_keeps_rows_apart_trains_under_differential_privacy(options):
    options = dict(options)
    model = Around(options.pop("between", nn.Tanh()))
    assert fit(model, sites(*drawn()), dp=sy.DP(1), **options).epsilon == {"site0": 1}


@pytest.mark.parametrize("name", ["mse by name", "by hand", "logistic module", "classes by name", "classes module"])
def test_fitting_the_targets_does_not_make_a_private_run_go_row_by_row(name, monkeypatch):
    make_loss, width, _, _ = LOSSES[name]
    (data, labels), vmap, calls = drawn(classes=2), torch.func.vmap, []
    monkeypatch.setattr(torch.func, "vmap", lambda *given, **more: calls.append(1) or vmap(*given, **more))
    nodes, dp = sites(data.double(), labels[:, None].int()), sy.DP(100, noise_multiplier=5)
    fit(nn.Linear(4, width), nodes, make_loss(torch.float32), transform=lambda x: x / 2, dp=dp)
    assert len(calls) > 1  # The first is a trial.


def test_class_weights_act_in_a_private_run():
    (data, labels), model = drawn(), nn.Linear(4, 3)

    def loss(o, t):
        return F.cross_entropy(o, t, weight=WEIGHTS / 100, reduction="none").mean()

    before, (expected, _) = model.weight.clone(), stepped(model, lambda model: loss(model(data), labels))
    fit(
        model,
        sites(data.repeat(500, 1), labels.repeat(500)),
        loss,
        batch_size=12_000,
        dp=sy.DP(1e3, noise_multiplier=0.1),
    )
    assert (model.weight - expected.weight).norm() < 0.02 * (before - expected.weight).norm()
