"""A site's side of one secure sum. It trusts nothing that it is handed."""

import secrets
from collections.abc import Sequence

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from syftnode.crypto import shamir
from syftnode.crypto.secure_sum.encoding import encode
from syftnode.crypto.secure_sum.errors import SecureSumError
from syftnode.crypto.secure_sum.masks import agree, apply_masks, pair_mask, public_key
from syftnode.crypto.secure_sum.stages import Stages
from syftnode.crypto.secure_sum.terms import SEALED_BYTES, Advert, BySite, Roster, Sign, SumTerms, Verify, by_site
from syftnode.crypto.stream import KEY_BYTES

_NONCE = bytes(12)  # a sealing key is for one direction between two sites, and seals one message


class SumSite:
    """`colluders` is the site's own choice: how many of the other sites may be on the coordinator's side."""

    def __init__(self, terms: SumTerms, name: str, sign: Sign, verify: Verify, colluders: int = 0) -> None:
        if name not in terms.points:
            raise SecureSumError(f"site {name!r} is not among the sites of this secure sum")
        terms.check_threshold(colluders)
        self._terms, self._name, self._sign, self._verify = terms, name, sign, verify
        self._stages = Stages("advertise", "share", "mask", "confirm", "reveal")
        self._seal_secret, self._mask_secret, self._seed = (secrets.token_bytes(KEY_BYTES) for _ in range(3))
        self._keys = public_key(self._seal_secret), public_key(self._mask_secret)
        self._adverts: dict[str, tuple[bytes, ...]] = {}
        self._held: dict[str, bytes] = {}  # by site, a share of its seed followed by one of its mask secret
        self._survivors: set[str] = set()
        self._outcome = b""

    def advertise(self) -> Advert:
        with self._stages.run("advertise"):
            return *self._keys, self._sign(self._terms.statement("keys", self._name, *self._keys))

    def share(self, roster: Roster) -> BySite:
        """Sealed shares, by the site that each is for."""
        with self._stages.run("share"):
            terms = self._terms
            adverts = self._adverts = by_site(roster, terms.points, KEY_BYTES, KEY_BYTES, None)
            terms.require_quorum(adverts, "sent keys")
            if adverts.get(self._name, ())[:2] != self._keys:
                raise SecureSumError("the roster does not hold this site's own keys")
            if len({key for advert in adverts.values() for key in advert[:2]}) != 2 * len(adverts):
                raise SecureSumError("the roster holds a key twice")
            for site, (seal_key, mask_key, signature) in adverts.items():
                self._check(site, terms.statement("keys", site, seal_key, mask_key), signature, "round keys")
            points = {site: terms.points[site] for site in adverts}
            seeds = shamir.split(self._seed, terms.threshold, points.values())
            keys = shamir.split(self._mask_secret, terms.threshold, points.values())
            shares = {site: seeds[point] + keys[point] for site, point in points.items()}
            self._held[self._name] = shares.pop(self._name)
            return tuple((to, self._seal(self._name, to).encrypt(_NONCE, pair, None)) for to, pair in shares.items())

    def mask(self, shares: BySite, arrays: Sequence[np.ndarray], weight: int) -> np.ndarray:
        """The arrays' weighted values as masked little-endian uint64 words: `terms.length + 2` of them."""
        with self._stages.run("mask"):
            senders = by_site(shares, self._adverts.keys() - {self._name}, SEALED_BYTES)
            self._terms.require_quorum([self._name, *senders], "sent shares")
            masks = [(self._seed, True)]
            for site, (sealed,) in senders.items():
                try:
                    self._held[site] = self._seal(site, self._name).decrypt(_NONCE, sealed, None)
                except InvalidTag:
                    raise SecureSumError(f"the shares from site {site!r} were changed or misdirected") from None
                masks.append(pair_mask(self._terms, self._name, self._mask_secret, site, self._adverts[site][1]))
            words = encode(self._terms, arrays, weight)
            apply_masks(words, masks)
            return words

    def confirm(self, survivors: Sequence[str]) -> bytes:
        """A signature on the one list of survivors that this site will act on."""
        with self._stages.run("confirm"):
            if not isinstance(survivors, tuple | list):
                raise SecureSumError("the survivors of a secure sum must be a list of sites")
            self._survivors = set(by_site([(site,) for site in survivors], self._held))
            self._terms.require_quorum(self._survivors, "sent a vector")
            if self._name not in self._survivors:
                raise SecureSumError("this site was counted as dropped, so it takes no further part")
            roster = tuple((site, seal, mask, signature) for site, (seal, mask, signature) in self._adverts.items())
            self._outcome = self._terms.outcome(roster, self._held, self._survivors)
            return self._sign(self._outcome)

    def reveal(self, confirmations: BySite) -> BySite:
        """By site: a share of its seed if it survived, and of its mask secret if it did not."""
        with self._stages.run("reveal"):
            signatures = by_site(confirmations, self._survivors, None)
            self._terms.require_quorum(signatures, "confirmed the survivors")
            for site, (signature,) in signatures.items():
                self._check(site, self._outcome, signature, "list of survivors")
            held, self._held, cut = self._held, {}, shamir.SHARE_BYTES
            return tuple((site, pair[:cut] if site in self._survivors else pair[cut:]) for site, pair in held.items())

    def _seal(self, sender: str, recipient: str) -> ChaCha20Poly1305:
        peer_key = self._adverts[recipient if sender == self._name else sender][0]
        return ChaCha20Poly1305(agree(self._seal_secret, peer_key, self._terms.statement("seal", sender, recipient)))

    def _check(self, site: str, statement: bytes, signature: bytes, what: str) -> None:
        if self._verify(site, statement, signature) is not True:
            raise SecureSumError(
                f"site {site!r} did not sign the {what} that this site was shown, for this job, round and list of "
                "sites; check that the sites know each other's identities"
            )
