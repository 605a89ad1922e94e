"""PaillierTensor: encrypted integers, on which anybody can compute sums and multiples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch

from syftnode.crypto.paillier import PrivateKey, PublicKey
from syftnode.ops import internals, traits
from syftnode.ops.allowlist import Operator
from syftnode.protocol.errors import EncodingError, PlacementError, RangeError
from syftnode.tensors.decompositions import as_rows, dims_of, reduced_shape
from syftnode.tensors.kind import TensorKind, is_transparent
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.paillier.packing import SLOT_BITS, Element, Number, Packing
from syftnode.tensors.strides import laid_out_as_by_torch

aten = torch.ops.aten


@dataclass(eq=False)
class CiphertextStorage:
    """The storage that a tensor shares with its views."""

    packing: Packing
    elements: list[Element]


@dataclass(eq=False)
class Ciphertexts:
    memory: CiphertextStorage
    positions: torch.Tensor  # of the tensor's elements in that memory

    def __repr__(self) -> str:
        count = len({self.memory.elements[at][0] for at in self.positions.flatten().tolist()})
        return f"{count} ciphertext{'s' * (count != 1)}"


class PaillierTensor(TensorKind):
    """What `tensor.encrypt(public_key)` gives for integers, and puts beneath fixed precision for floats."""

    child: Ciphertexts

    def __new__(cls, child: Ciphertexts) -> Self:
        if not isinstance(child, Ciphertexts):
            raise EncodingError("a PaillierTensor is made by tensor.encrypt(public_key)")
        layer = cls.like(child.positions)
        layer.child = child
        return layer

    @classmethod
    def of(cls, packing: Packing, elements: list[Element], like: torch.Tensor) -> Self:
        """A new tensor of these elements, in row-major order, which is laid out as `like` is if that is dense."""
        positions = torch.empty_like(like, dtype=torch.int64).copy_(torch.arange(len(elements)).view(like.shape))
        return cls(Ciphertexts(CiphertextStorage(packing, elements), positions))

    @classmethod
    def from_integers(cls, integers: torch.Tensor, public_key: PublicKey, slot_bits: int = SLOT_BITS) -> Self:
        if not isinstance(public_key, PublicKey):
            raise EncodingError(f"encrypt() takes the public key from sy.keygen(), not a {type(public_key).__name__}")
        packing, plain = Packing(public_key, slot_bits), _plain(integers)
        return cls.of(packing, packing.encrypt(plain.flatten().tolist()), plain)

    @property
    def packing(self) -> Packing:
        return self.child.memory.packing

    @property
    def public_key(self) -> PublicKey:
        return self.packing.key

    @property
    def memory(self) -> CiphertextStorage:
        return self.child.memory

    def elements(self, shape: Sequence[int] | None = None) -> list[Element]:
        """In row-major order, after broadcasting to the shape."""
        positions, held = self.child.positions, self.child.memory.elements
        return [held[at] for at in (positions if shape is None else positions.expand(shape)).flatten().tolist()]

    def integers(self, private_key: PrivateKey) -> list[int]:
        """The values in row-major order, however large."""
        if not isinstance(private_key, PrivateKey):
            raise EncodingError(f"decrypt() takes the private key from sy.keygen(), not a {type(private_key).__name__}")
        return self.packing.decrypt(self.elements(), private_key)

    def decrypt(self, private_key: PrivateKey, divisor: int = 1) -> torch.Tensor:
        """The values, each divided by `divisor` and rounded, as int64."""
        values = [(2 * value + divisor) // (2 * divisor) for value in self.integers(private_key)]
        if values and not -(2**63) <= min(values) <= max(values) < 2**63:
            raise RangeError("a value does not fit in int64; integers(private_key) gives them all exactly")
        return torch.tensor(values, dtype=torch.int64).view(self.shape)

    @classmethod
    def apply(cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return laid_out_as_by_torch(op, args, kwargs, super().apply(op, args, kwargs))

    def describe_layer(self) -> str:
        return f"PaillierTensor(shape={tuple(self.shape)}, {self.public_key!r})"


def _plain(value: Any) -> torch.Tensor:
    while is_transparent(value):
        value = value.child
    if isinstance(value, PaillierTensor):
        raise EncodingError("Paillier cannot multiply two encrypted values; keep one of them plain")
    if isinstance(value, TensorLayer):
        if isinstance(value, TensorKind):
            raise EncodingError(f"a PaillierTensor does not mix with a {type(value).__name__}; decode that first")
        raise PlacementError("a PaillierTensor here cannot meet a pointer; send() it there, or get() the pointer")
    if isinstance(value, float | complex) or value.is_floating_point() or value.is_complex():
        raise EncodingError("Paillier works on integers; encrypt floats, or fix_precision() first, to use real numbers")
    return value.detach().cpu()


def _table(value: Any, shape: Sequence[int]) -> tuple[list[Number], torch.Tensor]:
    """A plain operand's numbers, and which of them is at each position once it is broadcast to the shape."""
    if isinstance(value, int):
        return [(int(value), 0)], torch.tensor(0).expand(shape)
    plain = _plain(value).expand(shape)
    once = plain[tuple(slice(None if stride else 1) for stride in plain.stride())]
    numbers = [(int(number), place) for place, number in enumerate(once.flatten().tolist())]
    return numbers, torch.arange(len(numbers)).view(once.shape).expand(shape)


