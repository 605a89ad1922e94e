"""`augment=` through `sy.fit` and `sy.evaluate`, beside plain torch."""

import contextlib
import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import syftnode as sy
from tests.support import approving, site
from tests.vision import v2

ROWS = 24
_draws = torch.Generator().manual_seed(0)
BYTES = torch.randint(256, (ROWS, 3, 8, 8), dtype=torch.uint8, generator=_draws)
FLOATS, LABELS, MASKS = BYTES / 255, torch.arange(ROWS) % 2, BYTES[:, 0] // 100
PREPARE = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.25])])
DATASETS = {"bytes": (BYTES, LABELS), "floats": (FLOATS, LABELS), "outlined": (BYTES, MASKS)}


@pytest.fixture(scope="module")
def nodes():
    with contextlib.ExitStack() as stack:
        held = [{name: (x[at], y[at]) for name, (x, y) in DATASETS.items()} for at in (slice(10), slice(10, None))]
        yield [stack.enter_context(sy.VirtualWorker(id=name, datasets=held[at])) for at, name in enumerate("ab")]


def config(**settings):
    return sy.TrainConfig(**{"optimizer_args": {"lr": 0.1}, "batch_size": ROWS} | settings)


def classifier(side=8):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * side * side, 2))


def stepped(model, targets, *inputs):
    model = copy.deepcopy(model)
    functional.cross_entropy(model(*inputs), targets.long()).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    return model.state_dict()


def loss_of(model, targets, *inputs):
    return pytest.approx(functional.cross_entropy(model(*inputs), targets.long()).item(), rel=1e-5)


def test_validation_and_evaluation_apply_only_the_steps_that_draw_nothing(nodes):
    model, augment = classifier(), v2.Compose([v2.RandomHorizontalFlip(1), PREPARE])
    wanted = stepped(model, LABELS, augment(BYTES))
    run = sy.fit(model, nodes, "bytes", config(augment=augment), 1, validate="bytes")
    torch.testing.assert_close(model.state_dict(), wanted)
    assert run.history["val_loss"][0] == loss_of(model, LABELS, PREPARE(BYTES))
    assert sy.evaluate(model, nodes, "bytes").loss == loss_of(model, LABELS, PREPARE(BYTES))


@pytest.mark.parametrize(
    "augment", [v2.RandomHorizontalFlip(1), lambda x, y: (x.flip(-1), y.flip(-1))], ids=["torchvision", "function"]
)
def test_an_image_and_its_mask_of_bytes_are_flipped_alike_in_training_only(nodes, augment):
    model = nn.Conv2d(3, 3, 3, padding=1)
    wanted = stepped(model, MASKS.flip(-1), PREPARE(BYTES).flip(-1))
    run = sy.fit(model, nodes, "outlined", config(augment=augment, transform=PREPARE), 1, validate="outlined")
    torch.testing.assert_close(model.state_dict(), wanted)
    assert run.history["val_loss"][0] == loss_of(model, MASKS, PREPARE(BYTES))


def test_a_random_crop_is_centred_for_a_model_of_one_size_and_follows_the_seed(nodes):
    settings, first = config(augment=[v2.RandomCrop(6), PREPARE]), classifier(6)
    models = [copy.deepcopy(first) for _ in range(3)]
    for model, seed in zip(models, (0, 0, 1), strict=True):
        sy.fit(model, nodes, "bytes", settings, 1, seed=seed)
    assert models[0][1].weight.equal(models[1][1].weight)
    assert not torch.allclose(models[0][1].weight, models[2][1].weight, atol=1e-4)
    assert sy.evaluate(model, nodes, "bytes").loss == loss_of(model, LABELS, PREPARE(BYTES[..., 1:7, 1:7]))


def test_a_model_of_any_size_trains_on_crops_and_is_scored_on_whole_images(nodes):
    model = nn.Conv2d(3, 3, 3, padding=1)
    run = sy.fit(model, nodes, "outlined", config(augment=[v2.RandomCrop(5), PREPARE]), 1, validate="outlined")
    assert run.history["val_loss"][0] == loss_of(model, MASKS, PREPARE(BYTES))


def test_a_function_that_the_model_needs_is_refused_for_validation(nodes):
    with pytest.raises(sy.SyftError, match="training only, so move what every row needs to transform="):
        sy.fit(classifier(6), nodes, "floats", config(augment=lambda x: x[..., :6, :6]), 1, validate="floats")


def test_a_random_transform_is_sent_to_augment(nodes):
    with pytest.raises(sy.TrainingError, match=r"RandomCrop is random.*augment="):
        sy.fit(classifier(), nodes, "bytes", config(transform=v2.Compose([PREPARE, v2.RandomCrop(8)])), 1)


def test_private_training_augments_too(nodes):
    model, augment = classifier(), v2.Compose([v2.RandomHorizontalFlip(1), PREPARE])
    before = model[1].weight.detach().clone()
    flipped, plain = (stepped(model, LABELS[10:], each(BYTES[10:]))["1.weight"] - before for each in (augment, PREPARE))
    sy.fit(model, nodes[1:], "bytes", config(augment=augment), 1, dp=sy.DP(1e6, clip=1, noise_multiplier=0.1))
    change = (model[1].weight - before).flatten()
    assert torch.cosine_similarity(change, flipped.flatten(), 0) > 0.7
    assert torch.cosine_similarity(change, plain.flatten(), 0) < 0.3


class ImageAndTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.image, self.table = classifier(6), nn.Linear(2, 2)

    def forward(self, image, table):
        return self.image(image) + self.table(table)


class TwoViews(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = classifier(6)

    def forward(self, near, far):
        return self.image(near - 2 * far.flip(-2))


def test_several_images_reach_the_model_by_name(nodes):
    model, augment = TwoViews(), v2.Compose([v2.CenterCrop(6), v2.RandomHorizontalFlip(1), PREPARE])
    wanted = stepped(model, LABELS, augment(BYTES), augment(BYTES))
    sy.fit(model, nodes, "bytes", config(inputs={"near": "data", "far": "data"}, augment=augment), 1)
    torch.testing.assert_close(model.state_dict(), wanted)


@pytest.mark.slow
def test_an_image_beside_a_table_on_a_private_node(tmp_path):
    table = torch.randn(ROWS, 2)
    np.savez(tmp_path / "scans.npz", scan=BYTES, age=table[:, 0], bmi=table[:, 1], targets=LABELS)
    crop, inputs = v2.Compose([v2.CenterCrop(6), PREPARE]), {"image": "scan", "table": ["age", "bmi"]}
    options = ("--data", f"scans={tmp_path / 'scans.npz'}")
    with site(tmp_path / "state", *options) as hospital, hospital.connect("ann") as node, approving([hospital]):
        model, rows = ImageAndTable(), sy.Table([node], "scans")
        wanted = stepped(model, LABELS, crop(BYTES).flip(-1), table)
        run = sy.fit(model, rows, config(inputs=inputs, augment=[crop, v2.RandomHorizontalFlip(1)]), 1, validate=rows)
        torch.testing.assert_close(model.state_dict(), wanted)
        assert run.history["val_loss"][0] == loss_of(model, LABELS, crop(BYTES), table)

        wanted = stepped(model, 1 - LABELS, FLOATS[..., :6, :6], -table)
        settings = config(
            inputs=inputs, augment=lambda x, y: ({"image": x["image"][..., :6, :6] / 255, "table": -x["table"]}, 1 - y)
        )
        sy.fit(model, rows, settings, 1)
        torch.testing.assert_close(model.state_dict(), wanted)
