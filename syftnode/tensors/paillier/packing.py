"""Many integers in one Paillier ciphertext, as the signed digits of its plaintext.

A fresh ciphertext fills the lower half of its slots. Values in the same slot of their ciphertexts combine all at once.
Values in different slots are first shifted up to the middle one, for which the upper half leaves room; the other slots
of such a result hold stray sums, so `seal` masks them before it leaves this process.
"""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gmpy2

from syftnode.crypto.paillier import PrivateKey, PublicKey
from syftnode.protocol.errors import EncodingError, RangeError

# Nine values to a 2048-bit ciphertext, each with 78 bits to grow in.
SLOT_BITS = 120
NARROWEST_SLOT = 80

# A mask is this many bits longer than what it hides.
MASK_BITS = 40

# A bound is public, so fresh values get one of three that reveal little: 2**32, 2**48 or 2**64.
_LEAST_BOUND_BITS, _BOUND_STEP = 32, 16

# Bits that must be known to be zero in a plaintext for `decrypt_short` to be safe.
_CHECK_BITS = 128


@dataclass(frozen=True, eq=False, slots=True)
class Cell:
    """One ciphertext, and what is public about its slots."""

    ciphertext: Any
    top: int  # the highest slot in use
    bound: int  # on the size of every value in it, stray or not
    spill: int  # on every slot, with its masks
    shown: frozenset[int] | None = None  # if its randomness is fresh: the slots that are not masked


Element = tuple[Cell, int]  # a cell and a slot

# A plain number, and its place in its operand. Anybody can see which results share a ciphertext, so that follows from
# the places, and never from which numbers are equal.
Number = tuple[int, int]
Term = tuple[Element, Number]  # an element and its factor


