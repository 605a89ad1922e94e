"""A weighted sum of the sites' vectors that shows no single one: Bonawitz et al., "Practical Secure Aggregation for
Privacy-Preserving Machine Learning" (CCS 2017), in its form for active adversaries.

**The adversary** is the coordinator, which carries every message and may drop, change, replay or invent any of them,
together with up to `colluders` of the sites. Each site must know the others' identity keys by some way that does not
pass through the coordinator; otherwise the coordinator can pose as all of them.

**The stages.** Each site answers five calls. After each, the coordinator goes on with those that answered, and aborts
if they are fewer than the threshold.

| | `SumSite` | sends | `SumCoordinator` | hands back |
|---|---|---|---|---|
| 0 | `advertise` | two fresh X25519 keys, signed | `collect_keys` | all keys |
| 1 | `share` | Shamir shares of its two secrets, sealed for each peer | `route_shares` | the shares for each site |
| 2 | `mask` | its vector plus a self mask and a mask per peer | `add`, `close_inputs` | who is in the sum |
| 3 | `confirm` | a signature on who is in the sum | `collect_confirmations` | all signatures |
| 4 | `reveal` | for each peer, a share of one of its two secrets | `finish` | the sum and the total weight |

To remove a site's masks, the coordinator needs both of its secrets. The other sites give it only one: the seed of the
self mask if the site is in the sum, and the secret behind its pair masks if it dropped out.

**Who learns what.** The coordinator learns who took part, and the weighted sum and total weight of at least
`threshold - colluders` honest sites. A site learns who took part. Whoever sees the sum and all inputs but one knows
that one: with two sites, each can work out the other's. Two sums over different sites give away their difference, so
a site must start only one `SumSite` for a job and round.

**What is not promised.** A dishonest site can add any vector it likes, and nobody can tell. Masks that fail to cancel,
as after a wrong share, are noticed except with a chance of 2^-64.

**Precision and range** are stated in `encoding`.
"""

from syftnode.crypto.secure_sum.coordinator import SumCoordinator
from syftnode.crypto.secure_sum.errors import BelowThresholdError, SecureSumError, SumRangeError
from syftnode.crypto.secure_sum.site import SumSite
from syftnode.crypto.secure_sum.terms import SumTerms, safe_threshold

__all__ = [
    "BelowThresholdError",
    "SecureSumError",
    "SumCoordinator",
    "SumRangeError",
    "SumSite",
    "SumTerms",
    "safe_threshold",
]
