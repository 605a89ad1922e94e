"""A node's datasets, as its users see them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from syftnode.datasets.labels import Labels
from syftnode.privacy.queries import Histogram
from syftnode.protocol import messages as m
from syftnode.protocol.errors import ObjectNotFoundError, TrainingError
from syftnode.protocol.job_calls import FileJob, WithValue
from syftnode.protocol.names import fold
from syftnode.tensors.pointer.handle import Location
from syftnode.tensors.pointer.objects import pointer_to
from syftnode.tensors.pointer.tensor import PrivateTensor
from syftnode.training.made_up import labels_of


def _floats(numbers: Iterable[Any]) -> Any:
    return tuple(map(float, numbers))


class Dataset:
    """A dataset on a node. `.data` and `.targets` are read-only pointers, and `.mock` is a public Dataset or None."""

    def __init__(self, record: m.DatasetRecord, is_mock: bool = False) -> None:
        self._is_mock = is_mock
        self.name = record.name
        self.data = pointer_to(record.data)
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
        """Of targets that are whole numbers, their values. A private dataset lists only those that enough rows have."""
        if self._is_mock:
            found = None if self.targets is None else labels_of(self.targets.get())
        else:
            found = Labels.from_value(self.location.channel.ask(m.DescribeDataset(self.name))[0])
        return found.values if found else []

    @property
    def budget(self) -> float | None:
        """The epsilon that is left for all users together, or None if the dataset has no budget."""
        return None if self._is_mock else self.location.channel.ask(m.GetBudget(self.name))

    def count(self, *, epsilon: float) -> int:
        """The number of rows, with noise. Like the two below, it spends `epsilon` and needs no approval."""
        return self._query(kind="count", epsilon=epsilon)

    def mean(self, column: str | int, *, bounds: Sequence[float], epsilon: float) -> float:
        """A column's mean, with noise. Values beyond the bounds count as the bound. "targets" names the targets."""
        return self._query(kind="mean", epsilon=epsilon, column=self._number(column), bounds=_floats(bounds))

    def histogram(
        self, column: str | int, *, bins: int | Sequence[float], epsilon: float, bounds: Sequence[float] | None = None
    ) -> list[int]:
        """Counts, with noise. `bins` is the edges, or a number of even bins between `bounds`."""
        if isinstance(bins, int):
            if bounds is None:
                raise TrainingError(
                    "edges taken from the data would give it away; pass bounds=(low, high), or a list of edges"
                )
            bins = Histogram.even(epsilon, bins, _floats(bounds)).edges
        return list(self._query(kind="histogram", epsilon=epsilon, column=self._number(column), edges=_floats(bins)))

    def _query(self, epsilon: float, **query: Any) -> Any:
        channel, asked = self.location.channel, {**query, "epsilon": float(epsilon)}
        if self.private and channel.takes_job_calls:
            return channel.ask(WithValue(FileJob("query", ""), (self.name, asked)))
        return channel.ask(m.Query(self.name, asked, self._is_mock))

    def _number(self, column: str | int) -> int | None:
        if not isinstance(column, str):
            return column
        names = [fold(name) for name in (*self.columns, column)]
        if names[-1] in names[:-1]:
            return names.index(names[-1])
        if names[-1] != "targets":
            raise ObjectNotFoundError(f"{self.name!r} has no column {column!r}; use one of .columns, or 'targets'")
        return None

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: Any) -> Any:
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
