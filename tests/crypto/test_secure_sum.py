from dataclasses import replace

import numpy as np
import pytest
import torch

from syftnode.crypto import shamir
from syftnode.crypto.secure_sum import BelowThresholdError, SecureSumError, SumRangeError, SumSite, SumTerms
from syftnode.crypto.secure_sum.masks import public_key
from syftnode.crypto.stream import BLOCK
from tests.crypto.sums import STAGES, Parties, random_inputs


def assert_sum_of(sites, inputs, result):
    plain = sum(inputs[site][0][0].astype(np.float64) * inputs[site][1] for site in sites)
    assert np.abs(result[0] - plain).max() <= len(sites) * 2.0**-25
    assert result[1] == sum(inputs[site][1] for site in sites)


@pytest.mark.parametrize(("sites", "length"), [("ab", 2 * BLOCK + 5), ("cab", 1), ("abcdefg", BLOCK - 2)])
def test_the_sum_is_within_the_stated_quantisation(sites, length):
    inputs = random_inputs(sites, length)
    assert_sum_of(sites, inputs, Parties(inputs).total())


def test_arrays_of_any_shape_and_order_are_taken_end_to_end():
    arrays = [np.arange(6.0).reshape(2, 3).T, np.zeros(0, np.float32), np.array(-0.5, np.float16)]
    total, weight = Parties({"a": (arrays, 1), "b": (arrays, 3)}).total()
    assert (total / weight).tolist() == [0, 3, 1, 4, 2, 5, -0.5]


@pytest.mark.parametrize("stage", STAGES)
def test_a_drop_at_each_stage_gives_the_survivors_sum_or_an_abort(stage):
    inputs = random_inputs("abcde")
    counted = "abcde" if stage in ("confirm", "reveal") else "bde"
    assert_sum_of(counted, inputs, Parties(inputs, dict.fromkeys("ac", stage)).total())
    with pytest.raises(BelowThresholdError, match="only 2 of 5"):
        Parties(inputs, dict.fromkeys("acd", stage)).total()


def test_drops_at_all_stages_of_one_round():
    inputs = random_inputs("abcdefghijk")
    assert_sum_of("defghijk", inputs, Parties(inputs, dict(zip("abcde", STAGES, strict=True))).total())


def test_no_seed_repeats_a_mask_or_share():
    runs = []
    for _ in range(2):
        torch.manual_seed(0)
        np.random.seed(0)
        runs.append(Parties({site: ([np.zeros(4096)], 1) for site in "abc"}).reveal())
    assert not (runs[0].masked["a"] == runs[1].masked["a"]).any()
    assert not set(runs[0].reveals["a"]) & set(runs[1].reveals["a"])
    assert abs(np.unpackbits(runs[0].masked["a"].view(np.uint8)).mean() - 0.5) < 0.01


@pytest.mark.parametrize("sign", [1, -1])
def test_the_edge_of_the_range_adds_up_without_wrapping(sign):
    edge = sign * (2.0**37 - 2.0**-10)
    assert Parties({site: ([np.array([edge])], 1) for site in "abcd"}).total()[0].tolist() == [4 * edge]


@pytest.mark.parametrize(
    ("value", "weight"),
    [(2.0**37, 1), (-(2.0**37), 1), (2.0**27, 1024), (np.nan, 1), (np.inf, 1), (1e308, 9), (1, 0), (1, -1), (1, 1.5)],
)
def test_what_could_wrap_is_refused_and_not_clipped(value, weight):
    with pytest.raises(SumRangeError):
        Parties({site: ([np.array([0.0, value])], weight) for site in "abcd"}).total()


def test_a_reveal_holds_one_secret_of_each_site_and_happens_once():
    parties = Parties(random_inputs("abcde"), {"e": "mask"}).reveal()
    shares = {parties.terms.points[name]: dict(rows) for name, rows in parties.reveals.items()}
    for site, _, mask_key, _ in parties.roster:
        secret = shamir.Combiner(shares).combine({point: held[site] for point, held in shares.items()})
        assert (public_key(secret) == mask_key) == (site == "e")
    with pytest.raises(SecureSumError, match="it is over"):
        parties.sites["a"].reveal(parties.confirmations)


