"""A site inside the coordinator's process, for simulations and mocks."""

from abc import ABC, abstractmethod
from typing import Any

from syftnode.federated.site_client import Description
from syftnode.privacy.secure_sum import Keys
from syftnode.process.failures import explain
from syftnode.protocol.errors import SyftError
from syftnode.protocol.messages import JobState
from syftnode.training.privacy import Noise
from syftnode.training.rows import Rows
from syftnode.training.selection import Selection
from syftnode.training.site import Site, public_state
from syftnode.training.spec import TrainingSpec
from syftnode.training.trainer import Trainer


class LocalSiteClient(ABC):
    def __init__(self, name: str) -> None:
        self.name = name
        self.keys = Keys.from_secret(name.encode())  # It has nothing to hide from its own process.
        self._site: Site | None = None
        self._request: Any = None

    @abstractmethod
    def describe(self, dataset: str, selection: Selection | None) -> Description: ...

    @abstractmethod
    def rows(self, spec: TrainingSpec) -> Rows: ...

    @abstractmethod
    def size(self, spec: TrainingSpec) -> tuple[int, int]:
        """How many people and rows it can be expected to train on."""

    def trainer(self, spec: TrainingSpec, noise: Noise | None) -> Any:
        return Trainer(spec, self.rows(spec), noise)

    def open(self, spec: TrainingSpec | str, reason: str) -> JobState:
        assert isinstance(spec, TrainingSpec)  # Only jobs on private data are reopened by their ids.
        price = spec.price(*self.size(spec))
        self._site = Site(spec, self.keys, lambda part: self.trainer(part, price and price.noise))
        return public_state(spec, price)

    def step(self, step: str, given: Any) -> Any:
        assert self._site is not None
        try:
            # Without secure aggregation it trains only when it is collected, so updates do not pile up.
            if step == "round" and "threshold" not in given:
                self._request = given
                return None
            if step == "collect":
                request, self._request = self._request, None
                self._site.answer("round", request)
            return self._site.answer(step, given)
        except SyftError:
            raise
        except Exception as cause:
            raise explain(cause, "training", self.name) from cause

    def cancel(self) -> None:  # noqa: B027
        """Nothing can stop it, since it runs on its caller's thread."""

    def close(self, final: bool) -> None:
        self._site = None
