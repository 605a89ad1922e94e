"""What all steps have in common: limits on their settings, and their draws.

No step looks at a pixel to choose what to do, or lets one row's pixels reach another row. So all are fit for DP-SGD.
"""

import math
from collections.abc import Iterable
from typing import Annotated, ClassVar

import msgspec
import torch
from msgspec import Meta

from syftnode.training.augmentation.images import Images

Tensor = torch.Tensor

MAX_SIDE = 1 << 14
_TRIES = 10

# msgspec checks these when an augmentation arrives.
Side = Annotated[int, Meta(ge=1, le=MAX_SIDE)]
Size = tuple[Side, Side]
Number = Annotated[float, Meta(ge=-1e12, le=1e12)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Positive = Annotated[float, Meta(ge=1e-12, le=1e12)]
Share = Annotated[float, Meta(ge=0, le=1)]
Channels = Annotated[tuple[Number, ...], Meta(max_length=1024)]


class Step(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="step", tag=True):
    words: ClassVar[str] = ""

    @property
    def draws(self) -> bool:
        return False

    def centred(self) -> tuple["Step", ...]:
        """For a step that draws, those that give images of the same size with no draw."""
        return ()

    def __call__(self, images: Images) -> Images:
        """The given tensors are never written to. There may be no rows."""
        raise NotImplementedError


class RandomStep(Step, frozen=True):
    @property
    def draws(self) -> bool:
        return True


def run(steps: Iterable[Step], images: Images) -> Images:
    for step in steps:
        images = step(images)
    return images


def uniform(bounds: tuple[float, float], *shape: int) -> Tensor:
    low, high = bounds
    return torch.zeros(shape, dtype=torch.float64).uniform_(min(low, high), max(low, high))


def up_to(highest: Tensor) -> Tensor:
    """For each entry, a whole number from 0 to it."""
    return (uniform((0, 1), *highest.shape) * (highest + 1)).long()


def boxes(
    rows: int,
    size: tuple[int, int],
    area: tuple[float, float],
    aspect: tuple[float, float],
    sides: tuple[int, int, int],
    otherwise: tuple[int, int, int, int],
) -> list[list[int]]:
    """For each row the top, left, height and width of a box: the first of a few tries that fits, or `otherwise`.

    `area` is a share of the image, and `aspect` is width over height. `sides` has the least side, the greatest height
    and the greatest width.
    """
    pixels = uniform(area, rows, _TRIES) * math.prod(size)
    ratio = uniform((math.log(aspect[0]), math.log(aspect[1])), rows, _TRIES).exp()
    tried = torch.stack([pixels / ratio, pixels * ratio], 2).sqrt().round().long()
    fits = ((tried >= sides[0]) & (tried <= torch.tensor(sides[1:]))).all(2)
    chosen = tried[torch.arange(rows), fits.byte().argmax(1)]
    found = torch.cat([up_to(torch.tensor(size) - chosen), chosen], 1)
    return torch.where(fits.any(1, keepdim=True), found, torch.tensor(otherwise)).tolist()
