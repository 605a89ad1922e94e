"""Datasets that are spread over nodes, and batches of pointers from them, for those who write their own loop."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import torch
from torch.utils.data import Dataset, default_collate

from syftnode.protocol.checks import check_whole
from syftnode.protocol.errors import DatasetError, ObjectNotFoundError, PlacementError
from syftnode.tensors import PointerTensor, hook
from syftnode.tensors.modules import relocate

Batch = tuple[torch.Tensor, torch.Tensor]
Transform = Callable[[torch.Tensor], torch.Tensor]


def _location(tensor: torch.Tensor) -> Any:
    return tensor.location if isinstance(tensor, PointerTensor) else None


class BaseDataset(Dataset[Batch]):
    """Rows and their targets, here or on one node. `transform` is applied to each row as it is read."""

    def __init__(self, data: Any, targets: Any, transform: Transform | None = None) -> None:
        self.data, self.targets = (t if isinstance(t, torch.Tensor) else torch.as_tensor(t) for t in (data, targets))
        self.transform = transform
        if self.data.dim() == 0 or self.data.shape[:1] != self.targets.shape[:1]:
            shapes = f"{tuple(self.data.shape)} and {tuple(self.targets.shape)}"
            raise DatasetError(f"data and targets need one entry for each row, but have the shapes {shapes}")
        if _location(self.data) is not _location(self.targets):
            raise PlacementError("a dataset's data and targets must be in one place; move() one first")

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Batch:
        row = self.data[index]
        return self.transform(row) if self.transform else row, self.targets[index]

    def batch(self, rows: torch.Tensor) -> Batch:
        data = self.data[rows]
        return torch.stack([self.transform(row) for row in data]) if self.transform else data, self.targets[rows]

    @property
    def location(self) -> Any:
        """The node that holds the rows, or None if they are here."""
        return _location(self.data)

    def send(self, node: Any) -> Self:
        """Move the rows to a node, in place, as `send` does for a module."""
        self.data, self.targets = relocate([self.data, self.targets], node)
        return self

    def get(self) -> Self:
        return self.send(None)

    def federate(self, nodes: Iterable[Any], split: Sequence[torch.Tensor] | None = None) -> "FederatedDataset":
        """Send each node a part: consecutive rows, as evenly as can be, or those that `split` lists for it."""
        nodes = list(nodes)
        if not 0 < len(nodes) <= len(self) or (split is not None and len(split) != len(nodes)):
            raise DatasetError(f"{len(self)} rows cannot be spread over {len(nodes)} nodes; each needs one part")
        parts = torch.arange(len(self)).tensor_split(len(nodes)) if split is None else split
        return FederatedDataset(
            BaseDataset(self.data[rows], self.targets[rows], self.transform).send(node)
            for node, rows in zip(nodes, parts, strict=True)
        )


def federate(dataset: Any, nodes: Iterable[Any]) -> "FederatedDataset":
    """Spread a torch dataset of (row, target) pairs over nodes. Each row is read, and so transformed, only once."""
    if not len(dataset) or not isinstance(dataset[0], tuple | list) or len(dataset[0]) != 2:
        raise DatasetError("federate() needs a dataset of (row, target) pairs")
    return BaseDataset(*default_collate([dataset[at] for at in range(len(dataset))])).federate(nodes)


hook.DATASET_VERBS["federate"] = federate


class FederatedDataset:
    """One dataset on each of several nodes, by the node's id. Anything with `.data` and `.targets` there will do."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets: dict[Any, BaseDataset] = {}
        for given in datasets:
            dataset = given if isinstance(given, BaseDataset) else BaseDataset(given.data, given.targets)
            if dataset.location is None:
                raise PlacementError("each part of a FederatedDataset must be on a node; send() it first")
            if dataset.location.id in self.datasets:
                raise DatasetError(f"two parts are on node {dataset.location.id!r}; join them with torch.cat first")
            self.datasets[dataset.location.id] = dataset
        if len({(part.data.shape[1:], part.targets.shape[1:]) for part in self.datasets.values()}) != 1:
            raise DatasetError("a FederatedDataset needs at least one part, and rows of one shape in all of them")

    @property
    def workers(self) -> list[Any]:
        """The nodes' ids."""
        return list(self.datasets)

    def __getitem__(self, node: Any) -> BaseDataset:
        key = getattr(node, "id", node)
        if key not in self.datasets:
            raise ObjectNotFoundError(f"no part is on node {key!r}; the parts are on {self.workers}")
        return self.datasets[key]

    def get_dataset(self, node: Any) -> BaseDataset:
        """Fetch a node's part, which is then no longer in this dataset."""
        dataset = self[node].get()
        del self.datasets[getattr(node, "id", node)]
        return dataset

    def __len__(self) -> int:
        return sum(map(len, self.datasets.values()))

    def __repr__(self) -> str:
        return f"<FederatedDataset of {len(self)} rows on {self.workers}>"


class FederatedDataLoader:
    """Batches of pointers, node after node. A batch never spans two nodes, and `shuffle` acts within each.

    With `iter_per_worker`, or with `num_iterators` above 1 to take that many nodes at a time, each item is a dict from
    node to batch. It leaves out the nodes that have run out, so every row is seen once.
    """

    def __init__(
        self,
        federated_dataset: FederatedDataset,
        batch_size: int = 8,
        shuffle: bool = False,
        num_iterators: int = 1,
        drop_last: bool = False,
        iter_per_worker: bool = False,
        generator: torch.Generator | None = None,
        *,
        num_workers: int = 0,  # Accepted as DataLoader accepts them, and ignored.
        pin_memory: bool = False,
    ) -> None:
        if not isinstance(federated_dataset, FederatedDataset):
            raise DatasetError("FederatedDataLoader needs a FederatedDataset; call .federate(nodes) first")
        check_whole("batch_size", batch_size, 1)
        check_whole("num_iterators", num_iterators, 1)
        self.federated_dataset, self.batch_size = federated_dataset, batch_size
        self.shuffle, self.drop_last, self.generator = shuffle, drop_last, generator
        self._as_dicts = iter_per_worker or num_iterators > 1
        self._nodes_per_item = len(federated_dataset.workers) if iter_per_worker else num_iterators

    def _starts(self, part: BaseDataset) -> range:
        return range(0, len(part) - (self.batch_size - 1 if self.drop_last else 0), self.batch_size)

    def _items(self) -> Iterator[list[tuple[BaseDataset, int]]]:
        """For each item, the parts that give a batch and where it starts."""
        parts = self.federated_dataset.datasets.values()
        queue = [(part, list(reversed(self._starts(part)))) for part in parts]
        while queue := [(part, starts) for part, starts in queue if starts]:
            yield [(part, starts.pop()) for part, starts in queue[: self._nodes_per_item]]

    def __iter__(self) -> Iterator[Any]:
        orders = {
            part: torch.randperm(len(part), generator=self.generator) if self.shuffle else torch.arange(len(part))
            for part in self.federated_dataset.datasets.values()
        }
        for item in self._items():
            batches = {part.location: part.batch(orders[part][at : at + self.batch_size]) for part, at in item}
            yield batches if self._as_dicts else batches.popitem()[1]

    def __len__(self) -> int:
        return sum(1 for _ in self._items())
