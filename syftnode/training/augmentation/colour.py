"""Steps that change colours. Floats are taken to run from 0 to 1."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import torch
from msgspec import Meta

from syftnode.protocol.errors import TrainingError
from syftnode.training.augmentation.images import Images, as_floats, per_row, rows_of, white
from syftnode.training.augmentation.step import Amount, RandomStep, Step, uniform
from syftnode.training.augmentation.values import rescaled

Tensor = torch.Tensor
_Turn = Annotated[float, Meta(ge=-0.5, le=0.5)]


def _is_grey(images: Tensor) -> bool:
    if images.shape[1] not in (1, 3):
        raise TrainingError(
            f"ColorJitter and Grayscale need images of 1 or 3 channels, and these have {images.shape[1]}; "
            "leave them out, or write a function of the batch instead"
        )
    return images.shape[1] == 1


def _luma(images: Tensor) -> Tensor:
    """One channel of floats, which are whole if the images' values are."""
    values = as_floats(images)
    if _is_grey(images):
        return values
    luma = (values[:, :1] * 0.2989).add(values[:, 1:2], alpha=0.587).add(values[:, 2:], alpha=0.114)
    return luma if images.is_floating_point() else luma.floor()


def _away_from(base: Tensor | None, images: Tensor, factors: Tensor) -> Tensor:
    """A factor of 0 gives the base, or else black, and one of 1 gives the image."""
    values = as_floats(images)
    mixed = values * per_row(factors, values)
    if base is not None:
        mixed.addcmul_(base, per_row(1 - factors, values))
    return mixed.clamp_(0, white(images.dtype)).to(images.dtype)


def _contrast(images: Tensor, factors: Tensor) -> Tensor:
    return _away_from(_luma(images).mean(tuple(range(1, images.dim())), keepdim=True), images, factors)


def _saturation(images: Tensor, factors: Tensor) -> Tensor:
    return images if _is_grey(images) else _away_from(_luma(images), images, factors)


def _hue(images: Tensor, turns: Tensor) -> Tensor:
    if _is_grey(images):
        return images
    red, green, blue = rescaled(images, torch.float32).split(1, 1)
    top = torch.maximum(torch.maximum(red, green), blue)
    chroma = top - torch.minimum(torch.minimum(red, green), blue)
    # The hue in sixths of the circle, times the chroma. Red lies at 0, green at 2 and blue at 4.
    arc = torch.where(top == green, (blue - red).add_(chroma, alpha=2), (red - green).add_(chroma, alpha=4))
    hue = torch.where(top == red, green - blue, arc).div_(chroma.clamp(min=1e-30)).add_(per_row(6 * turns, top))
    # A channel is at the top within 1 of its own hue, and falls by the chroma over the next sixth.
    away = torch.cat([hue, hue - 2, hue - 4], 1)
    away = away.sub_((away / 6).round_(), alpha=6).abs_()
    return rescaled(away.sub_(1).clamp_(0, 1).mul_(-chroma).add_(top), images.dtype)


_ADJUSTMENTS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "brightness": partial(_away_from, None),
    "contrast": _contrast,
    "saturation": _saturation,
    "hue": _hue,
}


class ColorJitter(RandomStep, frozen=True):
    words = "colour jitter"
    brightness: tuple[Amount, Amount] | None
    contrast: tuple[Amount, Amount] | None
    saturation: tuple[Amount, Amount] | None
    hue: tuple[_Turn, _Turn] | None

    def draw(self, rows: int) -> tuple[dict[str, Tensor], Tensor]:
        """Each adjustment's factors, and for each row the order in which it gets them."""
        factors = {name: uniform(bounds, rows) for name in _ADJUSTMENTS if (bounds := getattr(self, name))}
        return factors, uniform((0, 1), rows, len(factors)).argsort(1)

    def __call__(self, images: Images) -> Images:
        factors, orders = self.draw(images.rows)

        def jitter(tensor: Tensor) -> Tensor:
            _is_grey(tensor)
            for turn in orders.T if len(tensor) else ():
                groups = [(turn == at).nonzero().flatten() for at in range(len(factors))]
                parts = [
                    _ADJUSTMENTS[name](rows_of(tensor, rows), factors[name][rows])
                    for name, rows in zip(factors, groups, strict=True)
                    if len(rows)
                ]
                tensor = rows_of(torch.cat(parts), torch.cat(groups).argsort())
            return tensor

        return images.coloured(jitter)


class Grayscale(Step, frozen=True):
    words = "greyscale"
    channels: Literal[1, 3] | None
    """None keeps their number."""

    def _grey(self, images: Tensor) -> Tensor:
        grey = images if _is_grey(images) else _luma(images).to(images.dtype)
        return torch.cat([grey] * (self.channels or images.shape[1]), 1)

    def __call__(self, images: Images) -> Images:
        return images.coloured(self._grey)