@dataclass(frozen=True)
class Packing:
    key: PublicKey
    slot_bits: int = SLOT_BITS

    def __post_init__(self) -> None:
        widest = self.key.bits - 2
        if type(self.slot_bits) is not int or not NARROWEST_SLOT <= self.slot_bits <= widest:
            raise EncodingError(f"with this key, slot_bits must be an integer from {NARROWEST_SLOT} to {widest}")

    @cached_property
    def filled(self) -> int:
        """How many values go in a fresh ciphertext."""
        return ((self.key.bits - 2) // self.slot_bits + 1) // 2

    def _join(self, digits: Iterable[tuple[int, int]]) -> int:
        return sum(digit << slot * self.slot_bits for slot, digit in digits)

    def check(self, top: int, bound: int, spill: int) -> None:
        """Refuse a cell whose slots could run into each other, now or once they are masked."""
        needed = (spill + (bound << MASK_BITS if self.filled > 1 else 0)).bit_length() + 1
        if needed > self.slot_bits or top > 2 * self.filled - 2:
            raise RangeError(
                f"the result could need {needed} bits, and a slot has {self.slot_bits}; "
                "encrypt with a larger slot_bits, or with fewer digits of precision"
            )

    def encrypt(self, values: Sequence[int]) -> list[Element]:
        bits = max(map(abs, values), default=0).bit_length()
        bound = 1 << max(_LEAST_BOUND_BITS, -(-bits // _BOUND_STEP) * _BOUND_STEP)
        self.check(0, bound, bound)
        elements: list[Element] = []
        for start in range(0, len(values), self.filled):
            run = values[start : start + self.filled]
            ciphertext = self.key.encrypt(self._join(enumerate(run)))
            cell = Cell(ciphertext, len(run) - 1, bound, bound, frozenset(range(len(run))))
            elements += [(cell, slot) for slot in range(len(run))]
        return elements

    def decrypt(self, elements: Sequence[Element], private: PrivateKey) -> list[int]:
        if private.public != self.key:
            raise EncodingError("this was encrypted with another key; use the private key that was made with that one")
        digits = {cell: self._digits(cell, private) for cell in {cell for cell, _ in elements}}
        return [digits[cell][slot] for cell, slot in elements]

    def _digits(self, cell: Cell, private: PrivateKey) -> list[int]:
        room, width = private.p.bit_length() - 2, cell.spill.bit_length() + 1
        short = cell.top * self.slot_bits + width < room and (cell.top + 1) * width + _CHECK_BITS < room
        rest = (private.decrypt_short if short else private.decrypt)(cell.ciphertext)
        half, digits = 1 << self.slot_bits - 1, []
        for _ in range(cell.top + 1):
            rest, digit = divmod(rest + half, 2 * half)
            digits.append(digit - half)
        if rest or max(map(abs, digits)) > cell.spill:
            raise EncodingError("a ciphertext is damaged, or was not made as it claims; ask its sender for another")
        return digits

    def combine(self, sums: Iterable[Sequence[Term]]) -> list[Element]:
        """Each sum of multiples. Those that differ only in their slot share the work, and one cell."""
        made: dict[tuple[tuple[Cell, Number], ...], Cell] = {}

        def same_slot(terms: tuple[tuple[Cell, Number], ...]) -> Cell:
            if terms not in made:
                made[terms] = self._weigh([(cell, factor, 0) for cell, (factor, _) in terms])
            return made[terms]

        elements = []
        for terms in sums:
            by_slot: dict[int, list[tuple[Cell, Number]]] = {}
            for (cell, slot), factor in terms:
                by_slot.setdefault(slot, []).append((cell, factor))
            parts = {slot: same_slot(tuple(each)) for slot, each in by_slot.items()}
            if len(parts) == 1:
                ((slot, cell),) = parts.items()
            else:
                slot = self.filled - 1 if parts else 0
                cell = self._weigh([(part, 1, slot - at) for at, part in sorted(parts.items())])
            elements.append((cell, slot))
        return elements

    def _weigh(self, terms: Sequence[tuple[Cell, int, int]]) -> Cell:
        """The sum of the cells, each times its factor and moved up by some slots. The furthest moves come first."""
        top = max((cell.top + shift for cell, _, shift in terms), default=0)
        bound = sum(cell.bound * abs(factor) for cell, factor, _ in terms)
        spill = sum(cell.spill * abs(factor) for cell, factor, _ in terms)
        self.check(top, bound, spill)
        total, square = gmpy2.mpz(1), self.key.square
        for position, (cell, factor, shift) in enumerate(terms):
            total = total * (cell.ciphertext if factor == 1 else gmpy2.powmod(cell.ciphertext, factor, square)) % square
            if further := shift - (terms[position + 1][2] if position + 1 < len(terms) else 0):
                total = gmpy2.powmod(total, 1 << further * self.slot_bits, square)
        return Cell(total, top, bound, spill)

    def add_plain(self, elements: Sequence[Element], numbers: Sequence[Number]) -> list[Element]:
        groups: list[tuple[Cell, dict[int, Number]]] = []
        latest: dict[Cell, int] = {}
        places = []
        for (cell, slot), number in zip(elements, numbers, strict=True):
            if cell not in latest or groups[latest[cell]][1].get(slot, number) != number:
                latest[cell] = len(groups)
                groups.append((cell, {}))
            groups[latest[cell]][1][slot] = number
            places.append((latest[cell], slot))
        # One figure for all, so that no cell's bound singles a value out.
        most = max((abs(value) for value, _ in numbers), default=0)
        cells = []
        for cell, digits in groups:
            self.check(cell.top, cell.bound + most, cell.spill + most)
            added = self._join((slot, value) for slot, (value, _) in digits.items())
            ciphertext = cell.ciphertext * self.key.encode(added) % self.key.square
            cells.append(Cell(ciphertext, cell.top, cell.bound + most, cell.spill + most))
        return [(cells[group], slot) for group, slot in places]

    def seal(self, cell: Cell, slots: frozenset[int]) -> Cell:
        """A cell from which the key's owner can read these slots and no more."""
        if cell.shown == slots:
            return cell
        reach = cell.bound << MASK_BITS
        masks = [(slot, secrets.randbelow(2 * reach + 1) - reach) for slot in range(cell.top + 1) if slot not in slots]
        spill = cell.spill + (reach if masks else 0)
        if spill.bit_length() >= self.slot_bits:
            raise RangeError("a slot has no room left for a mask; send the whole tensor, or use a larger slot_bits")
        ciphertext = cell.ciphertext * self.key.encode(self._join(masks)) % self.key.square
        return Cell(self.key.refresh(ciphertext), cell.top, cell.bound, spill, slots)
