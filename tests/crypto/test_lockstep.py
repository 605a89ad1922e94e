import numpy as np
import pytest

from syftnode.crypto.secure_sum import SecureSumError
from syftnode.crypto.secure_sum.lockstep import Member, Roster, added
from syftnode.privacy.secure_sum import Keys
from syftnode.stats.rounds import _decoded, _encoded

KEYS = {name: Keys.from_secret(name.encode()) for name in "abc"}
IDENTITIES = {name: each.public for name, each in KEYS.items()}


def joined(subject=b"fit"):
    members = [Member(subject, name, each.sign) for name, each in KEYS.items()]
    roster = Roster(subject, IDENTITIES, [each.advert for each in members])
    for each in members:
        each.join(roster)
    return members, roster


def test_masks_cancel_exactly_and_hide_each_site():
    members, _ = joined()
    values = np.array([[1e40, -3e-30, 0, 1], [-1e40, 1e-30, 0, np.nan], [0.1, 0, 0, np.nan]])
    masked = [each.masked(0, _encoded(own, False)) for each, own in zip(members, values, strict=True)]
    np.testing.assert_array_equal(_decoded(added(masked), 3, False), [0.1, -3e-30 + 1e-30, 0, np.nan])
    counts = [each.masked(1, _encoded(np.array([-5, 0, 2**40]), True)) for each in members]
    assert _decoded(added(counts), 3, True).tolist() == [-15, 0, 3 * 2**40]

    zeros = [[each.masked(number, bytes(4096)) for each in members] for number in range(2)]
    for seen in (zeros[0][0], added(zeros[0][:2]), added([*zeros[0][:2], zeros[1][2]])):
        assert 0.47 < np.unpackbits(np.frombuffer(seen, np.uint8)).mean() < 0.53


def test_a_message_counts_only_for_its_site_round_and_run():
    (members, roster), (others, _) = joined(), joined()
    signed = [each.signed(0, b"sums") for each in members]
    assert roster.opened(0, signed) == [b"sums"] * 3
    for number, forged in [
        (1, signed),
        (0, signed[::-1]),
        (0, signed[:2]),
        (0, [*signed[:2], (b"other", signed[2][1])]),
        (0, [*signed[:2], others[2].signed(0, b"sums")]),
    ]:
        with pytest.raises(SecureSumError):
            roster.opened(number, forged)


def test_a_roster_needs_every_sites_own_keys_for_this_analysis():
    members, _ = joined()
    adverts = [each.advert for each in members]
    for last in (Member(b"fit", "c", KEYS["a"].sign), Member(b"another", "c", KEYS["c"].sign)):
        with pytest.raises(SecureSumError, match="did not sign"):
            Roster(b"fit", IDENTITIES, [*adverts[:2], last.advert])
    with pytest.raises(SecureSumError, match="own keys"):
        Member(b"fit", "a", KEYS["a"].sign).join(Roster(b"fit", IDENTITIES, adverts))
