"""The step that rotates, shifts, scales and shears."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal, NamedTuple

import torch
from msgspec import Meta
from torch.nn import functional

from syftnode.training.augmentation.images import Images, as_floats, per_channel, rounded_to
from syftnode.training.augmentation.step import Channels, Number, Positive, RandomStep, Share, uniform

Tensor = torch.Tensor
_Slant = Annotated[float, Meta(ge=-360, le=360)]


class Warps(NamedTuple):
    """For each row. Angles are in degrees, clockwise, and pairs have the horizontal part first."""

    angle: Tensor
    shift: Tensor
    scale: Tensor
    shear: Tensor

    def backwards(self, centre: Tensor) -> Tensor:
        """(rows, 2, 3) matrices from a pixel's column and row, and 1, to where it comes from."""
        cos, sin = self.angle.deg2rad().cos(), self.angle.deg2rad().sin()
        slant = self.shear.deg2rad().tan()
        across, down = torch.stack([cos, sin], 1), torch.stack([-sin, cos], 1)
        down = down + slant[:, 1:] * across
        across = across + slant[:, :1] * down
        linear = torch.stack([across, down], 1) / self.scale.view(-1, 1, 1)
        return torch.cat([linear, centre[:, None] - linear @ (centre + self.shift).unsqueeze(2)], 2)


def _sources(matrices: Tensor, like: Tensor, dtype: torch.dtype) -> Tensor:
    """(rows, 2, height, width): the column and the row that each pixel comes from."""
    down, across = (torch.arange(side, dtype=dtype, device=like.device) for side in like.shape[-2:])
    by_column, by_row, offset = matrices.to(like.device, dtype)[..., None, None].unbind(2)
    return (by_column * across + offset) + by_row * down[:, None]


def _nearest(matrices: Tensor, fill: Sequence[float], tensor: Tensor) -> Tensor:
    height, width = tensor.shape[-2:]
    across, down = _sources(matrices, tensor, torch.float32).round_().unbind(1)
    column, row = across.clamp(0, width - 1), down.clamp(0, height - 1)
    spread = len(tensor), *[1] * (tensor.dim() - 3), height * width
    places = column.long().add_(row.long(), alpha=width).view(spread)
    inside = ((column == across) & (row == down)).view(*spread[:-1], height, width)
    pixels = tensor.flatten(-2)
    found = pixels.gather(-1, places.expand_as(pixels)).view(tensor.shape)
    return torch.where(inside, found, per_channel(fill or (0,), tensor, "the fill"))


def _bilinear(matrices: Tensor, fill: Sequence[float], tensor: Tensor) -> Tensor:
    values, (height, width) = as_floats(tensor), tensor.shape[-2:]
    # grid_sample has the image's outer edges at -1 and 1.
    relative = matrices * torch.tensor([[2 / width], [2 / height]], dtype=torch.float64)
    relative[..., 2] += torch.tensor([1 / width - 1, 1 / height - 1], dtype=torch.float64)
    grid = _sources(relative, tensor, values.dtype).permute(0, 2, 3, 1).contiguous()
    sample = partial(functional.grid_sample, grid=grid, align_corners=False)
    planes = values.unsqueeze(1).flatten(1, -3)
    found = sample(planes).view(tensor.shape)
    if fill:
        cover = sample(torch.ones_like(planes[:, :1])).view(len(tensor), *[1] * (tensor.dim() - 3), height, width)
        background = per_channel(fill, values, "the fill")
        found = found.sub_(background).mul_(cover).add_(background)
    return rounded_to(tensor.dtype, found)


class Affine(RandomStep, frozen=True):
    words = "rotations and warps"
    angle: tuple[Number, Number]
    interpolation: Literal["nearest", "bilinear"]
    fill: Channels
    mask_fill: Number
    centre: tuple[Number, Number] | None
    shift: tuple[Share, Share] = (0, 0)
    """The greatest, as shares of the width and the height."""
    scale: tuple[Positive, Positive] = (1, 1)
    shear: tuple[_Slant, _Slant, _Slant, _Slant] = (0, 0, 0, 0)

    def draw(self, rows: int, size: tuple[int, int]) -> Warps:
        shift = uniform((-1, 1), rows, 2) * torch.tensor([self.shift[0] * size[1], self.shift[1] * size[0]])
        shear = torch.stack([uniform(self.shear[:2], rows), uniform(self.shear[2:], rows)], 1)
        return Warps(uniform(self.angle, rows), shift.round(), uniform(self.scale, rows), shear)

    def __call__(self, images: Images) -> Images:
        height, width = size = images.size
        centre = torch.tensor(self.centre or (width / 2, height / 2), dtype=torch.float64) - 0.5
        matrices = self.draw(images.rows, size).backwards(centre)
        sample = _nearest if self.interpolation == "nearest" else _bilinear
        return images.moved(partial(sample, matrices, self.fill), partial(_nearest, matrices, (self.mask_fill,)))
