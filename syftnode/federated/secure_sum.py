"""The coordinator's half of a secure sum, for any kind of job. `privacy/secure_sum.py` is a site's half."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec import Struct

from syftnode.crypto.secure_sum import SecureSumError, SumCoordinator, SumTerms
from syftnode.privacy.secure_sum import typed_errors, verifier
from syftnode.protocol.checks import read_message
from syftnode.protocol.errors import SyftError, TrainingError, UpdateError

Ask = Callable[[str, Mapping[str, Any]], Iterable[tuple[str, Any]]]
"""Takes a step and what to give each site. Yields each site's name with its answer, or with its SyftError."""


class TooFewSites(TrainingError):
    def __init__(self, needed: int, left: int, dropped: Mapping[str, str]) -> None:
        reasons = "".join(f"\n  Site {site!r} failed: {reason}" for site, reason in sorted(dropped.items()))
        super().__init__(f"the secure sum needs {needed} sites, and has only {left}.{reasons}")
        self.needed, self.left, self.dropped = needed, left, dropped


class MaskedVector(Struct):
    """A site's answer to the step `mask`."""

    words: torch.Tensor
    sealed: bytes | None


class SecureSum(NamedTuple):
    total: np.ndarray
    """The sum of the survivors' vectors, each times its weight, in float64."""
    weight: int
    survivors: tuple[str, ...]
    dropped: dict[str, str]
    """The reason for each site that is not in the sum."""
    sealed: dict[str, bytes | None]
    """What each survivor asked the coordinator to store."""


def secure_sum(
    terms: SumTerms, participants: Mapping[str, bytes], ask: Ask, step: str, given: Mapping[str, Any], needed: int = 0
) -> SecureSum:
    """Sum the vectors that the sites compute in the job's own `step`, for which `given` has each site's message.

    `participants` has the sites' public keys. It raises TooFewSites unless the threshold of sites answer every step,
    and `needed` of them are in the sum. It holds one masked vector at a time, so `ask` should yield those as they come.
    """
    coordinator, needed = SumCoordinator(terms, verifier(participants)), max(needed, terms.threshold)
    dropped = coordinator.refused
    sealed: dict[str, bytes | None] = {}

    def answers(step: str, given: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for site, answer in ask(step, given):
            if isinstance(answer, SyftError):
                dropped[site] = str(answer)
            else:
                yield site, answer
            del answer

    def require(found: dict[str, Any], least: int) -> dict[str, Any]:
        if len(found) < least:
            raise TooFewSites(least, len(found), dropped)
        return found

    def broadcast(step: str, sites: Iterable[str], message: Any, least: int) -> dict[str, Any]:
        return require(dict(answers(step, dict.fromkeys(sites, message))), least)

    with typed_errors(f" in round {terms.round + 1}"):
        roster = coordinator.collect_keys(require(dict(answers(step, given)), needed))
        shares = coordinator.route_shares(broadcast("share", (row[0] for row in roster), roster, needed))
        for site, answer in answers("mask", shares):
            try:
                answer = read_message(answer, MaskedVector, "it is not a masked vector", UpdateError)
                coordinator.add(site, answer.words.numpy().view(np.uint64))
                sealed[site] = answer.sealed
            except (SecureSumError, UpdateError, TypeError, ValueError, RuntimeError) as error:
                dropped[site] = f"its masked vector was refused: {error}"
            del answer
        require(sealed, needed)
        survivors = coordinator.close_inputs()
        # From here on a site's vector is in the sum, even if the site drops out.
        signed = coordinator.collect_confirmations(broadcast("confirm", survivors, survivors, terms.threshold))
        total, weight = coordinator.finish(broadcast("reveal", (row[0] for row in signed), signed, terms.threshold))
    return SecureSum(total, weight, survivors, {site: dropped[site] for site in dropped.keys() - sealed.keys()}, sealed)
