"""Ciphertexts and public keys as values. A private key has no such form."""

from typing import Any

import gmpy2
import torch

from syftnode.crypto.paillier import PublicKey
from syftnode.protocol.codes import Code
from syftnode.serde import fields
from syftnode.serde.registry import Reader, Tree, Writer, register
from syftnode.serde.tensors import read_labels, set_labels, write_labels
from syftnode.tensors.paillier.packing import Cell, Packing
from syftnode.tensors.paillier.tensor import PaillierTensor


def _bytes_for(bits: int) -> int:
    return -(-bits // 8)


def _simplify(writer: Writer, tensor: PaillierTensor) -> Any:
    packing, elements = tensor.packing, tensor.elements()
    wanted: dict[Cell, set[int]] = {}
    for cell, slot in elements:
        wanted.setdefault(cell, set()).add(slot)
    numbers = {cell: number for number, cell in enumerate(wanted)}
    cells = [packing.seal(cell, frozenset(slots)) for cell, slots in wanted.items()]
    size = _bytes_for(2 * packing.key.bits)
    data = b"".join(int(cell.ciphertext).to_bytes(size) for cell in cells)
    places = torch.tensor([numbers[cell] * packing.filled + slot for cell, slot in elements], dtype=torch.int64)
    # One pair of bounds for the whole tensor, which therefore tell less about the factors that were used.
    bound, spill = (max((getattr(cell, name) for cell in cells), default=0) for name in ("bound", "spill"))
    return (
        writer.value(packing.key),
        packing.slot_bits,
        max(bound - 1, 0).bit_length(),
        max(spill - 1, 0).bit_length(),
        writer.data(memoryview(data)),
        writer.value(torch.tensor([cell.top for cell in cells], dtype=torch.uint8)),
        writer.value(torch.empty_like(tensor.child.positions).copy_(places.view(tensor.shape))),
        *write_labels(writer, tensor),
    )


def _plain(value: Any, dtype: torch.dtype) -> torch.Tensor:
    if fields.exactly(torch.Tensor, value).dtype is not dtype:
        raise ValueError("a tensor has the wrong dtype")
    return value


def _detail(
    reader: Reader,
    key: Tree,
    slot_bits: Tree,
    bound_bits: Tree,
    spill_bits: Tree,
    data: Tree,
    tops: Tree,
    places: Tree,
    tags: Tree = None,
    description: Tree = None,
) -> PaillierTensor:
    packing = Packing(fields.exactly(PublicKey, reader.value(key)), fields.count(slot_bits))
    raw, size = reader.data(data), _bytes_for(2 * packing.key.bits)
    top, layout = _plain(reader.value(tops), torch.uint8).flatten().tolist(), _plain(reader.value(places), torch.int64)
    pairs = [divmod(place, packing.filled) for place in layout.flatten().tolist()]
    if not fields.count(bound_bits) <= fields.count(spill_bits) < packing.slot_bits or len(raw) != size * len(top):
        raise ValueError("the bounds or the data do not fit")
    shown: list[set[int]] = [set() for _ in top]
    for number, slot in pairs:
        if number < 0 or not slot <= top[number] <= 2 * packing.filled - 2:
            raise ValueError("an element is outside its ciphertext")
        shown[number].add(slot)
    cells = []
    for number, slots in enumerate(shown):
        ciphertext = gmpy2.mpz(int.from_bytes(raw[number * size : (number + 1) * size]))
        if ciphertext >= packing.key.square or gmpy2.gcd(ciphertext, packing.key.n) != 1:
            raise ValueError("a number is not a ciphertext")
        cells.append(Cell(ciphertext, top[number], 1 << bound_bits, 1 << spill_bits, frozenset(slots)))
    tensor = PaillierTensor.of(packing, [(cells[number], slot) for number, slot in pairs], layout)
    set_labels(tensor, *read_labels(tags, description))
    return tensor


register(Code.PAILLIER, PaillierTensor, _simplify, _detail)
register(
    Code.PAILLIER_KEY,
    PublicKey,
    lambda _, key: (key.n.to_bytes(_bytes_for(key.bits)),),
    lambda _, modulus: PublicKey(int.from_bytes(fields.exactly(bytes, modulus))),
)
