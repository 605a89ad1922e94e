"""Rows' or people's gradients for one parameter, kept as factors where those are smaller, and their clipped sum.

A model may be built so that a norm comes out smaller than what is then added. So each norm is of the very values that
are added, or else has a bound on all rounding in it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

Tensor = torch.Tensor

_PIECE = 4096
_MARGIN = 1 + 2 * _PIECE * 2.0**-24
"""Covers the worst rounding in a float32 norm of `_PIECE` values, and in scaling by it."""
_LEAST_SLACK = 2.0**-30
"""A clipped person's products then have sizes that add up to at most 2^15 clips, which float64 can sum accurately."""


class Factors(NamedTuple):
    """For each row, a matrix as a sum of terms. Both have the rows first, and then the terms.

    A linear layer's term is the outer product of `left` and `right`. An embedding's is `right` in the line `left`.
    """

    left: Tensor
    right: Tensor

    @classmethod
    def joined(cls, parts: "Sequence[Factors | None]") -> "Factors | None":
        """Their sum."""
        given = [each for each in parts if each]
        return cls(*(torch.cat(side, 1) for side in zip(*given, strict=True))) if given[1:] else next(iter(given), None)

    def changed(self, change: Callable[[Tensor], Tensor]) -> "Factors":
        return Factors(change(self.left), change(self.right))


class Gradient(NamedTuple):
    """For each row or person, the sum of these three parts, in float32 or wider. It has at least one."""

    shape: torch.Size
    flat: Tensor | None = None
    products: Factors | None = None
    lookups: Factors | None = None

    def first(self, count: int) -> "Gradient":
        factors = (each and each.changed(lambda side: side[:count]) for each in (self.products, self.lookups))
        return Gradient(self.shape, None if self.flat is None else self.flat[:count], *factors)

    def plus(self, other: "Gradient") -> "Gradient":
        flats = [each.flat for each in (self, other) if each.flat is not None]
        flat = flats[0] + flats[1] if flats[1:] else next(iter(flats), None)
        products, lookups = (self.products, other.products), (self.lookups, other.lookups)
        return Gradient(self.shape, flat, Factors.joined(products), Factors.joined(lookups))

    def followed_by(self, other: "Gradient") -> "Gradient":
        """These rows, and then the other's, which has the same parts."""
        flat = None if self.flat is None or other.flat is None else torch.cat([self.flat, other.flat])
        pairs = (self.products, other.products), (self.lookups, other.lookups)
        factors = (one and two and Factors(*map(torch.cat, zip(one, two, strict=True))) for one, two in pairs)
        return Gradient(self.shape, flat, *factors)

    def tensors(self) -> list[Tensor]:
        return [*([] if self.flat is None else [self.flat]), *(self.products or ()), *(self.lookups or ())]

    def is_finite(self) -> Tensor:
        """For each row, whether all its parts have finite norms."""
        parts = (each.flatten(1) for each in self.tensors() if each.is_floating_point())
        return torch.stack(list(map(_square, parts))).isfinite().all(0)

    def by_person(self, shares: Tensor) -> "Gradient":
        """`shares` has a line for each person, with the weight of each of their rows. One that is not finite has 0."""

        def of_people(side: Tensor) -> Tensor:
            return (side.nan_to_num(0, 0, 0) if side.is_floating_point() else side).unflatten(0, shares.shape)

        def weighted(factors: Factors) -> Factors:
            left, right = factors.changed(of_people)
            return Factors(left.flatten(1, 2), (right * shares[..., None, None].to(right.dtype)).flatten(1, 2))

        flat = None if self.flat is None else (shares[:, None].to(self.flat.dtype) @ of_people(self.flat))[:, 0]
        return Gradient(self.shape, flat, *(each and weighted(each) for each in (self.products, self.lookups)))

    def stays_factored(self, rows: int = 1) -> bool:
        """Whether it has one kind of factors alone, which for so many rows together are smaller than their sum.

        Products are worked on in float64, which has the digits and the range to spare only for float32.
        """
        if self.flat is not None or (self.products and self.lookups):
            return False
        if self.lookups:
            return rows * self.lookups.left.shape[1] < self.shape[0]
        assert self.products
        left = self.products.left
        return left.dtype == torch.float32 and 2 * rows * left.shape[1] * sum(self.shape) < self.shape.numel()

    def compact(self) -> "Gradient":
        """The same, with just one part."""
        if not (self.products or self.lookups) or self.stays_factored():
            return self
        if self.products:
            whole = self.products.left.mT @ self.products.right
        elif self.lookups:
            whole = self.lookups.right.new_zeros(len(self.lookups.right), *self.shape)
        if self.lookups:
            _add_lines(whole, *self.lookups)
        return Gradient(self.shape, whole.flatten(1) if self.flat is None else whole.flatten(1).add_(self.flat))

    def row_bytes(self, rows: int) -> int:
        """About what this row needs until it is clipped, if a person has so many."""
        own = sum(each.nbytes for each in self.tensors())
        if self.stays_factored(rows):
            return 3 * own + 4 * self.shape[0] * bool(self.lookups) // rows
        return own + 4 * self.shape.numel() * bool(self.products or self.lookups) // rows


