"""Which of a simulated round's sites train together, as `training/together.py` has them do."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import torch

from syftnode.datasets.row_source import RowSource
from syftnode.training.messages import RoundRequest
from syftnode.training.rows import Rows, usable
from syftnode.training.site import derive_seed
from syftnode.training.spec import TrainingSpec
from syftnode.training.together import Together
from syftnode.training.updates import Update

MANY_SITES = 32
"""A round with fewer has little to gain, and gives the very bits that nodes would."""
MOST_ROWS = 1000
_FEWEST_AT_ONCE = 3

Counted = list[tuple[str, int, float | None]]
"""Each site's name, rows and loss."""


class SmallSites:
    def __init__(self, source: RowSource, rows: Mapping[str, torch.Tensor]) -> None:
        """`rows` has each site's places in `source`."""
        self._source, self._rows = source, rows
        self._together: dict[TrainingSpec, Together | None] = {}

    def _for(self, spec: TrainingSpec) -> Together | None:
        if spec not in self._together:
            self._together[spec] = None
            with contextlib.suppress(Exception):
                if len(source := usable(spec, Rows(self._source), None)) == len(self._source):
                    self._together[spec] = Together(spec, source)
        return self._together[spec]

    def train(
        self, spec: TrainingSpec, request: RoundRequest, sites: Sequence[str], add: Callable[[list[str], Update], None]
    ) -> Counted:
        """Gives `add` each group's updates. The sites that it does not return are still to train, each by itself.

        So are those of a group in which anything fails, and the error then has the name of its own site.
        """
        if len(sites) < MANY_SITES or (together := self._for(spec)) is None:
            return []
        alike, counted = defaultdict(list), Counted()
        for site in sorted(sites):
            alike[len(self._rows[site])].append(site)
        for count, names in alike.items():
            most = 0
            with contextlib.suppress(Exception):
                most = together.most(count) if 0 < count <= MOST_ROWS else 0
            if min(most, len(names)) < _FEWEST_AT_ONCE:
                continue
            groups = math.ceil(len(names) / most)
            for group in (names[first::groups] for first in range(groups)):
                rows = torch.stack([self._rows[site] for site in group])
                seeds = [derive_seed(request.seed, site) for site in group]
                with contextlib.suppress(Exception):
                    updates, losses = together.train(request.state, request.terms, request.index, rows, seeds)
                    add(group, updates)
                    counted += [(site, count, loss) for site, loss in zip(group, losses, strict=True)]
        return counted
