"""The coordinator's side of one secure sum. It holds one vector, however many sites there are."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import numpy as np

from syftnode.crypto import shamir
from syftnode.crypto.secure_sum.encoding import TRAILER, decode
from syftnode.crypto.secure_sum.errors import SecureSumError
from syftnode.crypto.secure_sum.masks import apply_masks, pair_mask, public_key
from syftnode.crypto.secure_sum.stages import Stages
from syftnode.crypto.secure_sum.terms import SEALED_BYTES, Advert, BySite, Roster, SumTerms, Verify, by_site, is_bytes
from syftnode.crypto.stream import KEY_BYTES, WORD

T = TypeVar("T")


class SumCoordinator:
    """Each stage takes the answers of the sites that gave one in time. It is not safe to call from two threads.

    A site whose answer is malformed counts as dropped, with the reason in `refused`. So does one whose signature is
    wrong, if there is a `verify`; the sites check signatures for themselves in any case.
    """

    def __init__(self, terms: SumTerms, verify: Verify | None = None) -> None:
        self._terms, self._verify = terms, verify
        self._stages = Stages("collect_keys", "route_shares", "add", "collect_confirmations", "finish")
        self._roster: Roster = ()
        self._sharers: set[str] = set()
        self._survivors: set[str] = set()
        self._total = np.zeros(0, WORD)
        self.refused: dict[str, str] = {}

    def collect_keys(self, adverts: Mapping[str, Advert]) -> Roster:
        """The roster, for `share` at each site that is on it."""

        def read(site: str, advert: Advert) -> tuple[str, bytes, bytes, bytes]:
            if not is_bytes(advert, KEY_BYTES, KEY_BYTES, None):
                raise SecureSumError("its round keys are malformed")
            self._check(site, self._terms.statement("keys", site, *advert[:2]), advert[2])
            return site, *advert

        with self._stages.run("collect_keys"):
            self._roster = tuple(self._accept(adverts, self._terms.points, read, "sent keys").values())
            return self._roster

    def route_shares(self, shares: Mapping[str, BySite]) -> dict[str, BySite]:
        """For each site, the shares that the others sealed for it, which its `mask` takes."""
        listed = {entry[0] for entry in self._roster}
        with self._stages.run("route_shares"):
            sent = self._accept(
                shares, listed, lambda site, rows: _one_each(rows, listed - {site}, SEALED_BYTES), "sent shares"
            )
            self._sharers = set(sent)
            self._total = np.zeros(self._terms.length + TRAILER, WORD)
            return {to: tuple((site, sealed[to]) for site, sealed in sent.items() if site != to) for to in sent}

    def add(self, site: str, words: np.ndarray) -> None:
        """Take in a masked vector as it arrives. If this raises, the sum is as it was and can go on without it."""
        self._stages.expect("add")
        if site not in self._sharers or site in self._survivors:
            raise SecureSumError(f"site {site!r} sent a second vector, or one without having sent shares")
        if not isinstance(words, np.ndarray) or words.dtype != WORD or words.shape != self._total.shape:
            raise SecureSumError(f"the vector of site {site!r} is not {len(self._total)} unsigned 64-bit words")
        self._total += words
        self._survivors.add(site)

    def close_inputs(self) -> tuple[str, ...]:
        """The survivors, for `confirm` at each of them. They are in the sum even if they drop out later."""
        with self._stages.run("add"):
            self._terms.require_quorum(self._survivors, "sent a vector")
            return tuple(sorted(self._survivors))

    def collect_confirmations(self, signatures: Mapping[str, bytes]) -> BySite:
        """The confirmations, for `reveal` at each site that gave one."""
        outcome = self._terms.outcome(self._roster, self._sharers, self._survivors)

        def read(site: str, signature: bytes) -> bytes:
            self._check(site, outcome, signature)
            return signature

        with self._stages.run("collect_confirmations"):
            return tuple(self._accept(signatures, self._survivors, read, "confirmed the survivors").items())

    def finish(self, reveals: Mapping[str, BySite]) -> tuple[np.ndarray, int]:
        """The survivors' weighted sum, in float64, and their total weight."""
        with self._stages.run("finish"):
            terms, mask_keys = self._terms, {entry[0]: entry[2] for entry in self._roster}
            held = self._accept(
                reveals,
                self._survivors,
                lambda _, rows: _one_each(rows, self._sharers, shamir.SHARE_BYTES),
                "helped to unmask",
            )
            holders = {terms.points[site]: held[site] for site in list(held)[: terms.threshold]}
            combiner, masks = shamir.Combiner(holders), []
            for site in self._sharers:
                try:
                    secret = combiner.combine({point: shares[site] for point, shares in holders.items()})
                except shamir.ShareError:
                    raise _wrong_share(site) from None
                if site in self._survivors:
                    masks.append((secret, False))
                elif public_key(secret) == mask_keys[site]:
                    masks += [pair_mask(terms, site, secret, peer, mask_keys[peer]) for peer in self._survivors]
                else:
                    raise _wrong_share(site)
            apply_masks(self._total, masks)
            return decode(terms, self._total)

    def _accept(
        self, answers: Mapping[str, Any], asked: Collection[str], read: Callable[[str, Any], T], doing: str
    ) -> dict[str, T]:
        accepted = {}
        for site in sorted(answers.keys() & asked):
            try:
                accepted[site] = read(site, answers[site])
            except SecureSumError as error:
                self.refused[site] = str(error)
        self._terms.require_quorum(accepted, doing)
        return accepted

    def _check(self, site: str, statement: bytes, signature: bytes) -> None:
        if type(signature) is not bytes or (self._verify and self._verify(site, statement, signature) is not True):
            raise SecureSumError("its signature is not valid")


def _one_each(rows: BySite, sites: Collection[str], size: int) -> dict[str, bytes]:
    found = by_site(rows, sites, size)
    if len(found) != len(sites):
        raise SecureSumError("it left out a site's share")
    return {site: share for site, (share,) in found.items()}


def _wrong_share(site: str) -> SecureSumError:
    return SecureSumError(f"a share of the secret of site {site!r} is wrong; run another round")
