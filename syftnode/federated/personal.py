"""What a scientist has of the layers that stay at the sites: their names, and a token from each site."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from syftnode.protocol.errors import TrainingError, VersionError
from syftnode.training.updates import StateKeys

FORMAT_VERSION = 1


class Personal(msgspec.Struct, frozen=True):
    local: StateKeys
    tokens: dict[str, bytes]
    secure_sum: str
    """The name of the one in which the sites kept them, if the run was secure."""
    dataset: str
    noised: bool
    version: int = FORMAT_VERSION

    def to_value(self) -> dict[str, Any]:
        """In the types of JSON."""
        return msgspec.json.decode(msgspec.json.encode(self))

    @classmethod
    def from_value(cls, value: Mapping[str, Any]) -> "Personal":
        try:
            found = msgspec.convert(value, cls)
        except msgspec.ValidationError:
            raise TrainingError("personal must be the `personal` of the run that trained the model") from None
        if found.version > FORMAT_VERSION:
            raise VersionError("these personal layers are from a later release of syftnode; upgrade to use them")
        return found

    def check_use(self, dataset: str, noised: bool) -> None:
        """The sites would refuse these too, but only once the job has been approved or paid for."""
        if dataset != self.dataset or (noised and not self.noised):
            how = "without dp, which they would undo" if dataset == self.dataset else f"on {self.dataset!r} alone"
            raise TrainingError(f"the personal layers were trained {how}; pass personal={{}} to do without them")

    def check_scoring(self, sites: Sequence[str], secure: bool) -> None:
        if missing := [site for site in sites if site not in self.tokens]:
            raise TrainingError(
                f"the model has personal layers, and none were trained at site {missing[0]!r}; train it there, or pass "
                "personal={} to score the model's own, untrained values of them"
            )
        if secure and not self.secure_sum:
            raise TrainingError("the personal layers were trained without secure=True, so score them without it")

    def check_training(self, local: StateKeys | None, sites: Sequence[str], secure: bool) -> None:
        afresh = "or pass personal={} to start them afresh"
        if local != self.local:
            raise TrainingError(f"the model has personal layers at the sites; name the same in local, {afresh}")
        if secure != bool(self.secure_sum):
            raise TrainingError(f"the personal layers were trained with secure={not secure}; keep to that, {afresh}")
        if secure and not set(sites) <= self.tokens.keys():
            raise TrainingError(f"in a secure run, no site can join the personal layers late; leave it out, {afresh}")