def _numbers(value: Any, shape: Sequence[int]) -> list[Number]:
    numbers, places = _table(value, shape)
    return [numbers[place] for place in places.flatten().tolist()]


def _shared_packing(*operands: Any) -> Packing:
    first, *others = (each.packing for each in operands if isinstance(each, PaillierTensor))
    if any(other != first for other in others):
        raise EncodingError("these were encrypted with different keys or slot_bits; encrypt both in the same way")
    return first


def _blank(*operands: Any) -> torch.Tensor:
    shapes = [each.shape for each in operands if isinstance(each, torch.Tensor)]
    return torch.empty(torch.broadcast_shapes(*shapes), dtype=torch.int64)


def _linear(left: Any, right: Any, left_factor: Any, right_factor: Any) -> PaillierTensor:
    packing, blank = _shared_packing(left, right), _blank(left, right)
    pairs = [(each, _numbers(factor, ())[0]) for each, factor in ((left, left_factor), (right, right_factor))]
    (secret, factor), (other, other_factor) = pairs if isinstance(left, PaillierTensor) else reversed(pairs)
    elements = secret.elements(blank.shape)
    if isinstance(other, PaillierTensor):
        both = zip(elements, other.elements(blank.shape), strict=True)
        return PaillierTensor.of(packing, packing.combine(((a, factor), (b, other_factor)) for a, b in both), blank)
    values = [(value * other_factor[0], place) for value, place in _numbers(other, blank.shape)]
    scaled = packing.combine(((element, factor),) for element in elements)
    return PaillierTensor.of(packing, packing.add_plain(scaled, values), blank)


@PaillierTensor.implements(aten.add.Tensor, aten.add.Scalar)
def _add(left: Any, right: Any, alpha: int = 1) -> PaillierTensor:
    return _linear(left, right, 1, alpha)


@PaillierTensor.implements(aten.sub.Tensor, aten.sub.Scalar)
def _sub(left: Any, right: Any, alpha: int = 1) -> PaillierTensor:
    return _linear(left, right, 1, -alpha)


@PaillierTensor.implements(aten.rsub.Tensor, aten.rsub.Scalar)
def _rsub(left: Any, right: Any, alpha: int = 1) -> PaillierTensor:
    return _linear(left, right, -alpha, 1)


@PaillierTensor.implements(aten.mul.Tensor, aten.mul.Scalar)
def _mul(left: Any, right: Any) -> PaillierTensor:
    secret, plain = (left, right) if isinstance(left, PaillierTensor) else (right, left)
    blank = _blank(left, right)
    terms = zip(secret.elements(blank.shape), _numbers(plain, blank.shape), strict=True)
    return PaillierTensor.of(secret.packing, secret.packing.combine((term,) for term in terms), blank)


PaillierTensor.implements(aten.neg.default)(lambda tensor: _mul(tensor, -1))


def _contract(secret: PaillierTensor, plain: Any, shape: Sequence[int]) -> PaillierTensor:
    """The sums of products along the last dimension, where the others broadcast to `shape`."""
    blank, length = torch.empty(tuple(shape), dtype=torch.int64), secret.shape[-1]
    held = secret.memory.elements
    rows = secret.child.positions.expand(*shape, length)
    numbers, factors = _table(plain, (*shape, length))
    places = torch.ones(tuple(shape)).nonzero().tolist()
    sums = (
        [(held[at], numbers[by]) for at, by in zip(rows[(*p,)].tolist(), factors[(*p,)].tolist(), strict=True)]
        for p in places
    )
    return PaillierTensor.of(secret.packing, secret.packing.combine(sums), blank)


