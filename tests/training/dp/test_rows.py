"""What a site makes of its rows under differential privacy: no person decides how another's are read or scored."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import syftnode as sy
from syftnode.datasets.labels import placeholder
from syftnode.datasets.row_source import RowSource
from syftnode.federated.augmenting import augmentation_of
from syftnode.privacy.accounting import epsilon_at
from syftnode.training import keeping
from syftnode.training.descent import LocalSettings
from syftnode.training.dp.outputs import RowOutputs
from syftnode.training.dp.reading import RowReader
from syftnode.training.metrics import Measuring
from syftnode.training.privacy import Noise
from syftnode.training.rows import Rows, usable
from syftnode.training.spec import TrainingSpec
from syftnode.training.trainer import Trainer
from syftnode.training.updates import LocalTerms, StateKeys
from tests.vision import v2

RARE = [placeholder(number, "3f9a2c07be") for number in (1, 2, 3)]


@pytest.fixture(scope="module")
def spec():
    plan, layout = sy.Plan.from_module(nn.Linear(1, 2), torch.zeros(2, 1)), StateKeys(("weight",))
    given = plan, "cross_entropy", None, layout, LocalSettings(), True, 1, "run", {"a": bytes(32)}, "a"
    return TrainingSpec("d", *given, dp=sy.DP(1))


def test_rare_labels_count_as_one_since_each_ones_number_depends_on_the_others(spec):
    def classes(labels, wanted):
        rare = dict(zip(RARE, sorted(set(labels) - {"no"}), strict=True))
        targets = torch.tensor([["no", *rare.values()].index(each) for each in labels])
        source = usable(
            replace(spec, classes=wanted),
            Rows(RowSource.of(torch.zeros(len(labels), 1), targets), ((), ("no", *RARE)), rare),
            None,
        )
        counted = np.ones(len(labels), bool) if source.counted is None else source.counted
        return np.where(counted, source.targets(torch.arange(len(labels))), -1)[1:].tolist()

    others = ["m", "m", "n", "n", "no"]
    for first in ("a", "z"):
        assert classes([first, *others], ("no", *RARE)) == [1, 1, 1, 1, 0]
        assert classes([first, *others], ("no", *RARE[1:])) == [-1, -1, -1, -1, 0]
        assert classes([first, *others], ("no", "n", *RARE)) == [2, 2, 1, 1, 0]


def test_personal_layers_that_were_trained_without_noise_cannot_be_loaded(spec):
    private, store = replace(spec, local=StateKeys(("bias",))), keeping.Sealing(bytes(32))
    exact, layers = replace(private, dp=None), {"bias": torch.ones(2)}
    noised, plain = (keeping.put(store, each, layers, "", 0, []) for each in (private, exact))
    for job, token in ((private, noised), (exact, noised), (exact, plain)):
        torch.testing.assert_close(keeping.get(store, job, token, "", "d"), layers)
    with pytest.raises(keeping.Lost, match="trained without dp"):
        keeping.get(store, private, plain, "", "d")


STEPS = [
    v2.RandomHorizontalFlip(),
    v2.RandomCrop(6, padding=1, padding_mode="reflect"),
    v2.RandomResizedCrop(6),
    v2.Resize(5),
    v2.RandomRotation(20),
    v2.RandomAffine(10, (0.1, 0.1), interpolation=v2.InterpolationMode.BILINEAR),
    v2.ColorJitter(0.2, 0.2, 0.2, 0.1),
    v2.RandomGrayscale(1),
    v2.GaussianBlur(3),
    v2.GaussianNoise(),
    v2.RandomErasing(1),
    v2.Normalize([0.5] * 3, [0.2] * 3),
]


@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
def test_torchvisions_transforms_run_on_private_rows_and_no_value_spoils_one(spec, step):
    images, masks = torch.rand(6, 3, 8, 8), torch.randint(2, (6, 8, 8))
    private = replace(spec, augment=augmentation_of(step, {"": images}, masks))
    images[0], images[1], images[2] = torch.nan, torch.inf, -3e38
    reader = RowReader(usable(private, Rows(RowSource.of(images, masks)), None))
    (data, _), valid = reader.read(torch.arange(6), torch.ones(6, dtype=torch.bool))
    assert valid.all()
    assert data[3:].isfinite().all()


@pytest.mark.parametrize("people", [None, np.zeros(3, np.int64)])
def test_a_split_with_nobody_in_it_gives_noise_like_any_other(spec, people):
    nobody, source = np.zeros(3, bool), RowSource.of(torch.ones(3, 1), torch.zeros(3, dtype=torch.int64))
    rows, noise = Rows(replace(source, people=people), in_splits=nobody, in_cohort=nobody), Noise(1, 1, 9, 2)
    update = Trainer(replace(spec, dropna=True), rows, noise).train({}, LocalTerms(), None, 0, 0).update
    assert update.count == 9
    assert update.changes["weight"].all()
    scoring = replace(spec, trains=False, measuring=Measuring.of(["auc"], (2,), (), class_axis=1, noised=True))
    assert Trainer(scoring, rows, noise).measure({}).first().all()


def scored(source, forward=lambda _, x: 2 * x, kind=RowOutputs):
    with torch.no_grad():
        return list(kind(forward, {}, source, ()).by_person())


@pytest.mark.parametrize("forward", [lambda _, x: 2 * x, lambda _, x: 2 * x.flip(1)], ids=["vectorized", "row by row"])
def test_each_row_is_scored_once_beside_its_persons_others(forward, monkeypatch):
    monkeypatch.setattr("syftnode.training.dp.outputs.CHUNK_ROWS", 3)
    random, values = np.random.default_rng(0), torch.arange(200.0)[:, None]
    people, counted = np.minimum(random.integers(90, size=200), 50), random.random(200) < 0.8
    groups = scored(replace(RowSource.of(values, values), people=people, counted=counted), forward)
    outputs, targets, owners = (np.concatenate(each) for each in zip(*groups, strict=True))
    rows = targets[:, 0].astype(int)
    assert sorted(rows) == list(range(200))
    assert (owners == people[rows]).all()
    np.testing.assert_array_equal(outputs[:, 0], np.where(counted[rows], 2 * rows, np.nan))
    assert 1 < len(groups) <= sum(len(set(each[2])) for each in groups) == len(set(people))


def test_a_rows_place_in_its_chunk_depends_on_no_other_row(monkeypatch):
    class Placed(RowOutputs):
        """As a model that magnifies how a kernel rounds at each place."""

        def _outputs(self, data):
            return torch.arange(len(data), dtype=torch.float32)[:, None]

    monkeypatch.setattr("syftnode.training.dp.outputs.CHUNK_ROWS", 2)
    source = RowSource.of(torch.zeros(2, 1), torch.zeros(2))
    places = [tuple(scored(source, kind=Placed)[0][0].flatten().tolist()) for _ in range(400)]
    assert [places.count(each) for each in ((0, 0), (0, 1), (1, 0), (1, 1))] == pytest.approx([100] * 4, abs=50)


@pytest.mark.parametrize(("rounds", "evaluations"), [(1, 1), (10, 11), (12, 3)])
def test_the_rounds_together_cost_their_training_and_every_evaluation(rounds, evaluations):
    from opacus.accountants.analysis.rdp import compute_rdp

    price = sy.DP(2).for_training(LocalSettings(batch_size=50, epochs=2), 500, 1500, rounds, evaluations)
    given = {"orders": list(price.renyi)}
    training = compute_rdp(q=0.1, noise_multiplier=price.noise.training, steps=20 * rounds, **given)
    whole = training + compute_rdp(q=1, noise_multiplier=price.noise.metrics, steps=evaluations, **given)
    np.testing.assert_allclose([rounds * each for each in price.renyi.values()], whole)
    assert 1.98 < min(epsilon_at(*each, 1e-5) for each in zip(price.renyi, whole, strict=True)) <= 2
