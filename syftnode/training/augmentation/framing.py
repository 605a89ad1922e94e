"""Steps that flip, pad, crop and resize. They act on the last two dimensions, so on each slice of a volume alike."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

import torch
from msgspec import Meta
from msgspec.structs import replace
from torch.nn import functional

from syftnode.protocol.errors import TrainingError
from syftnode.training.augmentation.images import Change, Images, as_floats, per_channel, rounded_to
from syftnode.training.augmentation.step import (
    MAX_SIDE,
    Amount,
    Channels,
    Number,
    Positive,
    RandomStep,
    Side,
    Size,
    Step,
    boxes,
    up_to,
)

Tensor = torch.Tensor
PadMode = Literal["constant", "edge", "reflect", "symmetric"]
Interpolation = Literal["nearest", "nearest-exact", "bilinear", "bicubic", "lanczos"]
_Margin = Annotated[int, Meta(ge=0, le=MAX_SIDE)]

# Elsewhere torch's bilinear kernel for bytes is slow, and torchvision goes through floats, which rounds differently.
_HAS_BYTE_KERNEL = torch.backends.cpu.get_cpu_capability() not in ("DEFAULT", "NO AVX", "VSX", "Z VECTOR")


def extended(tensor: Tensor, dim: int, before: int, after: int, mode: PadMode) -> Tensor:
    """With more entries at both ends of one dimension, which are copies of its own."""
    size = tensor.shape[dim]
    places = range(-before, size + after)
    if mode == "edge" or size == 1:
        sources = [min(max(at, 0), size - 1) for at in places]
    else:
        repeated = mode == "symmetric"  # The edge is mirrored too.
        period = 2 * (size - 1 + repeated)
        sources = [min(at % period, period - repeated - at % period) for at in places]
    return tensor.index_select(dim, torch.tensor(sources).to(tensor.device))


def _cut(tensor: Tensor, top: int, left: int, height: int, width: int) -> Tensor:
    return tensor[..., top : top + height, left : left + width]


def _cut_rows(found: Sequence[Sequence[int]], size: tuple[int, int], then: Change, tensor: Tensor) -> Tensor:
    pieces = [then(_cut(tensor[row : row + 1], *box)) for row, box in enumerate(found)]
    return torch.cat(pieces) if pieces else tensor.new_zeros(*tensor.shape[:-2], *size)


class Flip(Step, frozen=True):
    words = "flips"
    dim: Literal[-1, -2]

    def __call__(self, images: Images) -> Images:
        return images.moved(lambda tensor: tensor.flip(self.dim))


class Pad(Step, frozen=True):
    words = "padding"
    sides: tuple[_Margin, _Margin, _Margin, _Margin]
    """Left, right, top and bottom."""
    mode: PadMode = "constant"
    fill: Channels = ()
    mask_fill: Number = 0

    def pad(self, fill: Sequence[float], tensor: Tensor) -> Tensor:
        left, right, top, bottom = self.sides
        if not any(self.sides):
            return tensor
        if self.mode != "constant":
            return extended(extended(tensor, -1, left, right, self.mode), -2, top, bottom, self.mode)
        padded = functional.pad(tensor, self.sides)
        if not any(fill):
            return padded
        inside = functional.pad(torch.ones(tensor.shape[-2:], dtype=torch.bool, device=tensor.device), self.sides)
        return torch.where(inside, padded, per_channel(fill, tensor, "the padding's fill"))

    def __call__(self, images: Images) -> Images:
        return images.moved(partial(self.pad, self.fill), partial(self.pad, (self.mask_fill,)))


class CenterCrop(Step, frozen=True):
    words = "crops"
    size: Size

    def _crop(self, tensor: Tensor) -> Tensor:
        down, across = (max(0, wanted - has) for wanted, has in zip(self.size, tensor.shape[-2:], strict=True))
        tensor = Pad((across // 2, across - across // 2, down // 2, down - down // 2)).pad((), tensor)
        top, left = (round((has - wanted) / 2) for wanted, has in zip(self.size, tensor.shape[-2:], strict=True))
        return _cut(tensor, top, left, *self.size)

    def __call__(self, images: Images) -> Images:
        return images.moved(self._crop)


class RandomCrop(RandomStep, frozen=True):
    words = "crops"
    size: Size
    padding: Pad
    pad_if_needed: bool

    def centred(self) -> tuple[Step, ...]:
        return self.padding, CenterCrop(self.size)

    def padding_for(self, size: tuple[int, int]) -> Pad:
        left, right, top, bottom = self.padding.sides
        down, across = max(0, self.size[0] - size[0] - top - bottom), max(0, self.size[1] - size[1] - left - right)
        if (down or across) and not self.pad_if_needed:
            raise TrainingError(
                f"RandomCrop cannot cut {self.size[0]} by {self.size[1]} pixels from images of {size[0]} by {size[1]}; "
                "give it a smaller size, or pad_if_needed=True"
            )
        return replace(self.padding, sides=(left + across, right + across, top + down, bottom + down))

    def draw(self, rows: int, padded: tuple[int, int]) -> list[list[int]]:
        room = torch.tensor(padded) - torch.tensor(self.size)
        return [[*corner, *self.size] for corner in up_to(room.expand(rows, 2)).tolist()]

    def __call__(self, images: Images) -> Images:
        images = self.padding_for(images.size)(images)
        return images.moved(partial(_cut_rows, self.draw(images.rows, images.size), self.size, lambda piece: piece))


def _resized(size: tuple[int, int], mode: str, antialias: bool, tensor: Tensor) -> Tensor:
    if tensor.shape[-2:] == size:
        return tensor
    is_nearest = mode.startswith("nearest")
    if is_nearest and tensor.dtype not in (torch.uint8, torch.float32):  # A label need not fit a float.
        for dim in (-2, -1):
            places = torch.arange(tensor.shape[dim], dtype=torch.float32, device=tensor.device).view(1, 1, -1)
            tensor = tensor.index_select(dim, functional.interpolate(places, size[dim], mode=mode).flatten().long())
        return tensor
    planes = tensor.unsqueeze(1).flatten(1, -3)
    has_kernel = is_nearest or (tensor.is_cpu and (_HAS_BYTE_KERNEL or mode != "bilinear"))
    planes = planes if tensor.dtype == torch.uint8 and has_kernel else as_floats(planes)
    planes = functional.interpolate(planes, size, mode=mode, antialias=antialias and not is_nearest)
    planes = planes if planes.dtype == tensor.dtype else rounded_to(tensor.dtype, planes)
    return planes.reshape(*tensor.shape[:-2], *size)


class Resize(Step, frozen=True):
    words = "resizing"
    # Not `Size`: msgspec 0.23 crashes the garbage collector on a union of a fixed tuple and a bounded number.
    size: Annotated[tuple[Side, ...], Meta(min_length=2, max_length=2)] | Side | None
    """One number is the shorter side's."""
    longest: Side | None
    interpolation: Interpolation
    antialias: bool

    def __post_init__(self) -> None:
        if not (self.size or self.longest):
            raise TrainingError("Resize needs a size or a max_size")

    def _size_for(self, height: int, width: int) -> tuple[int, int]:
        if isinstance(self.size, tuple):
            return self.size[0], self.size[1]
        short, long = sorted((height, width))
        sides = (self.size, int(self.size * long / short)) if self.size else (short, long)
        if self.longest and (sides[1] > self.longest or not self.size):
            sides = max(1, int(self.longest * sides[0] / sides[1])), self.longest
        return sides if height <= width else (sides[1], sides[0])

    def of_images(self, tensor: Tensor) -> Tensor:
        return _resized(self._size_for(*tensor.shape[-2:]), self.interpolation, self.antialias, tensor)

    def of_masks(self, tensor: Tensor) -> Tensor:
        mode = "nearest-exact" if self.interpolation == "nearest-exact" else "nearest"
        return _resized(self._size_for(*tensor.shape[-2:]), mode, False, tensor)

    def __call__(self, images: Images) -> Images:
        return images.moved(self.of_images, self.of_masks)


class RandomResizedCrop(RandomStep, frozen=True):
    words = "crops"
    size: Size
    area: tuple[Amount, Amount]
    aspect: tuple[Positive, Positive]
    interpolation: Interpolation
    antialias: bool

    def centred(self) -> tuple[Resize]:
        return (Resize(self.size, None, self.interpolation, self.antialias),)

    def draw(self, rows: int, size: tuple[int, int]) -> list[list[int]]:
        height = max(1, min(size[0], round(size[1] / min(self.aspect))))
        width = max(1, min(size[1], round(size[0] * max(self.aspect))))
        middle = (size[0] - height) // 2, (size[1] - width) // 2, height, width
        return boxes(rows, size, self.area, self.aspect, (1, *size), middle)

    def __call__(self, images: Images) -> Images:
        cut, (resize,) = partial(_cut_rows, self.draw(images.rows, images.size), self.size), self.centred()
        return images.moved(partial(cut, resize.of_images), partial(cut, resize.of_masks))
