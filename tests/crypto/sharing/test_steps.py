"""Steps and keys that must be refused."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from syftnode.crypto.sharing import keys, steps
from syftnode.crypto.sharing.errors import StepError
from syftnode.crypto.sharing.party import ProtocolRun
from syftnode.crypto.sharing.steps import Operand, Step
from syftnode.crypto.stream import random_words
from tests.crypto.sharing.parties import seated

X, CUBE = Operand("x", (2, 3), (3, 1), 0), Operand("x", (1, 2, 3), (6, 3, 1), 0)


@pytest.mark.parametrize(
    ("name", "args", "inputs"),
    [
        ("reveal", (), (X,)),
        ("open", (), ()),
        ("open", (1,), (X,)),
        ("open", (), (X._replace(offset=1),)),
        ("open", (), (X._replace(strides=(4, 1)),)),
        ("open", (), (X._replace(strides=(1,)),)),
        ("open", (), (X._replace(strides=(-3, 1)),)),
        ("open", (), (Operand("x", (2**20, 2**20), (0, 0), 0),)),
        ("open", (), (Operand("x", (1,) * 31, (0,) * 31, 0),)),
        ("constant", (np.ones(2),), ()),
        ("combine", ((1, 1), np.array(0)), (X,)),
        ("combine", ((0.5,), np.array(0)), (X,)),
        ("scale", (np.arange(2),), (X,)),
        ("sum", ((0, 0),), (X,)),
        ("sum", ((2,),), (X,)),
        ("cumsum", (-1,), (X,)),
        ("take", (np.array([3]),), (X,)),
        ("take", (np.array([-1]),), (X,)),
        ("put", (np.array([0, 1]), 2), (X,)),
        ("place", ((((2, 3), (3, 1), 1),), 6), (X,)),
        ("spread", (((3, 2), (1, 1), 0), 6), (X,)),
        ("multiply", (61,), (X, X)),
        ("multiply", (0,), (X,)),
        ("matmul", (None, None, 0), (CUBE, CUBE)),
        ("matmul", (None, ((3, 3), (3, 1), (1, 3, 3)), 0), (CUBE, CUBE)),
        ("matmul", (None, ((3, 2), (1, 3), (1, 3, 3)), 0), (CUBE, CUBE)),
        ("truncate", (np.array(0),), (X,)),
        ("truncate", (np.ones((2, 2, 3), np.int64),), (X,)),
        ("is_negative", (64,), (X,)),
        ("negative", (64,), (X,)),
        ("negative_part", (0,), (X,)),
        ("circuit", (0, (((1, 0),),)), (X,)),
        ("circuit", (2, ()), (X,)),
        ("circuit", (2, ((),)), (X,)),
        ("circuit", (2, (((),),)), (X,)),
        ("circuit", (2, (((1, 1),),)), (X,)),
        ("circuit", (2, (((1, -1),),)), (X,)),
        ("circuit", (2, (((1, 0, 0, 0),),)), (X,)),
        ("circuit", (2, (((0.5, 0),),)), (X,)),
        ("circuit", (2, (((1, 0),),) * 65), (X,)),
        ("circuit", (2, (((1, 0),),)), (X, X)),
        ("is_zero", (True,), (X,)),
        ("bits", (0,), (X,)),
        ("by_bit_length", (np.arange(66)[None],), (X,)),
        ("check", (62, "no"), (X,)),
        ("check", (3, "x" * 501), (X,)),
        ("input", (0, (2,), -1), ()),
    ],
)
def test_a_malformed_step_is_refused(name, args, inputs):
    with pytest.raises(StepError):
        steps.check(Step(name, args, inputs, "y"), [6] * len(inputs))


def begin(party, number, name="multiply", args=(0,), inputs=(X, X)):
    run = ProtocolRun(steps.run(party, number, Step(name, args, inputs, "y"), [random_words(6)] * len(inputs)))
    return run, list(run.advance())


@pytest.mark.parametrize("number", [5, 4, 2**63])
def test_masks_cannot_be_used_twice(number):
    holder = seated(2)[0]
    begin(holder, 5)
    with pytest.raises(StepError, match="only once"):
        begin(holder, number)


def test_parties_that_were_given_different_steps_stop():
    first, second, _ = seated(2)
    run, _ = begin(first, 1)
    _, [(_, words)] = begin(second, 1, "truncate", (np.array(2),), (X,))
    run.deliver(1, words)
    with pytest.raises(StepError, match="same step"):
        list(run.advance())


def test_a_seal_opens_only_what_was_closed_in_that_order():
    key, words = bytes(32), random_words(4)
    sender = keys.Seal(key, 0)
    first, second = sender.close(1, words), sender.close(1, words)
    assert words.tobytes() not in first.tobytes()
    recipient = keys.Seal(key, 0)
    assert [recipient.open(1, each).tolist() for each in (first, second)] == [words.tolist()] * 2
    for seal, number, sealed in [
        (recipient, 1, first),
        (keys.Seal(key, 0), 1, second),
        (keys.Seal(key, 0), 2, first),
        (keys.Seal(key, 1), 1, first),
        (keys.Seal(key, 0), 1, first ^ 1),
    ]:
        with pytest.raises(StepError):
            seal.open(number, sealed)


def test_parties_agree_only_on_the_same_list():
    a, b, c, d = (keys.KeyPair() for _ in range(4))
    publics = [a.public, b.public, c.public]
    assert a.agree(0, publics, b"g")[1] == b.agree(1, publics, b"g")[0] != a.agree(0, publics, b"g")[2]
    assert a.agree(0, publics, b"g")[1] != b.agree(1, [a.public, b.public, d.public], b"g")[0]
    for wrong in ([b.public, a.public], [a.public, a.public], [a.public, bytes(32)], [a.public, b"short"]):
        with pytest.raises(StepError):
            a.agree(0, wrong, b"g")


def test_a_signature_holds_for_one_seat_of_one_group():
    node = Ed25519PrivateKey.generate()
    signer, signature = node.public_key().public_bytes_raw(), node.sign(keys.SIGNED_AS + keys.statement(b"g", 0, b"k"))
    keys.verify(signer, signature, keys.statement(b"g", 0, b"k"))
    for other in ((b"h", 0, b"k"), (b"g", 1, b"k"), (b"g", 0, b"l")):
        with pytest.raises(StepError):
            keys.verify(signer, signature, keys.statement(*other))
