"""What all parties to one secure sum agree on, and the statements that sites sign."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

from syftnode.crypto import shamir
from syftnode.crypto.secure_sum.errors import BelowThresholdError, SecureSumError

Sign = Callable[[bytes], bytes]
Verify = Callable[[str, bytes, bytes], bool]
"""Takes a site, a statement and a signature. Anything but True is a refusal."""

Advert = tuple[bytes, bytes, bytes]
"""A site's key for sealing shares, its key for masks, and its signature on both."""
Roster = tuple[tuple[str, bytes, bytes, bytes], ...]
"""Sites, each followed by its advert."""
BySite = tuple[tuple[str, bytes], ...]

MAX_SITES = 1024
"""Every site works with every other, so time grows with the square of their number."""
MAX_LENGTH = 1 << 34
"""ChaCha20 gives 2^35 words under one nonce."""
SEALED_BYTES = 2 * shamir.SHARE_BYTES + 16
"""Two shares and Poly1305's tag."""


def safe_threshold(sites: int, colluders: int = 0) -> int:
    """The lowest threshold at which two different lists of survivors cannot both be confirmed, nor one site summed."""
    return max((sites + colluders) // 2 + 1, colluders + 2)


@dataclass(frozen=True)
class SumTerms:
    """Every signature and derived key is bound to all of these, so the sum fails if parties differ on one."""

    job: str
    round: int
    sites: tuple[str, ...]
    threshold: int
    length: int
    """The number of values in each site's vector."""
    fraction_bits: int = 24

    def __post_init__(self) -> None:
        numbers = (self.round, self.threshold, self.length, self.fraction_bits)
        if not isinstance(self.job, str) or any(type(number) is not int or number < 0 for number in numbers):
            raise SecureSumError("a secure sum needs a job's name, and whole numbers that are not negative")
        if not isinstance(self.sites, tuple | list) or not all(isinstance(site, str) for site in self.sites):
            raise SecureSumError("a secure sum needs a list of its sites' names")
        if not 2 <= len(set(self.sites)) == len(self.sites) <= MAX_SITES:
            raise SecureSumError(f"a secure sum needs from 2 to {MAX_SITES} sites, each with a name of its own")
        if self.length > MAX_LENGTH or self.fraction_bits > 52:
            raise SecureSumError(f"a secure sum takes at most {MAX_LENGTH} values, with at most 52 fraction bits")
        object.__setattr__(self, "sites", tuple(sorted(self.sites)))
        self.check_threshold(colluders=0)

    def check_threshold(self, colluders: int) -> None:
        count = len(self.sites)
        lowest = safe_threshold(count, colluders)
        if not lowest <= self.threshold <= count:
            raise SecureSumError(
                f"the threshold is {self.threshold}, and must be from {lowest} to {count} for {count} sites of which "
                f"{colluders} may collude"
            )

    @cached_property
    def points(self) -> dict[str, int]:
        """Where each site's Shamir shares are taken."""
        return {site: index for index, site in enumerate(self.sites, 1)}

    @cached_property
    def _digest(self) -> bytes:
        return hashlib.sha256(json.dumps(astuple(self)).encode()).digest()

    def statement(self, purpose: str, *fields: Any) -> bytes:
        """Bytes that mean one thing under these terms and nothing elsewhere. Fields are text, bytes or tuples."""
        body = json.dumps([purpose, *fields], default=bytes.hex).encode()
        return b"syftnode secure sum 1\0" + self._digest + hashlib.sha256(body).digest()

    def outcome(self, roster: Roster, sharers: Iterable[str], survivors: Iterable[str]) -> bytes:
        """What the consistency check signs. The roster's keys are fresh, so an old signature is of no use."""
        return self.statement("outcome", sorted(roster), sorted(sharers), sorted(survivors))

    def require_quorum(self, sites: Collection[str], doing: str) -> None:
        if len(sites) < self.threshold:
            raise BelowThresholdError(
                f"only {len(sites)} of {len(self.sites)} sites {doing}, and the secure sum needs {self.threshold}; "
                "run another round when more sites are up"
            )


def is_bytes(fields: Any, *sizes: int | None) -> bool:
    """Whether this is a tuple of byte strings of these sizes, where None stands for any."""
    return (
        isinstance(fields, tuple | list)
        and len(fields) == len(sizes)
        and all(type(field) is bytes and size in (None, len(field)) for field, size in zip(fields, sizes, strict=True))
    )


def by_site(rows: Any, allowed: Collection[str], *sizes: int | None) -> dict[str, tuple[bytes, ...]]:
    """A peer's rows of a site and byte strings, checked for their form and for unknown or repeated sites."""
    if not isinstance(rows, tuple | list) or len(rows) > len(allowed):
        raise SecureSumError("a secure sum's message is not a list with at most one entry for each site")
    found: dict[str, tuple[bytes, ...]] = {}
    for row in rows:
        if not (isinstance(row, tuple | list) and row and isinstance(row[0], str) and is_bytes(row[1:], *sizes)):
            raise SecureSumError("a secure sum's message has a malformed entry")
        if row[0] in found or row[0] not in allowed:
            raise SecureSumError("a secure sum's message names a site twice, or one that has no part at this stage")
        found[row[0]] = tuple(row[1:])
    return found
