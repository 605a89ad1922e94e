import pytest
import torch

from syftnode.federated.datasets import BaseDataset, FederatedDataLoader, FederatedDataset
from syftnode.protocol.errors import DatasetError, PlacementError


@pytest.fixture
def dataset():
    return BaseDataset(torch.arange(7.0)[:, None], torch.arange(7))


def test_batches_come_node_after_node(dataset, alice, bob):
    federated = dataset.federate([alice, bob])
    assert (federated.workers, len(federated), len(federated["alice"]), len(federated[bob])) == (
        ["alice", "bob"],
        7,
        4,
        3,
    )
    loader = FederatedDataLoader(federated, batch_size=2)
    seen = [(x.location.id, y.get().tolist()) for x, y in loader]
    assert seen == [("alice", [0, 1]), ("alice", [2, 3]), ("bob", [4, 5]), ("bob", [6])]
    assert (len(loader), len(FederatedDataLoader(federated, batch_size=2, drop_last=True))) == (4, 3)
    assert federated.get_dataset("bob").targets.tolist() == [4, 5, 6]
    assert federated.workers == ["alice"]


def test_shuffling_keeps_rows_with_their_targets_and_transforms_each_row(dataset, alice, bob):
    dataset.transform = lambda row: row.sum() * 2
    loader = FederatedDataLoader(dataset.federate([alice, bob]), batch_size=3, shuffle=True)
    epochs = [[pair for x, y in loader for pair in zip(x.get().tolist(), y.get().tolist(), strict=True)] for _ in "12"]
    assert sorted(epochs[0]) == sorted(epochs[1]) == [(2 * n, n) for n in range(7)]
    assert epochs[0] != epochs[1]


def test_a_batch_from_each_node_at_once_loses_no_row(dataset, alice, bob):
    federated = dataset.federate([alice, bob], split=[torch.tensor([6]), torch.arange(4)])
    loader = FederatedDataLoader(federated, batch_size=2, iter_per_worker=True)
    seen = [{node.id: y.get().tolist() for node, (_, y) in item.items()} for item in loader]
    assert seen == [{"alice": [6], "bob": [0, 1]}, {"bob": [2, 3]}]
    assert len(loader) == 2


def test_parts_that_do_not_fit_are_refused(dataset, alice, bob):
    with pytest.raises(DatasetError, match="one entry for each row"):
        BaseDataset(torch.ones(3), torch.ones(2))
    with pytest.raises(PlacementError):
        FederatedDataset([dataset])
    with pytest.raises(DatasetError, match="two parts"):
        dataset.federate([alice, alice])
    with pytest.raises(DatasetError, match="one shape"):
        FederatedDataset([dataset.send(alice), BaseDataset(torch.ones(2, 2), torch.ones(2)).send(bob)])
