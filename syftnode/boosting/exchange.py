"""The messages of a boosting job. A fit is a generator that yields this site's arrays, and is sent their totals.

The totals are sealed, as `crypto/secure_sum/sealed.py` says. A bin of a histogram may hold one person, whose gradient
would be the same in their bin of every feature, so whoever could read histograms could piece rows together.
"""

import hashlib
from collections.abc import Callable, Generator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

import msgspec
import numpy as np

from syftnode.boosting.specs import Outcome, Spec
from syftnode.crypto.secure_sum import SecureSumError
from syftnode.crypto.secure_sum.lockstep import Member, Roster, Signed
from syftnode.crypto.secure_sum.sealed import Seal, words_added
from syftnode.protocol.errors import AnalysisError, ProtocolError
from syftnode.stats.rounds import raise_refusals

T = TypeVar("T")
Sums = Generator[Sequence[np.ndarray], list[np.ndarray], T]
"""Integers are added as they are, and floats in fixed point, so a total is the same in any order."""

_LIMB_BITS, _LIMBS, _FRACTION_BITS = 56, 4, 96
_UNITS = 2.0 ** (_LIMB_BITS * np.arange(_LIMBS)[::-1] - _FRACTION_BITS)


class _Message(msgspec.Struct, omit_defaults=True):
    """What a site signs in a step."""

    refusal: str | None = None
    dealt: dict[str, bytes] = {}
    prints: bytes = b""
    outcome: Outcome | None = None


def together(parts: Mapping[str, Sums[Any]]) -> Sums[dict[str, Any]]:
    """Each one's result. They share their steps."""
    asked, results = {name: next(each) for name, each in parts.items()}, {}
    while asked:
        totals = iter((yield [array for each in asked.values() for array in each]))
        for name, arrays in list(asked.items()):
            try:
                asked[name] = parts[name].send(list(islice(totals, len(arrays))))
            except StopIteration as end:
                results[name] = end.value
                del asked[name]
    return results


def _words(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind != "f":
        return array.astype(np.int64, copy=False).ravel()
    rest, limbs = array.astype(np.float64).ravel(), []
    if not (np.abs(rest) < _UNITS[0] * 2.0**_LIMB_BITS).all():
        raise AnalysisError("some values are too large to add up; scale the target down")
    for unit in _UNITS:
        limbs.append(np.trunc(rest / unit))
        rest -= limbs[-1] * unit
    return np.concatenate(limbs).astype(np.int64)


def _arrays(words: np.ndarray, like: Sequence[np.ndarray]) -> list[np.ndarray]:
    found = []
    for each in like:
        is_float = each.dtype.kind == "f"
        own, words = np.split(words, [each.size * (_LIMBS if is_float else 1)])
        own = (own.reshape(_LIMBS, -1) * _UNITS[:, None]).sum(0) if is_float else own
        found.append(own.reshape(each.shape))
    return found


def _roster(spec: Spec, subject: bytes, adverts: Any) -> Roster:
    return Roster(_named(subject), spec.sites, adverts)


def _named(subject: bytes) -> bytes:
    return hashlib.sha256(b"boosting" + subject).digest()


def _messages(roster: Roster, number: int, signed: Any) -> list[_Message]:
    try:
        messages = [msgspec.msgpack.decode(each, type=_Message) for each in roster.opened(number, signed)]
    except msgspec.DecodeError:
        raise SecureSumError("a site's message cannot be read; check that the sites run the same release") from None
    refusals = [each.refusal for each in messages]
    if refusals[0] and len(refusals) > 1 == len(set(refusals)):  # No one site is the cause.
        raise AnalysisError(refusals[0].encode("unicode_escape").decode())
    raise_refusals(roster.sites, refusals)
    return messages


class Site:
    """One site's part in one run."""

    def __init__(
        self, spec: Spec, subject: bytes, site: str, fit: Sums[Outcome], sign: Callable[[bytes], bytes]
    ) -> None:
        self._spec, self._subject, self._site, self._fit = spec, subject, site, fit
        self._member = Member(_named(subject), site, sign)
        self.advert = self._member.advert
        self._number, self._asked, self._is_over = -1, list[np.ndarray](), False

    def answer(self, given: Any) -> tuple[Signed, bytes]:
        """`given` has every site's advert at first. After that it has their messages, and their words' total."""
        if self._is_over:
            raise ProtocolError("this boosting job has had its last step")
        self._is_over = True  # unless this step ends in a sum
        try:
            message, words = self._join(given) if self._number < 0 else self._next(self._totals(given))
        except SecureSumError as error:
            raise ProtocolError(str(error)) from None
        self._number += 1
        self._is_over = bool(message.refusal or message.outcome)
        return self._member.signed(self._number, msgspec.msgpack.encode(message)), words

    def _join(self, adverts: Any) -> tuple[_Message, bytes]:
        self._roster = _roster(self._spec, self._subject, adverts)
        self._member.join(self._roster)
        self._seal = Seal(self._member, self._site, self._roster.sites[0])
        return _Message(dealt=self._seal.deal()), b""

    def _totals(self, given: Any) -> list[np.ndarray] | None:
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise SecureSumError("a step needs the sites' messages, and the total of their words")
        messages = _messages(self._roster, self._number, given[0])
        if not self._number:
            self._seal.take(messages[0].dealt)
            return None
        return _arrays(self._seal.opened(self._number, given[1], [each.prints for each in messages]), self._asked)

    def _next(self, totals: list[np.ndarray] | None) -> tuple[_Message, bytes]:
        try:
            with np.errstate(all="ignore"):
                self._asked = list(next(self._fit) if totals is None else self._fit.send(totals))
            words, prints = self._seal.sealed(self._number + 1, np.concatenate(list(map(_words, self._asked))))
        except StopIteration as end:
            return _Message(outcome=end.value), b""
        except AnalysisError as error:
            return _Message(refusal=str(error)), b""
        return _Message(prints=prints), words


def relay(spec: Spec, subject: bytes, ask: Callable[[str, Any], list[Any]], most_steps: int) -> Outcome:
    """The coordinator's part. `ask` takes a step at every site."""
    given: Any = ask("start", None)
    roster = _roster(spec, subject, given)
    for number in range(most_steps):
        signed, words = zip(*ask("round", given), strict=True)
        outcomes = [each.outcome for each in _messages(roster, number, signed)]
        if (first := outcomes[0]) and all(each and each.forest == first.forest for each in outcomes):
            return first
        if any(outcomes):
            break
        given = signed, words_added(words)
    raise ProtocolError("the sites did not grow the same trees; check that they run the same release")
