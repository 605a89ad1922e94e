"""A node's datasets, as its users see them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from syftnode.datasets.labels import Labels
from syftnode.privacy.queries import Histogram
from syftnode.protocol import messages as m
from syftnode.protocol.errors import TrainingError
from syftnode.protocol.job_calls import FileJob, WithValue
from syftnode.protocol.names import fold
from syftnode.tensors.pointer.handle import Location
from syftnode.tensors.pointer.objects import pointer_to
from syftnode.tensors.pointer.tensor import PrivateTensor


def _floats(numbers: Iterable[Any]) -> Any:
    return tuple(map(float, numbers))


class Dataset:
    """A dataset on a node. `.data`, `.targets` and a column such as `ds["age"]` are read-only pointers.

    `.mock` is a public Dataset of made-up rows, with the same columns. A public dataset may have none.
    """

    def __init__(self, record: m.DatasetRecord, is_mock: bool = False) -> None:
        self._is_mock = is_mock
        self.name = record.name
        self.data = pointer_to(record.data)
        self._opened = self.data  # Its user may give `.data` another value.
        self.targets = record.targets and pointer_to(record.targets)
        self.columns = list(record.columns)
        self.classes = list(record.classes)
        self.description = record.description
        self.tags = frozenset(record.tags)
        self.mock = record.mock and Dataset(record.mock, is_mock=True)

    @property
    def location(self) -> Any:
        return self.data.location

    @property
    def private(self) -> bool:
        return isinstance(self.data, PrivateTensor)

    @property
    def labels(self) -> list[int]:
        """Of targets that are whole numbers, their values. A private dataset lists only the common ones."""
        if self._is_mock:
            from syftnode.training.made_up import labels_of  # It loads most of training.

            found = None if self.targets is None else labels_of(self.targets.get(), gaps=bool(self.columns))
        else:
            found = Labels.from_value(self.location.channel.ask(m.DescribeDataset(self.name))[0])
        return found.values if found else []

    @property
    def schema(self) -> dict[str, dict[str, Any]]:
        """For each column, its `type`, whether it has `gaps`, its listed `levels`, and if others are `rare`."""
        columns = self.location.channel.ask(m.GetSchema(self.name))["columns"]
        return {each.pop("name"): each | {"levels": list(each["levels"])} for each in map(dict, columns)}

    @property
    def people(self) -> int | None:
        """How many people the rows are of, if the owner has named the column that tells them apart."""
        return None if self._is_mock else self.location.channel.ask(m.GetSchema(self.name))["people"]

    @property
    def budget(self) -> float | None:
        """The epsilon that is left for all users together, or None if the dataset has no budget."""
        return None if self._is_mock else self.location.channel.ask(m.GetBudget(self.name))

    def count(self, *, epsilon: float, max_rows: int = 1) -> int:
        """The number of people, with noise. Like the two below, it spends `epsilon` and needs no approval.

        Where people have several rows, each of the three takes up to `max_rows` of each one's, at random.
        """
        return self._query(kind="count", epsilon=epsilon, max_rows=max_rows)

    def mean(self, column: str | int, *, bounds: Sequence[float], epsilon: float, max_rows: int = 1) -> float:
        """The mean of a column's known values, with noise. Those beyond the bounds count as the bound."""
        asked = {"column": self._column(column), "bounds": _floats(bounds), "max_rows": max_rows}
        return self._query(kind="mean", epsilon=epsilon, **asked)

    def histogram(
        self,
        column: str | int,
        *,
        bins: int | Sequence[float],
        epsilon: float,
        bounds: Sequence[float] | None = None,
        max_rows: int = 1,
    ) -> list[int]:
        """Counts of the known values, with noise. `bins` is the edges, or a number of even bins within `bounds`."""
        if isinstance(bins, int):
            if bounds is None:
                raise TrainingError(
                    "edges taken from the data would give it away; pass bounds=(low, high), or a list of edges"
                )
            bins = Histogram.even(epsilon, bins, _floats(bounds)).edges
        asked = {"column": self._column(column), "edges": _floats(bins), "max_rows": max_rows}
        return list(self._query(kind="histogram", epsilon=epsilon, **asked))

    def _query(self, epsilon: float, **query: Any) -> Any:
        channel, asked = self.location.channel, {**query, "epsilon": float(epsilon)}
        if self.private and channel.takes_job_calls:
            return channel.ask(WithValue(FileJob("query", ""), (self.name, asked)))
        return channel.ask(m.Query(self.name, asked, self._is_mock))

    def _column(self, column: str | int) -> str | int | None:
        """The word "targets" names the targets, unless the data has a column of that name."""
        return None if isinstance(column, str) and fold(column) == "targets" not in map(fold, self.columns) else column

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: Any) -> Any:
        """By a name, that column: numbers in float64, a category's places in its levels, or the days since 1970."""
        if isinstance(index, str):
            return pointer_to(self.location.channel.ask(m.OpenColumn(self.name, index, self._opened.id_at_location)))
        if isinstance(index, list) and index and all(isinstance(name, str) for name in index):
            return torch.stack([self[name].double() for name in index], 1)
        return self.data[index] if self.targets is None else (self.data[index], self.targets[index])

    def __repr__(self) -> str:
        classes = f", classes={self.classes}" if self.classes else ""
        kind = "private" if self.private else "public"
        return f"Dataset({self.name!r}, {kind}, on {self.location.id!r}, shape={tuple(self.data.shape)}{classes})"


class Datasets(Mapping[str, Dataset]):
    def __init__(self, worker: Location) -> None:
        self._worker = worker

    def __getitem__(self, name: str) -> Dataset:
        return Dataset(self._worker.channel.ask(m.OpenDataset(name)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._worker.channel.ask(m.ListDatasets()))

    def __len__(self) -> int:
        return len(self._worker.channel.ask(m.ListDatasets()))

    def __repr__(self) -> str:
        return f"Datasets({list(self)}, on {self._worker.id!r})"
