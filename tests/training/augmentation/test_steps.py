"""A site's steps beside the torchvision transforms that they are read from."""

import pytest
import torch
from scipy.stats import ks_2samp
from torch import nn

import syftnode as sy
from syftnode.federated.vision import steps_of
from syftnode.serde import deserialize, serialize
from syftnode.training.augmentation import Augmentation
from tests.vision import torchvision, v2

v1, Mask, Image = torchvision.transforms, torchvision.tv_tensors.Mask, torchvision.tv_tensors.Image
Filter = v2.InterpolationMode
HEIGHT, WIDTH = 12, 17


def at_site(transform):
    return Augmentation.from_value(deserialize(serialize(Augmentation(steps_of(transform)).to_value())))


def applied(transform, images, targets=None):
    data, targets = at_site(transform)({"": images}, torch.zeros(len(images)) if targets is None else targets)
    return data[""], targets


def batch(dtype=torch.float32, rows=3, shape=(3, HEIGHT, WIDTH)):
    images = torch.rand(rows, *shape) if dtype.is_floating_point else torch.randint(256, (rows, *shape))
    return images.to(dtype), torch.randint(1, 5, (rows, *shape[1:]), dtype=torch.uint8)


def row_by_row(transform, images, masks):
    pairs = [transform(Image(image), Mask(mask)) for image, mask in zip(images, masks, strict=True)]
    return [torch.stack([each.as_subclass(torch.Tensor) for each in part]) for part in zip(*pairs, strict=True)]


def named(transform):
    return " ".join(repr(transform).split())[:70]


MODES = ("constant", "edge", "reflect", "symmetric")
FILTERS = (Filter.NEAREST, Filter.NEAREST_EXACT, Filter.BILINEAR, Filter.BICUBIC)
# The random ones have no choice left.
CERTAIN = [
    v2.RandomHorizontalFlip(1),
    v2.RandomVerticalFlip(1),
    v2.RandomHorizontalFlip(0),
    *(v2.CenterCrop(size) for size in (7, (5, 8), (15, 6), (17, 20))),
    *(v2.Pad((1, 2, 3, 4), padding_mode=mode) for mode in MODES),
    v2.Pad((1, 2), fill=1),
    v2.Pad(2, fill={Image: (1, 0, 1), Mask: 255}),
    *(v2.Resize(size, each) for each in FILTERS for size in (7, (20, 9))),
    v2.Resize(6, antialias=False),
    v2.Resize(9, max_size=10),
    v2.Resize(None, max_size=8),
    v2.RandomCrop((HEIGHT + 6, WIDTH + 4), padding=(1, 2, 3, 4), padding_mode="reflect"),
    v2.RandomResizedCrop(8, scale=(3, 3), ratio=(0.5, 1)),
    *(v2.RandomRotation((25, 25), each, fill=fill) for each in FILTERS[::2] for fill in (0, 1)),
    v2.RandomRotation((-70, -70), center=(4, 5)),
    v2.RandomAffine((25, 25), scale=(1.3, 1.3), shear=(10, 10, -20, -20), interpolation=Filter.BILINEAR),
    v2.RandomAffine((0, 0), shear=(13, 13), fill={Image: 1, Mask: 9}),
    *(v2.ColorJitter(**{name: (1.4, 1.4)}) for name in ("brightness", "contrast", "saturation")),
    *(v2.ColorJitter(hue=(turn, turn)) for turn in (-0.4, 0.1)),
    v2.ColorJitter(),
    v2.Grayscale(),
    v2.Grayscale(3),
    v2.RandomGrayscale(1),
    v2.GaussianBlur((3, 5), 0.8),
    v2.GaussianNoise(0.2, 0),
    v2.ToDtype(torch.float64, scale=True),
    v2.ToDtype(torch.uint8, scale=True),
    v2.ToDtype({Image: torch.float32, Mask: torch.int64}),
    v2.RandomApply([v2.CenterCrop(5)], 1),
    v2.RandomChoice([v2.CenterCrop(5), v2.Pad(1)], [0, 1]),
    v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.1))]),
]