def test_two_stories_of_who_dropped_reveal_nothing():
    parties = Parties(random_inputs("abcde")).mask()
    told = {site: tuple("abcde" if site in "ab" else "abcd") for site in "abcd"}
    signed = {site: parties.sites[site].confirm(story) for site, story in told.items()}
    with pytest.raises(BelowThresholdError):
        parties.sites["a"].reveal([(site, signed[site]) for site in "ab"])
    with pytest.raises(SecureSumError, match="did not sign"):
        parties.sites["c"].reveal([(site, signed[site]) for site in "bcd"])
    with pytest.raises(SecureSumError, match="twice"):
        parties.sites["d"].reveal([(site, signed[site]) for site in "cdd"])


@pytest.mark.parametrize("survivors", [("a", "b"), ("b", "c", "d"), ("a", "a", "b"), ("a", "b", "z"), "abc", None])
def test_a_site_confirms_only_a_sound_list(survivors):
    site = Parties(random_inputs("abcde")).mask().sites["a"]
    with pytest.raises(SecureSumError):
        site.confirm(survivors)
    with pytest.raises(SecureSumError, match="it is over"):
        site.confirm(tuple("abcde"))


@pytest.mark.parametrize(
    "change", [{"job": "other"}, {"round": 2}, {"sites": tuple("abcz")}, {"threshold": 4}, {"fraction_bits": 8}]
)
def test_keys_signed_under_other_terms_are_refused(change):
    parties = Parties(random_inputs("abcd")).advertise()
    other = SumSite(replace(parties.terms, **change), "b", parties.keys["b"].sign, parties.verify).advertise()
    with pytest.raises(SecureSumError, match="'b' did not sign the round keys"):
        parties.sites["a"].share([("b", *other) if row[0] == "b" else row for row in parties.roster])


def test_changed_reflected_or_too_few_shares_are_refused():
    parties = Parties(random_inputs("abcd")).share()
    inputs, mail = parties.inputs, parties.mail
    with pytest.raises(SecureSumError, match="were changed"):
        parties.sites["a"].mask([(site, bytes(len(sealed))) for site, sealed in mail["a"]], *inputs["a"])
    with pytest.raises(SecureSumError, match="were changed"):
        parties.sites["b"].mask([("a", dict(mail["a"])["b"]), *mail["b"][1:]], *inputs["b"])
    with pytest.raises(BelowThresholdError):
        parties.sites["c"].mask(mail["c"][:1], *inputs["c"])


@pytest.mark.parametrize("owner", "ae")
def test_a_wrong_share_raises_rather_than_giving_a_wrong_sum(owner):
    parties = Parties(random_inputs("abcde"), {"e": "mask"}).reveal()
    wrong = [(site, b"\0" + b"\7" * 32 if site == owner else share) for site, share in parties.reveals["a"]]
    with pytest.raises(SecureSumError, match="run another round"):
        parties.coordinator.finish(parties.reveals | {"a": wrong})


def test_a_malformed_answer_drops_only_its_site():
    parties = Parties(random_inputs("abcde"))
    adverts = {name: site.advertise() for name, site in parties.sites.items()}
    roster = parties.coordinator.collect_keys(adverts | {"a": (1, 2), "b": adverts["c"]})
    assert [row[0] for row in roster] == list("cde")
    assert list(parties.coordinator.refused) == ["a", "b"]


def test_the_coordinator_refuses_a_second_or_misshapen_vector():
    parties = Parties(random_inputs("abc")).share()
    words = parties.sites["a"].mask(parties.mail["a"], *parties.inputs["a"])
    parties.coordinator.add("a", words)
    for site, vector in [("a", words), ("z", words), ("b", words[:1]), ("b", words.view(np.float64))]:
        with pytest.raises(SecureSumError):
            parties.coordinator.add(site, vector)


def test_stages_are_refused_out_of_order():
    parties = Parties(random_inputs("abc")).advertise()
    site, coordinator = parties.sites["a"], parties.coordinator
    for call in (site.advertise, lambda: site.reveal(()), lambda: site.confirm(()), coordinator.close_inputs):
        with pytest.raises(SecureSumError, match="its next stage is"):
            call()


@pytest.mark.parametrize(("sites", "threshold"), [("a", 1), ("ab", 1), ("abcd", 2), ("abc", 4), ("aab", 2)])
def test_unsafe_terms_are_refused(sites, threshold):
    with pytest.raises(SecureSumError):
        SumTerms("job", 0, tuple(sites), threshold, 1)


def test_a_site_that_fears_collusion_needs_a_higher_threshold():
    parties = Parties(random_inputs("abcde"))
    with pytest.raises(SecureSumError, match="must be from 4 to 5"):
        SumSite(parties.terms, "a", parties.keys["a"].sign, parties.verify, colluders=1)
