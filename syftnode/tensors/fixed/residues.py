"""Integers of up to 256 bits, each held as its residues modulo 13 primes (the Chinese remainder theorem).

Sums and products work on each residue alone, in int64. Beside the residues runs a float64 tensor that bounds each
element's magnitude, so a result that could wrap is noticed. Division and comparison rebuild the integers.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch

from syftnode.ops import internals
from syftnode.ops.allowlist import Operator
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import LimitError, OperatorNotAllowedError, RangeError
from syftnode.serde.registry import Reader, Tree, Writer, register
from syftnode.tensors.fixed.integers import BACKENDS, IntegerBackend, Integers, aten, overflow
from syftnode.tensors.kind import TensorKind

# The largest primes below 2**21, so that 2**21 products of two residues add up within an int64.
PRIMES = tuple(2**21 - gap for gap in (9, 19, 21, 55, 61, 69, 105, 111, 121, 129, 139, 159, 165))
_TERMS = 2**21
_NARROW = 2**61  # Three of the primes tell such integers apart.
BITS = 256  # The primes' product has 273, which leaves room for the rounding of magnitudes.

_MODULUS = math.prod(PRIMES)
_WEIGHTS = [_MODULUS // prime * pow(_MODULUS // prime, -1, prime) for prime in PRIMES]
_OPERANDS = {aten.sum.dim_IntList: (0,), aten.cumsum.default: (0,), aten.index_add.default: (0, 3)}
_MOVES = frozenset({"clone", "cat", "index", "copy_", "_unsafe_view"})


def _too_large() -> RangeError:
    return overflow(BITS, "scale the values down, or use fewer digits")


class ResidueTensor(TensorKind):
    """`.child` is a list of tensors that are laid out alike: one for each prime, and then the magnitudes."""

    @classmethod
    def of_parts(cls, parts: Sequence[torch.Tensor]) -> Self:
        layer = cls.like(parts[0])
        layer.child = list(parts)
        return layer

    @classmethod
    def of(cls, values: Any) -> Self:
        """From an int64 tensor, a Python int or an array of those."""
        if isinstance(values, cls):
            return values
        if isinstance(values, torch.Tensor):
            return cls.of_parts([*(values % prime for prime in PRIMES), values.double().abs()])
        array = np.asarray(values, object)
        flat = array.ravel()
        if flat.size and abs(flat).max() >> BITS:
            raise _too_large()
        parts = [*((flat % prime).astype(np.int64) for prime in PRIMES), abs(flat).astype(np.float64)]
        return cls.of_parts([torch.from_numpy(part).view(array.shape) for part in parts])

    @property
    def memory(self) -> Any:
        return self.child[0].untyped_storage()

    def integers(self) -> Any:
        return rebuild(self.child[:-1])

    @classmethod
    def apply(cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not (op.packet in _MOVES or (op.views and op.name != "view.dtype")):
            raise OperatorNotAllowedError(f"{op} is not for the residues of a CRTPrecisionTensor; use that tensor")
        results = []
        for index in range(len(PRIMES) + 1):
            inner, keywords = cls.unwrap(args, kwargs, lambda layer, index=index: layer.child[index])  # type: ignore[misc]
            results.append(op.flatten(op.call(*inner, **keywords)))
        return args[0] if op.writes else op.unflatten([cls.of_parts(parts) for parts in zip(*results, strict=True)])

    def __repr__(self) -> str:  # type: ignore[override]
        return f"ResidueTensor({np.array2string(self.integers(), separator=', ')})"


def rebuild(residues: Sequence[torch.Tensor]) -> Any:
    """An array of the Python ints that have these residues."""
    with internals.pristine():
        arrays = [part.numpy().ravel().astype(object) for part in residues]
    half = _MODULUS // 2
    weighted: Any = sum(map(operator.mul, arrays, _WEIGHTS))
    return ((weighted + half) % _MODULUS - half).reshape(residues[0].shape)


def _rebuild_narrow(residues: Sequence[torch.Tensor]) -> torch.Tensor:
    """Integers below `_NARROW`, from three residues and in int64, by Garner's algorithm. It is far faster."""
    x, modulus = residues[0], PRIMES[0]
    for part, prime in zip(residues[1:3], PRIMES[1:3], strict=True):
        x, modulus = x + (part - x) % prime * pow(modulus, -1, prime) % prime * modulus, modulus * prime
    return torch.where(x > modulus // 2, x - modulus, x)


def exact(x: Integers) -> Any:
    """An array of Python ints, from any integers that are here in the clear."""
    if isinstance(x, ResidueTensor):
        return x.integers()
    return np.array(x.tolist(), object).reshape(x.shape) if isinstance(x, torch.Tensor) else np.array(x, object)


def operands_of(op: Any) -> tuple[int, ...]:
    """Where the integers are among the arguments of an operator that a Holder runs."""
    return _OPERANDS.get(op, (0, 1))


def with_operands(op: Any, args: Sequence[Any], change: Callable[[Any], Any]) -> list[Any]:
    places = operands_of(op)
    return [change(each) if place in places else each for place, each in enumerate(args)]


def magnitudes(op: Any, args: Sequence[Any], magnitude: Callable[[Any], Any]) -> torch.Tensor:
    """A bound on each element of `op(*args)`."""
    return (aten.add.Tensor if op is aten.sub.Tensor else op)(*with_operands(op, args, magnitude))


class ResidueBackend(IntegerBackend):
    divides = readable = True

    def run(self, op: Any, *args: Any) -> Integers:
        wide = with_operands(op, args, ResidueTensor.of)
        if op in (aten.mm.default, aten.bmm.default, aten.convolution.default):
            terms = wide[1].numel() if op is aten.convolution.default else wide[0].shape[-1]
            if terms > _TERMS:
                raise LimitError(f"with storage='crt', a dot product may have {_TERMS:,} terms; split this one")
        sizes = magnitudes(op, wide, lambda x: x.child[-1])
        if (sizes >= 2.0**BITS).any():  # The bounds know nothing of what has cancelled, so measure afresh.
            sizes = magnitudes(op, wide, lambda x: ResidueTensor.of(x.integers()).child[-1])
            if (sizes >= 2.0**BITS).any():
                raise _too_large()
        parts = [
            op(*with_operands(op, wide, lambda x, index=index: x.child[index])) % prime  # type: ignore[misc]
            for index, prime in enumerate(PRIMES)
        ]
        return ResidueTensor.of_parts([*parts, torch.empty_like(parts[0], dtype=torch.float64).copy_(sizes)])

    def truncate(self, x: Integers, divisor: Integers) -> Integers:
        return ResidueTensor.of(nearest(exact(x), exact(divisor)))

    def at_least(self, left: Integers, right: Integers) -> Integers:
        return ResidueTensor.of(torch.tensor(np.asarray(exact(left) >= exact(right))).long())

    def order(self, op: Any, x: Integers, *rest: Any) -> tuple[Integers, Integers]:
        distinct, ranks = np.unique(exact(x).ravel(), return_inverse=True)
        chosen, places = op(torch.from_numpy(ranks).view(x.shape), *rest)
        return ResidueTensor.of(distinct[chosen.numpy()]), ResidueTensor.of(places)

    def require(self, x: Integers, bits: Integers, message: str) -> Integers:
        if not bits.child[0].all():
            raise RangeError(message)
        return x

    def constant(self, like: Integers, values: torch.Tensor) -> Integers:
        return ResidueTensor.of(values)

    def magnitude(self, x: Integers) -> float:
        return BACKENDS[torch.Tensor].magnitude(x.child[-1])

    def floats(self, x: Integers, scale: int) -> torch.Tensor:
        if self.magnitude(x) < _NARROW and scale < _NARROW:
            return _rebuild_narrow(x.child).double() / scale
        return torch.from_numpy((exact(x).ravel() / scale).astype(np.float64)).view(x.shape)


def nearest(numerators: Any, divisors: Any) -> Any:
    """The quotients of arrays of Python ints, with a tie rounded to even."""
    quotients, remainders = numerators // divisors, numerators % divisors
    return quotients + np.asarray(2 * remainders + quotients % 2 > divisors).astype(object)


def _simplify(writer: Writer, layer: ResidueTensor) -> Sequence[Tree]:
    return (writer.value(torch.stack(layer.child[:-1]).int()),)


def _detail(reader: Reader, tree: Tree) -> ResidueTensor:
    residues = reader.value(tree)
    if type(residues) is not torch.Tensor or residues.dtype is not torch.int32 or len(residues) != len(PRIMES):
        raise ValueError("not an int32 tensor with a row for each prime")
    return ResidueTensor.of(rebuild(residues.unbind()))


BACKENDS[ResidueTensor] = ResidueBackend()
register(Code.RESIDUES, ResidueTensor, _simplify, _detail)
