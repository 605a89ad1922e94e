"""The coordinator's half of a secure sum with the sites' half, on plain vectors and through the real codec."""

import numpy as np
import pytest
import torch

import syftnode as sy
from syftnode import serde
from syftnode.crypto.secure_sum import SumTerms
from syftnode.federated.secure_sum import TooFewSites, secure_sum
from syftnode.privacy.secure_sum import STEPS, Keys, SecureSumSite

KEYS = {name: Keys.from_secret(name.encode()) for name in "abcd"}
PUBLIC = {name: keys.public for name, keys in KEYS.items()}
VECTORS = dict(zip("abcd", np.random.default_rng(0).normal(size=(4, 5)), strict=True))
WEIGHTS = {"a": 1, "b": 20, "c": 300, "d": 4000}
TERMS = SumTerms("totals", 0, tuple("abcd"), 3, 5)


def site(name, vector=None):
    vector = VECTORS[name] if vector is None else vector
    return SecureSumSite(TERMS, name, KEYS[name], PUBLIC, [vector[:2], vector[2:]], WEIGHTS[name], name.encode())


def run(replaced=None, needed=0, **others):
    """`replaced` maps a site and a step to the answer, or the error, that the coordinator gets instead."""
    sites = {name: site(name) for name in "abcd"} | others

    def ask(step, given):
        for name, message in given.items():
            message = serde.deserialize(serde.serialize(message))
            try:
                answer = sites[name].advertise() if step == "start" else sites[name].answer(step, message)
                answer = serde.deserialize(serde.serialize(answer))
            except sy.SyftError as error:
                answer = error
            yield name, (replaced or {}).get((name, step), answer)

    return secure_sum(TERMS, PUBLIC, ask, "start", dict.fromkeys(sites), needed)


def assert_sum_of(names, result):
    assert (result.survivors, result.weight) == (tuple(names), sum(WEIGHTS[name] for name in names))
    assert result.sealed == {name: name.encode() for name in names}
    assert result.dropped.keys() == set("abcd") - set(names)
    np.testing.assert_allclose(result.total, sum(WEIGHTS[name] * VECTORS[name] for name in names), atol=4 * 2**-25)


def test_it_gives_the_weighted_sum():
    assert_sum_of("abcd", run())


@pytest.mark.parametrize("answer", [sy.NodeConnectionError("it has gone"), 7])
@pytest.mark.parametrize("step", ["start", *STEPS])
def test_a_site_may_drop_out_or_answer_nonsense_at_any_step(step, answer):
    assert_sum_of("abcd" if step in ("confirm", "reveal") else "acd", run({("b", step): answer}))


@pytest.mark.parametrize("words", [b"", torch.zeros(3, dtype=torch.int64), torch.zeros(7, requires_grad=True)])
def test_a_malformed_vector_drops_its_site(words):
    assert_sum_of("acd", run({("b", "mask"): {"words": words, "sealed": None}}))


@pytest.mark.parametrize("step", ["start", *STEPS])
def test_below_the_threshold_it_fails_with_every_reason(step):
    with pytest.raises(
        TooFewSites, match=r"needs 3 sites, and has only 2\.\n  Site 'a' failed: off\n  Site 'b' failed"
    ):
        run({(name, step): sy.NodeConnectionError("off") for name in "ab"})


def test_more_sites_than_the_threshold_may_be_needed_until_the_vectors_are_in():
    with pytest.raises(TooFewSites, match="needs 4 sites"):
        run({("b", "mask"): sy.NodeConnectionError("off")}, needed=4)
    assert_sum_of("abcd", run({("b", "confirm"): sy.NodeConnectionError("off")}, needed=4))


def test_a_site_refuses_a_value_that_would_spoil_the_sum():
    result = run(b=site("b", np.full(5, np.nan)))
    assert_sum_of("acd", result)
    assert "not finite" in result.dropped["b"]


@pytest.mark.parametrize("step", ["mask", "reveal", "advertise", "_seal"])
def test_a_site_refuses_a_step_that_is_out_of_order_or_unknown(step):
    with pytest.raises(sy.TrainingError, match=step):
        site("a").answer(step, ())
