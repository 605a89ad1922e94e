"""Steps that blur images, add noise to them, or erase parts of them."""

from functools import partial
from typing import Annotated

import torch
from msgspec import Meta

from syftnode.protocol.errors import TrainingError
from syftnode.training.augmentation.framing import extended
from syftnode.training.augmentation.images import Images, as_floats, per_channel, per_row, rounded_to, white
from syftnode.training.augmentation.step import (
    Amount,
    Channels,
    Number,
    Positive,
    RandomStep,
    Share,
    Step,
    boxes,
    uniform,
)

Tensor = torch.Tensor
_Radius = Annotated[int, Meta(ge=0, le=127)]


class GaussianBlur(Step, frozen=True):
    words = "blur"
    radii: tuple[_Radius, _Radius]
    """Down, and across."""
    sigma: tuple[Positive, Positive]

    @property
    def draws(self) -> bool:
        return self.sigma[0] != self.sigma[1]

    def draw(self, rows: int) -> Tensor:
        return uniform(self.sigma, rows) if self.draws else torch.tensor(self.sigma[:1], dtype=torch.float64)

    def _blur(self, sigmas: Tensor, images: Tensor) -> Tensor:
        values = as_floats(images)
        for dim, radius in zip((-2, -1), self.radii, strict=True):
            weights = (-0.5 * (torch.arange(-radius, radius + 1) / sigmas[:, None]) ** 2).softmax(1)
            padded, size = extended(values, dim, radius, radius, "reflect"), values.shape[dim]
            values = torch.zeros_like(values)
            for at, weight in enumerate(weights.unbind(1)):
                values.addcmul_(padded.narrow(dim, at, size), per_row(weight, values))
        return rounded_to(images.dtype, values)

    def __call__(self, images: Images) -> Images:
        return images.coloured(partial(self._blur, self.draw(images.rows)))


class GaussianNoise(RandomStep, frozen=True):
    words = "noise"
    mean: Number
    sigma: Amount
    clip: bool

    def _noisy(self, images: Tensor) -> Tensor:
        if not images.is_floating_point() and images.dtype != torch.uint8:
            raise TrainingError(
                f"GaussianNoise needs floats or uint8, and the images are {images.dtype}; "
                "put v2.ToDtype(torch.float32, scale=True) before it"
            )
        top, is_float = white(images.dtype), images.is_floating_point()
        noise = torch.randn(images.shape, dtype=images.dtype if is_float else torch.float32, device=images.device)
        noise = noise.mul_(self.sigma * top).add_(self.mean * top)
        noisy = (noise if is_float else noise.short()).add_(images)
        return (noisy.clamp_(0, top) if self.clip else noisy).to(images.dtype)

    def __call__(self, images: Images) -> Images:
        return images.coloured(self._noisy)


class Erase(RandomStep, frozen=True):
    words = "erasing"
    area: tuple[Share, Share]
    tallness: tuple[Positive, Positive]
    value: Channels | None
    """None stands for normal noise."""

    def draw(self, rows: int, size: tuple[int, int]) -> list[list[int]]:
        aspect = 1 / self.tallness[1], 1 / self.tallness[0]
        return boxes(rows, size, self.area, aspect, (0, size[0] - 1, size[1] - 1), (0, 0, 0, 0))

    def _erased(self, found: list[list[int]], images: Tensor) -> Tensor:
        value = None if self.value is None else per_channel(self.value, images, "RandomErasing's value")
        images = images.clone()
        for image, (top, left, height, width) in zip(images, found, strict=True):
            box = image[..., top : top + height, left : left + width]
            box.copy_(torch.randn(box.shape, device=box.device) if value is None else value)
        return images

    def __call__(self, images: Images) -> Images:
        return images.coloured(partial(self._erased, self.draw(images.rows, images.size)))
