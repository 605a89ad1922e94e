"""A site of `table.mock()`, on which a model trains at once, in this process."""

from collections.abc import Mapping

import torch

from syftnode.analysis.sites import LocalSite
from syftnode.datasets import frames
from syftnode.datasets.contents import Column
from syftnode.datasets.parts import MadeUpParts
from syftnode.datasets.schema import About, from_users
from syftnode.federated.local_site import LocalSiteClient
from syftnode.federated.site_client import Description
from syftnode.process.devices import CPU
from syftnode.protocol.messages import GetSchema
from syftnode.training.rows import Rows, rows_of
from syftnode.training.selection import Selection, expected_size
from syftnode.training.spec import TrainingSpec


class _MockParts(MadeUpParts):
    def __init__(self, about: About, rows: frames.Rows, given: Mapping[str, torch.Tensor]) -> None:
        super().__init__(about, CPU, rows.size)
        self._table = rows
        self._tensors |= given

    def typed(self, name: str) -> Column:
        return self._table.column(name)

    def table(self, site: str) -> frames.Rows:
        return self._table


class MockSiteClient(LocalSiteClient):
    def __init__(self, site: LocalSite, dataset: str) -> None:
        super().__init__(site.name)
        self._mock, self._dataset = site, dataset
        about, rows = from_users(site.node.channel.ask(GetSchema(dataset))), site.rows(Selection()).size
        tensors = {part: {**each, "shape": [rows, *each["shape"][1:]]} for part, each in about["tensors"].items()}
        self._about = {**about, "tensors": tensors, "people": None}

    def describe(self, dataset: str, selection: Selection | None) -> Description:
        return Description.published(self._about, selection, self.keys.public, "mock")

    def size(self, spec: TrainingSpec) -> tuple[int, int]:
        return expected_size(self._about, spec.selection)

    def rows(self, spec: TrainingSpec) -> Rows:
        own = self._mock.node.datasets[self._dataset].mock if self._mock.schema.has_own_mock else None
        pointers = {"data": own.data, "targets": own.targets} if own else {}
        given = {part: each.get() for part, each in pointers.items() if each is not None}
        parts = _MockParts(self._about, self._mock.rows(spec.selection or Selection()), given)
        return rows_of(spec, parts, self.name.encode())