def _product(op: Any, left: Any, right: Any) -> PaillierTensor:
    shape = op(*(torch.empty(each.shape, device="meta") for each in (left, right))).shape
    if right.dim() > 1:
        left, right = left.unsqueeze(-2), right.transpose(-1, -2).unsqueeze(-3)
    return _contract(left, right, shape) if isinstance(left, PaillierTensor) else _contract(right, left, shape)


@PaillierTensor.implements(aten.addmm.default)
def _addmm(bias: Any, left: Any, right: Any, beta: int = 1, alpha: int = 1) -> PaillierTensor:
    if not isinstance(right, PaillierTensor):  # A product of two plain tensors could wrap.
        left = _encrypted(left, _shared_packing(bias, left))
    product = left.mm(right)
    return _linear(bias.expand(product.shape), product, beta, alpha)


@PaillierTensor.implements(aten.sum.default, aten.sum.dim_IntList)
def _sum(tensor: PaillierTensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> PaillierTensor:
    if dtype not in (None, torch.int64):
        raise EncodingError(f"a PaillierTensor stays int64, and cannot be summed as {dtype}; decrypt() it first")
    dims = dims_of(tensor, dim)
    shape = reduced_shape(tensor, dims, keepdim)
    rows = as_rows(tensor.child.positions, dims)
    rows = rows.reshape(*shape, rows.shape[-1])
    return _contract(PaillierTensor(Ciphertexts(tensor.memory, rows)), 1, shape)


@PaillierTensor.implements(aten.copy_.default)
def _copy(target: Any, source: Any, non_blocking: bool = False) -> PaillierTensor:
    if not isinstance(target, PaillierTensor):
        raise EncodingError("encrypted values cannot be written into a plain tensor; decrypt() them first")
    positions = target.child.positions.flatten().tolist()
    if len(set(positions)) < len(positions):
        raise EncodingError("several of this tensor's elements share their memory; clone() it before writing to it")
    elements = _encrypted(source, _shared_packing(target, source)).elements(target.shape)
    for at, element in zip(positions, elements, strict=True):
        target.memory.elements[at] = element
    return target


@PaillierTensor.implements(aten.fill_.Tensor, aten.fill_.Scalar)
def _fill(target: Any, value: Any) -> PaillierTensor:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise RangeError("a number that is written into a PaillierTensor must fit in int64; add it instead")
    return _copy(target, torch.tensor(value) if isinstance(value, int | float) else value)


def _encrypted(tensor: torch.Tensor, packing: Packing) -> PaillierTensor:
    if isinstance(tensor, PaillierTensor):
        return tensor
    return PaillierTensor.from_integers(tensor, packing.key, packing.slot_bits)


def _view(op: Any, tensor: PaillierTensor, /, *args: Any, **kwargs: Any) -> Any:
    result = op(tensor.child.positions, *args, **kwargs)
    return internals.tree_map(lambda positions: PaillierTensor(Ciphertexts(tensor.memory, positions)), result)


def _gather(op: Any, source: Any, /, *args: Any, **kwargs: Any) -> PaillierTensor:
    """An operator that copies elements from its first argument, a tensor or a list, by plain indices if any."""
    if PaillierTensor.among(args, kwargs):
        raise EncodingError("an encrypted value cannot be an index; decrypt() it first")
    packing = _shared_packing(*internals.tree_leaves(source))
    held: list[Element] = []

    def number(tensor: torch.Tensor) -> torch.Tensor:
        like = tensor.child.positions if isinstance(tensor, PaillierTensor) else tensor
        copy = PaillierTensor.of(packing, _encrypted(tensor, packing).elements(), like)
        held.extend(copy.memory.elements)
        return copy.child.positions + (len(held) - tensor.numel())

    positions = op(internals.tree_map(number, source), *args, **kwargs)
    return PaillierTensor.of(packing, [held[at] for at in positions.flatten().tolist()], positions)


for _names, _rule in (
    ("mm bmm mv dot", _product),
    (" ".join(traits.VIEWS), _view),
    ("clone cat stack flip roll repeat index.Tensor index_select gather", _gather),
):
    for _operator in map(internals.overload_named, _names.split()):
        PaillierTensor.implements(_operator)(partial(_rule, _operator))