@pytest.mark.parametrize("transform", CERTAIN, ids=named)
def test_a_transform_with_no_choice_equals_torchvisions(transform):
    for dtype in (torch.float32, torch.uint8):
        images, masks = batch(dtype)
        before = images.clone(), masks.clone()
        found, wanted = applied(transform, images, masks), row_by_row(transform, images, masks)
        torch.testing.assert_close(found[0], wanted[0], rtol=0, atol=1e-5 if wanted[0].is_floating_point() else 1)
        torch.testing.assert_close(found[1], wanted[1], rtol=0, atol=0)
        torch.testing.assert_close((images, masks), before, rtol=0, atol=0)
        torch.testing.assert_close(applied(transform, images[:0], masks[:0]), [each[:0] for each in wanted])


@pytest.mark.parametrize(
    "transform",
    [
        v1.Compose([v1.Resize(9), v1.CenterCrop(8), v1.Normalize([0.5], [0.2]), v1.ConvertImageDtype(torch.float64)]),
        v1.RandomCrop((HEIGHT + 6, WIDTH + 4), padding=(1, 2, 3, 4)),
        nn.Sequential(v1.RandomRotation((25, 25)), v1.RandomVerticalFlip(1), v1.GaussianBlur(3, 1.0)),
        v1.RandomApply([v1.RandomAffine((10, 10), shear=(5, 5)), v1.ColorJitter((0.5, 0.5))], 1),
        v1.RandomChoice([v1.Grayscale()]),
    ],
    ids=named,
)
def test_the_older_transforms_are_read_too(transform):
    images, _ = batch()
    torch.testing.assert_close(applied(transform, images)[0], transform(images))


@pytest.mark.parametrize("shape", [(1, HEIGHT, WIDTH), (2, 3, HEIGHT, WIDTH)], ids=["grey", "volume"])
def test_each_slice_of_an_image_and_its_mask_is_moved_alike(shape):
    transform = v2.Compose([v2.RandomRotation((25, 25)), v2.Resize(9), v2.Pad(1), v2.RandomHorizontalFlip(1)])
    images, masks = batch(shape=shape)
    torch.testing.assert_close(applied(transform, images, masks), row_by_row(transform, images, masks))


MOVING = [
    v2.RandomHorizontalFlip(0.3),
    v2.RandomCrop((8, 9), padding=(1, 2, 3, 0)),
    v2.RandomCrop((14, 9), pad_if_needed=True),
    v2.RandomResizedCrop((8, 9), interpolation=Filter.NEAREST),
    v2.RandomRotation((-10, 50)),
    v2.RandomAffine(20, (0.1, 0.3), (0.8, 1.5), (0, 20, -10, 0)),
    v2.RandomChoice([v2.RandomVerticalFlip(1), v2.RandomRotation(30), v2.Identity()], [1, 2, 3]),
]
PAINTING = [
    v2.ColorJitter(0.5, 0.5, 0.5, 0.2),
    v2.RandomGrayscale(0.3),
    v2.GaussianBlur(5, (0.3, 2)),
    v2.GaussianNoise(0.1, 0.3),
    v2.RandomErasing(0.7, ratio=(0.2, 1)),
    v2.RandomErasing(1, value="random"),
    v2.RandomApply([v2.ColorJitter(0.5)], 0.4),
]


@pytest.mark.parametrize("transform", MOVING + PAINTING, ids=named)
def test_each_row_has_its_own_draw_from_torchvisions_distribution(transform):
    ramps = torch.meshgrid(torch.linspace(0.1, 1, HEIGHT), torch.linspace(0.1, 0.9, WIDTH), indexing="ij")
    image = torch.stack([*ramps, torch.rand(HEIGHT, WIDTH)])
    found = applied(transform, image.expand(2000, -1, -1, -1))[0]
    wanted = torch.stack([transform(image) for _ in range(300)])

    def figures(images):
        spots = images[:, 0, 2, 2], images[:, 1, -3, 5], images[:, 2, 4, 4]
        sums = *images.mean((2, 3)).T, *images.std((2, 3)).T, *(images[:, 0] == 0).any(2).sum(1)[None]
        return [each.double().round(decimals=4) for each in (*spots, *sums)]

    for ours, theirs in zip(figures(found), figures(wanted), strict=True):
        assert ks_2samp(ours, theirs, method="asymp").pvalue > 1e-4