def _add_lines(tables: Tensor, places: Tensor, lines: Tensor) -> Tensor:
    """Adds to each row's table its own lines."""
    starts = torch.arange(len(tables), device=places.device)[:, None] * tables.shape[1]
    tables.view(-1, tables.shape[2]).index_add_(0, (places + starts).flatten(), lines.flatten(0, 1))
    return tables


def _merged(lookups: Factors, size: int) -> Factors:
    """The terms for one line of the table are added up in one of them, and the others become zero.

    It does not sort, which would take a time that depends on the tokens.
    """
    places, lines = lookups
    terms = torch.arange(places.shape[1], dtype=torch.int32, device=places.device).expand_as(places)
    chosen = terms.new_zeros(len(places), size).scatter_(1, places, terms).gather(1, places)
    return Factors(places, _add_lines(lines.new_zeros(lines.shape), chosen, lines))


def _square(flat: Tensor) -> Tensor:
    """Each row's squared norm, in float64."""
    whole = flat.shape[1] // _PIECE
    pieces = [torch.linalg.vector_norm(flat[:, whole * _PIECE :], dim=1, keepdim=True)]
    if whole:
        pieces.append(torch.linalg.vector_norm(flat[:, : whole * _PIECE].unflatten(1, (whole, _PIECE)), dim=2))
    return torch.cat(pieces, 1).double().square().sum(1)


def _square_of_products(products: Factors) -> Tensor:
    """At least each row's squared norm, even if its terms are large and cancel."""
    left, right = products
    inner = (left @ left.mT) * (right @ right.mT)
    roundings = left.shape[2] + right.shape[2] + left.shape[1] ** 2
    sizes = inner.diagonal(dim1=1, dim2=2).sqrt().sum(1)
    return inner.sum((1, 2)) + max(_LEAST_SLACK, roundings * 2.0**-52) * sizes.square()


def _measured(gradient: Gradient) -> tuple[Gradient, Tensor]:
    """The form in which it is added, and its squared norms."""
    shape, flat, products, lookups = gradient.compact()
    if products:
        products = products.changed(lambda side: side.to(torch.float64, memory_format=torch.contiguous_format))
        return Gradient(shape, products=products), _square_of_products(products)
    if lookups:
        lookups = _merged(lookups, shape[0])
        return Gradient(shape, lookups=lookups), _square(lookups.right.flatten(1))
    assert flat is not None
    return Gradient(shape, flat), _square(flat)


def add_clipped(totals: Sequence[Tensor], gradients: Sequence[Gradient], valid: Tensor, clip: float) -> None:
    """Adds each valid person to the flat float64 `totals`, with a norm of at most `clip` over all of them."""
    forms, squares = zip(*map(_measured, gradients), strict=True)
    norms = torch.stack(squares).sum(0).sqrt()
    scales = torch.where(valid & norms.isfinite(), (clip / (norms * _MARGIN)).clamp(max=1), 0)
    # What is not finite is replaced even if there is none, to take equal time.
    for total, (shape, flat, products, lookups) in zip(totals, forms, strict=True):
        if products:
            left, right = products.changed(lambda side: side.nan_to_num_(0, 0, 0))
            total.view(shape).addmm_(left.flatten(0, 1).T, right.mul_(scales[:, None, None]).flatten(0, 1))
        elif lookups:
            lines = lookups.right.nan_to_num_(0, 0, 0).double().mul_(scales[:, None, None])
            total.view(shape).index_add_(0, lookups.left.flatten(), lines.flatten(0, 1))
        else:
            total += scales.to(flat.dtype) @ flat.nan_to_num(0, 0, 0)
