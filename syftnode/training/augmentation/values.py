"""Steps that change the dtype, the scale or the channels of every image in the same way."""

from typing import Literal

import torch

from syftnode.protocol.errors import TrainingError
from syftnode.serde.tensors import DTYPES
from syftnode.training.augmentation.images import Images, per_channel, white
from syftnode.training.augmentation.step import Channels, Step

Tensor = torch.Tensor
_Dtype = Literal[
    "bool", "uint8", "uint16", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"
]


def rescaled(images: Tensor, dtype: torch.dtype) -> Tensor:
    """White stays white: that is 1 for floats, and an integer type's greatest value."""
    old, new = white(images.dtype), white(dtype)
    if old == new:
        return images.to(dtype)
    if dtype.is_floating_point:
        return images.to(dtype) * (1 / old)
    if not images.is_floating_point():
        wide = images.long()
        return (wide // ((old + 1) // (new + 1)) if old > new else wide * ((new + 1) // (old + 1))).to(dtype)
    if new * torch.finfo(images.dtype).eps > 2:
        raise TrainingError(f"ToDtype cannot scale {images.dtype} to {dtype} exactly; choose a smaller integer type")
    return (images * (new + 0.999)).to(dtype)


class ToDtype(Step, frozen=True):
    words = "conversion"
    dtype: _Dtype | None
    scale: bool
    mask_dtype: _Dtype | None = None

    def __call__(self, images: Images) -> Images:
        if self.mask_dtype and images.masks is not None:
            images = Images(images.inputs, images.masks.to(DTYPES[self.mask_dtype]))
        if self.dtype is None:
            return images
        dtype = DTYPES[self.dtype]
        return images.coloured(lambda tensor: rescaled(tensor, dtype) if self.scale else tensor.to(dtype))


class WithChannels(Step, frozen=True):
    """An image that has no channels gets one."""

    def __call__(self, images: Images) -> Images:
        inputs = {name: each if each.dim() > 3 else each.unsqueeze(1) for name, each in images.inputs.items()}
        return Images(inputs, images.masks)


class Normalize(Step, frozen=True):
    words = "normalisation"
    mean: Channels
    std: Channels

    def __post_init__(self) -> None:
        if not all(self.std):
            raise TrainingError("Normalize divides by its std, so none of those can be 0")

    def _normalize(self, images: Tensor) -> Tensor:
        if not images.is_floating_point():
            raise TrainingError(
                f"Normalize needs floats, and the images are {images.dtype}; "
                "put v2.ToDtype(torch.float32, scale=True) before it"
            )
        centred = images - per_channel(self.mean, images, "Normalize's mean")
        return centred.div_(per_channel(self.std, images, "Normalize's std"))

    def __call__(self, images: Images) -> Images:
        return images.coloured(self._normalize)
