"""A whole secure sum in one process, with Ed25519 identities."""

import numpy as np
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from syftnode.crypto.secure_sum import SumCoordinator, SumSite, SumTerms, safe_threshold

STAGES = ["advertise", "share", "mask", "confirm", "reveal"]


class Parties:
    """`inputs` maps a site to its arrays and weight. Each stage runs those before it, and leaves its messages here."""

    def __init__(self, inputs, drops=None):
        self.inputs, self.drops = inputs, drops or {}
        self.keys = {site: Ed25519PrivateKey.generate() for site in inputs}
        length = sum(array.size for array in next(iter(inputs.values()))[0])
        self.terms = SumTerms("job", 1, tuple(inputs), safe_threshold(len(inputs)), length)
        self.sites = {site: SumSite(self.terms, site, self.keys[site].sign, self.verify) for site in inputs}
        self.coordinator = SumCoordinator(self.terms, self.verify)

    def verify(self, site, statement, signature):
        try:
            self.keys[site].public_key().verify(signature, statement)
        except InvalidSignature:
            return False
        return True

    def up(self, stage):
        gone = {site for site, at in self.drops.items() if STAGES.index(at) <= STAGES.index(stage)}
        return [(name, site) for name, site in self.sites.items() if name not in gone]

    def advertise(self):
        self.roster = self.coordinator.collect_keys({name: site.advertise() for name, site in self.up("advertise")})
        return self

    def share(self):
        self.advertise()
        self.mail = self.coordinator.route_shares({name: site.share(self.roster) for name, site in self.up("share")})
        return self

    def mask(self):
        self.share()
        self.masked = {name: site.mask(self.mail[name], *self.inputs[name]) for name, site in self.up("mask")}
        for name, words in self.masked.items():
            self.coordinator.add(name, words)
        self.survivors = self.coordinator.close_inputs()
        return self

    def reveal(self):
        self.mask()
        signatures = {name: site.confirm(self.survivors) for name, site in self.up("confirm")}
        self.confirmations = self.coordinator.collect_confirmations(signatures)
        self.reveals = {name: site.reveal(self.confirmations) for name, site in self.up("reveal")}
        return self

    def total(self):
        return self.coordinator.finish(self.reveal().reveals)


def random_inputs(sites, length=50):
    generator = np.random.default_rng(0)
    return {name: ([generator.normal(size=length).astype(np.float32)], 10 + 7 * n) for n, name in enumerate(sites)}
