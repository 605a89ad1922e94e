import tracemalloc
import weakref
from fractions import Fraction
from itertools import permutations

import pytest
import torch
from torch import nn

from syftnode.crypto.stream import BLOCK
from syftnode.federated.aggregation import Aggregation
from syftnode.federated.state import model_state, moved_buffer
from syftnode.federated.strategies.averaging import FedAvg, FedNova
from syftnode.federated.summation import WeightedMean
from syftnode.protocol.errors import TrainingError, UpdateError
from syftnode.training.updates import STEPS, StateKeys, Update


def mean_of(updates):
    mean = WeightedMean(updates[0])
    for update in updates:
        mean.add(update, update.count)
    return mean.result().changes["w"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "scales", [(1, 1), (1, 1, 1, 1), (1e-30, 1e-9, 1, 1e12), (2.0**-38, 2.0**-4, 2.0**-2, 0), (1e-44, 1e37, 1e26)]
)
def test_the_mean_is_accurate_and_has_the_same_bits_in_any_order(scales, dtype):
    updates = [Update(3 + 4 * n, {"w": torch.randn(BLOCK + 9, dtype=dtype) * scale}) for n, scale in enumerate(scales)]
    assert len({mean_of(order).numpy().tobytes() for order in permutations(updates)}) == 1
    mean, rows = mean_of(updates), sum(update.count for update in updates)
    for index in (0, 1, BLOCK, BLOCK + 8):
        exact = sum(Fraction(update.changes["w"][index].item()) * update.count for update in updates) / rows
        assert abs(mean[index].item() - exact) <= 4 * torch.finfo(dtype).eps * max(scales)


def test_a_small_variance_beside_a_huge_one_keeps_its_precision():
    values = torch.tensor([1e14, 1e-7], dtype=torch.float64)
    torch.testing.assert_close(mean_of([Update(n, {"w": values}) for n in (1, 2, 3)]), values, rtol=1e-10, atol=0)


def test_memory_does_not_grow_with_the_sites():
    aggregation, sent, sizes = Aggregation(FedAvg(), {"w": torch.zeros(50_000)}, StateKeys(("w",)), 99), [], []
    tracemalloc.start()
    for site in range(99):
        update = Update(1, {"w": torch.randn(50_000)})
        sent.append(weakref.ref(update.changes["w"]))
        aggregation.add(str(site), update)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sum(tensor() is not None for tensor in sent) == 1
    assert sizes[-1] - sizes[3] < 100_000


GOOD = torch.ones(2, 3)


@pytest.mark.parametrize(
    ("update", "cause"),
    [
        *((Update(count, {"w": GOOD}), "count") for count in (-5, 0, 10**12, 2.0, True, None)),
        *((Update(1, {"w": GOOD.index_fill(1, torch.tensor(1), bad)}), "NaN") for bad in (torch.nan, -torch.inf)),
        *((Update(1, {"w": bad}), "should be") for bad in (GOOD[:1], GOOD[0], GOOD.T, GOOD.double(), GOOD.long())),
        *((Update(1, {"w": bad}), "plain, dense") for bad in (GOOD.to_sparse(), GOOD.to("meta"), 1.0)),
        (Update(1, {"v": GOOD}), "lacks 'w'"),
        (Update(1, {"w": GOOD, "v": GOOD}), "not asked for"),
        (Update(1, {"w": GOOD}, {"w": GOOD}), "not asked for"),
        (Update(1, [GOOD]), "not a dict"),
    ],
)
def test_a_bad_update_is_refused_and_leaves_no_trace(update, cause):
    aggregation = Aggregation(FedAvg(), {"w": torch.zeros(2, 3)}, StateKeys(("w",)), 2)
    with pytest.raises(UpdateError, match=cause):
        aggregation.add("bad", update)
    aggregation.add("good", Update(3, {"w": GOOD}))
    with pytest.raises(UpdateError, match="already sent an update in this round"):
        aggregation.add("good", Update(3, {"w": GOOD}))
    assert torch.equal(aggregation.finish()["w"], GOOD)


def test_finite_values_whose_sum_overflows_are_valid():
    aggregation = Aggregation(FedAvg(), {"w": GOOD}, StateKeys(("w",)), 1)
    aggregation.add("a", Update(1, {"w": GOOD * 3e38}))
    assert torch.equal(aggregation.finish()["w"], GOOD * 3e38)


def test_negative_steps_are_refused():
    with pytest.raises(UpdateError, match="steps"):
        Aggregation(FedNova(), {"w": GOOD}, StateKeys(("w",)), 1).add(
            "a", Update(1, {"w": GOOD}, {STEPS: -GOOD.double()[0, 0]})
        )


def test_a_model_that_overflows_its_dtype_raises():
    aggregation = Aggregation(FedAvg(), {"w": GOOD.half()}, StateKeys(("w",)), 1)
    aggregation.add("a", Update(1, {"w": GOOD * 1e5}))
    with pytest.raises(TrainingError, match="diverged"):
        aggregation.finish()


def test_only_a_variance_is_kept_from_going_negative():
    old, change = torch.tensor(1.0), torch.tensor(-1.5).double()
    found = [moved_buffer(name, old, change) for name in ("bn.running_var", "var.running_mean", "log_var")]
    assert found == [0, -0.5, -0.5]


def test_tied_and_frozen_entries():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    model[2].weight.requires_grad_(False)
    state, layout, _ = model_state(model, ["[01].bias"])
    assert "1.weight" not in state
    assert layout == StateKeys(("0.weight", "2.bias"))
    assert "0.weight" not in model_state(model, ["1"])[1].parameters
    with pytest.raises(TrainingError, match="matches nothing"):
        model_state(model, ["head"])


def test_a_strategy_that_sees_the_updates_can_fall_back_on_their_mean():
    updates = [Update(1, {"w": torch.tensor([4.0])}), Update(3, {"w": torch.tensor([0.0])})]
    mean = FedAvg().combine(updates, StateKeys(("w",)))
    assert (mean.count, mean.changes["w"].item()) == (4, 1)
