"""An augmentation as it arrives from any client, and a user's function."""

import gc
import random

import pytest
import torch
from scipy.stats import chisquare

import syftnode as sy
from syftnode.federated.augmenting import augmentation_of
from syftnode.serde import deserialize, serialize
from syftnode.training.augmentation import Augmentation
from tests.vision import v2

FLIP = {"step": "Flip", "dim": -1}
IMAGES = torch.arange(36.0).view(1, 1, 6, 6).repeat(90, 1, 1, 1)
MASKS = IMAGES[:, 0].byte()


def at_site(code):
    made = augmentation_of(code, {"": torch.zeros_like(IMAGES[:2])}, torch.zeros_like(MASKS[:2]))
    return Augmentation.from_value(deserialize(serialize(made.to_value())))


def nested(depth):
    step = FLIP
    for _ in range(depth):
        step = {"step": "Choice", "branches": [[1, [step]]]}
    return step


MALFORMED = {
    "unknown step": {"step": "Exec"},
    "no kind": {"dim": -1},
    "unknown field": FLIP | {"code": "1"},
    "flip of the rows": FLIP | {"dim": 0},
    "negative padding": {"step": "Pad", "sides": [-1, 0, 0, 0]},
    "huge size": {"step": "CenterCrop", "size": [1 << 20, 1]},
    "empty size": {"step": "CenterCrop", "size": [0, 1]},
    "NaN": {"step": "Normalize", "mean": [float("nan")], "std": [1]},
    "zero std": {"step": "Normalize", "mean": [0], "std": [0]},
    "complex dtype": {"step": "ToDtype", "dtype": "complex64", "scale": False},
    "wide blur": {"step": "GaussianBlur", "radii": [1000, 1], "sigma": [1, 1]},
    "no size": {"step": "Resize", "size": None, "longest": None, "interpolation": "nearest", "antialias": False},
    "no branch": {"step": "Choice", "branches": []},
    "negative weight": {"step": "Choice", "branches": [[-1, []]]},
    "many steps in branches": {"step": "Choice", "branches": [[1, [FLIP] * 60]] * 2},
    "deep": nested(6),
    "very deep": nested(5000),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_step_is_refused(name):
    with pytest.raises(sy.TrainingError):
        Augmentation.from_value({"steps": [MALFORMED[name]]})


def test_a_malformed_whole_is_refused():
    plan = at_site(lambda x: x + 1).plans[0]
    assert Augmentation.from_value({"plan": plan, "names": [""]}).words == "a function of the user's own"
    assert Augmentation.from_value({"steps": [nested(5)]}).words == "flips"
    for value in (
        [FLIP],
        {"steps": [FLIP] * 101},
        {"other": 1},
        {"plan": "text", "names": [""]},
        {"plan": plan},
        {"names": [""]},
        {"plan": plan, "names": ["a", "b"]},
        {"plan": plan, "names": [""], "steps": [FLIP]},
    ):
        with pytest.raises(sy.TrainingError, match="augmentation"):
            Augmentation.from_value(value)


def test_garbage_is_collected_after_steps_were_read():
    augment = at_site(v2.Resize(4))
    gc.collect()
    assert augment.words == "resizing"


def test_the_digest_follows_the_settings():
    digests = [at_site(v2.RandomHorizontalFlip(p)).digest for p in (0.5, 0.5, 0.4)]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("random", "centred"),
    [
        (v2.RandomCrop(4, padding=1), v2.CenterCrop(4)),
        (v2.RandomResizedCrop(4), v2.Resize((4, 4))),
        (v2.RandomChoice([v2.RandomCrop(4), v2.Compose([v2.RandomVerticalFlip(), v2.Resize(4)])]), v2.CenterCrop(4)),
        (v2.RandomApply([v2.RandomCrop(6, padding=1), v2.GaussianBlur(3, 1.0)]), v2.Identity()),
    ],
)
def test_the_steps_that_draw_nothing(random, centred):
    normalize = v2.Normalize([3], [2])
    augment = at_site([random, v2.RandomHorizontalFlip(), v2.GaussianBlur(3), normalize])
    torch.testing.assert_close(augment.fixed()({"": IMAGES}, MASKS)[0][""], normalize(IMAGES))
    torch.testing.assert_close(augment.fixed(centred=True)({"": IMAGES}, MASKS)[0][""], normalize(centred(IMAGES)))


def flip(x, y):
    heads = torch.rand(()) < 0.5
    return torch.where(heads, x.flip(-1), x), torch.where(heads, y.flip(-1), y)


def crop(x, y):
    i, j = torch.randint(3, (2,))
    return x[..., i : i + 4, j : j + 4], y[:, i : i + 4, j : j + 4]


def crop_by_numbers(x, y):
    i, j = torch.randint(3, (2,)).tolist()
    return x[:, :, i : i + 4, j : j + 4], y.narrow(1, i, 4).narrow(2, j, 4)


def turn(x, y):
    k = torch.randint(4, ())
    return torch.rot90(x, k, (-2, -1)), y.rot90(k, (-2, -1))


@pytest.mark.parametrize(("code", "outcomes"), [(flip, 2), (crop, 9), (crop_by_numbers, 9), (turn, 4)])
def test_a_function_draws_for_each_row_as_it_would_here(code, outcomes):
    augment, wanted = at_site(code), torch.cat([code(IMAGES[:1], MASKS[:1])[0] for _ in range(200)]).unique(dim=0)
    for private in (False, True):
        data, masks = augment({"": IMAGES}, MASKS, private=private)
        found, counts = data[""].unique(dim=0, return_counts=True)
        assert found.equal(wanted)
        assert len(counts) == outcomes
        assert chisquare(counts).pvalue > 1e-4
        assert masks.equal(data[""][:, 0].byte())
    assert augment({"": IMAGES[:0]}, MASKS[:0])[0][""].shape == (0, *wanted.shape[1:])


def test_a_function_that_writes_in_place_leaves_the_batch_alone():
    images = IMAGES.clone()
    data, masks = at_site(lambda x: x.mul_(2))({"": images}, MASKS)
    assert (data[""].equal(2 * IMAGES), images.equal(IMAGES), masks.equal(MASKS)) == (True, True, True)


def test_in_private_training_a_row_that_fails_spoils_only_itself():
    augment, masks = at_site(lambda x, y: (x + torch.arange(40.0)[y.long()].unsqueeze(1), y)), MASKS[:3].clone()
    masks[1] = 200
    found = augment({"": IMAGES[:3]}, masks, private=True)[0][""]
    assert found[::2].equal(2 * IMAGES[:2])
    assert found[1].isnan().all()


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("flip", "must be one function"),
        (lambda x, y: x, "must return both"),
        (lambda x: x.view(5, 7), r"fails on the sites' rows, with x as float32\[1, 1, 6, 6\]"),
        (lambda x: x.sum(0)[0], "one row for each"),
        (lambda x: x[torch.randperm(x.shape[0])], "MixUp"),
        (lambda x: v2.RandomRotation(10)(x), "pass the transform itself"),
        (lambda x: torch.from_numpy(x.numpy()[..., ::-1].copy()), "cannot be traced"),
    ],
)
def test_a_function_that_cannot_run_at_a_site_is_refused(code, words):
    with pytest.raises(sy.TrainingError, match=words):
        at_site(code)


def test_a_draw_outside_torch_is_not_frozen_into_the_plan():
    with pytest.raises(sy.TrainingError, match=r"torch\.rand"):
        at_site(lambda x: x.flip(-1) if random.random() < 0.5 else x)