@pytest.mark.parametrize("transform", MOVING, ids=named)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.int64, torch.bool])
def test_images_and_masks_of_a_row_get_the_same_draw(transform, dtype):
    masks, table = torch.randint(200 - 198 * (dtype == torch.bool), (20, HEIGHT, WIDTH)), torch.randn(20, 4)
    data = {"a": masks[:, None].float(), "table": table, "b": masks[:, None].repeat(1, 3, 1, 1).byte()}
    found, moved = at_site(transform)(data, masks.to(dtype))
    assert moved.dtype == dtype
    assert found["a"][:, 0].equal(moved.float())
    assert found["b"][:, 2].equal(moved.byte())
    assert found["table"].equal(table)
    assert not moved.long().equal(masks)


@pytest.mark.parametrize("transform", PAINTING, ids=named)
def test_colours_change_in_images_only(transform):
    images, masks = batch(torch.uint8, rows=20)
    found = applied(transform, images, masks)
    assert not found[0].equal(images)
    assert found[1].equal(masks)


@pytest.mark.parametrize("transform", MOVING + PAINTING, ids=named)
def test_no_row_reaches_another_or_steers_its_draws(transform):
    images, masks = batch(rows=6)
    spoilt, results = images.index_fill(0, torch.tensor([2]), torch.nan), []
    for each in (images, spoilt):
        torch.manual_seed(1)
        results.append(applied(transform, each, masks)[0][[0, 1, 3, 4, 5]])
    assert results[0].equal(results[1])


def test_rows_keep_their_order_in_a_batch_of_several_blocks():
    images = torch.arange(40.0).view(-1, 1, 1, 1).expand(-1, 3, 128, 128)
    found, masks = applied([v2.RandomHorizontalFlip(), v2.RandomCrop(100)], images, images[:, 0].byte())
    assert found.equal(images[..., :100, :100])
    assert masks.equal(found[:, 0].byte())


@pytest.mark.parametrize("transform", MOVING, ids=named)
def test_targets_of_another_size_are_not_left_behind(transform):
    images, masks = batch()
    with pytest.raises(sy.TrainingError, match=r"targets .* another size"):
        applied(transform, images, masks[:, ::2, ::2])


def test_targets_of_another_size_stay_as_they_are_if_no_pixel_is_moved_at_random():
    images, masks = batch()
    assert applied([v2.Resize(6), v2.ColorJitter(0.3)], images, masks[:, ::2, ::2])[1].equal(masks[:, ::2, ::2])


@pytest.mark.parametrize(
    ("transform", "dtype", "words"),
    [
        (v2.RandomCrop(20), torch.float32, "pad_if_needed=True"),
        (v2.Normalize([0.5], [0.5]), torch.uint8, r"put v2.ToDtype\(torch.float32, scale=True\) before"),
        (v2.Normalize([0.5] * 2, [0.5] * 2), torch.float32, "2 values, and the images have 3 channels"),
        (v2.RandomApply([v2.CenterCrop(5)], 1e-9), torch.float32, "another size or dtype"),
        (v2.RandomRotation(10, expand=True), torch.float32, "Pad before it"),
        (v2.RandomRotation(10, Filter.BICUBIC), torch.float32, "RandomRotation has a setting"),
        (v2.RandAugment(), torch.uint8, "cannot run RandAugment .* can run CenterCrop"),
        ([v2.Pad(1), v2.Lambda(abs)], torch.uint8, "cannot run Lambda"),
        (v1.ToTensor(), torch.uint8, "write v2.ToDtype"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_way_out(transform, dtype, words):
    with pytest.raises(sy.TrainingError, match=words):
        applied(transform, *batch(dtype))
