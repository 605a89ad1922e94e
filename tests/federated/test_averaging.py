import copy

import pytest
import torch
from torch import nn

from syftnode.federated.averaging import federated_avg
from syftnode.protocol.errors import PlacementError, TrainingError
from tests.training.models import network


@pytest.fixture
def models():
    pair = [network(nn.BatchNorm1d(5)) for _ in range(2)]
    for model, batches in zip(pair, (1, 5), strict=True):
        for _ in range(batches):
            model(torch.randn(8, 4))
    return pair


def test_the_mean_is_weighted_and_the_models_stay(models):
    first, second = (copy.deepcopy(model.state_dict()) for model in models)
    expected = {name: ((first[name] + 3 * second[name]) / 4).to(first[name].dtype) for name in first}
    torch.testing.assert_close(federated_avg(models, [10, 30]).state_dict(), expected)
    by_key = federated_avg(dict(zip("ab", models, strict=True)), {"b": 3, "a": 1})
    torch.testing.assert_close(by_key.state_dict(), expected)
    torch.testing.assert_close(models[0].state_dict(), first, rtol=0, atol=0)


def test_equal_models_keep_their_bits(models):
    model = models[0].double()
    model.register_buffer("mask", torch.tensor([-torch.inf, 0.1]))
    torch.testing.assert_close(federated_avg([model] * 3, [1, 5, 7]).state_dict(), model.state_dict(), rtol=0, atol=0)


def test_models_on_one_node_are_averaged_there(models, alice, bob):
    expected = federated_avg(models, [1, 2]).state_dict()
    average = federated_avg([model.send(alice) for model in models], [1, 2])
    assert average[0].weight.location is alice
    torch.testing.assert_close(average.get().state_dict(), expected, rtol=0, atol=0)
    with pytest.raises(PlacementError, match="one place"):
        federated_avg([models[0], models[1].get().send(bob)])


@pytest.mark.parametrize("weights", [[1], [0, 0], [2, -1], [1, float("nan")], [1, float("inf")], {"a": 1, "b": 1}])
def test_bad_weights_are_refused(models, weights):
    with pytest.raises(TrainingError, match="weights"):
        federated_avg(models, weights)


def test_a_shape_that_merely_broadcasts_is_refused():
    with pytest.raises(TrainingError, match="'weight'"):
        federated_avg([nn.Linear(3, 2), nn.Linear(1, 2)])
