"""Convolution as one product of matrices, and the windows of pooling, in any number of dimensions."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from syftnode.crypto.sharing.ring import Shape, Unfolding
from syftnode.serde.memory import row_major
from syftnode.tensors.decompositions import per_dimension
from syftnode.tensors.shared.arithmetic import matmul, summable
from syftnode.tensors.shared.movement import assemble, blank
from syftnode.tensors.shared.secret import Secret, step
from syftnode.tensors.shared.values import Value


class Geometry(NamedTuple):
    """How a kernel moves over an image."""

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int = 1

    @classmethod
    def of(cls, kernel: Sequence[int], *settings: Sequence[int], groups: int = 1) -> "Geometry":
        stride, padding, dilation = (per_dimension(each, len(kernel)) for each in settings)
        return cls(tuple(kernel), stride, padding, dilation, groups)

    def padded(self, image: Sequence[int]) -> Shape:
        return *image[:2], *(size + 2 * pad for size, pad in zip(image[2:], self.padding, strict=True))

    def inside(self, image: Sequence[int]) -> tuple[Any, ...]:
        return ..., *(slice(pad, pad + size) for size, pad in zip(image[2:], self.padding, strict=True))

    def patches(self, image: Sequence[int], places: Sequence[int], transposed: bool = False) -> Unfolding:
        """For each group, a matrix whose columns are the padded image's patches, by sample and place."""
        sample, channel, *steps = row_major(self.padded(image))
        depth = image[1] // self.groups
        patch = [
            (depth, channel),
            *zip(self.kernel, map(math.prod, zip(steps, self.dilation, strict=True)), strict=True),
        ]
        place = [(image[0], sample), *zip(places, map(math.prod, zip(steps, self.stride, strict=True)), strict=True)]
        rows, columns = (place, patch) if transposed else (patch, place)
        shape, strides = zip((self.groups, depth * channel), *rows, *columns, strict=True)
        return shape, strides, (self.groups, *(math.prod(size for size, _ in part) for part in (rows, columns)))

    def pad(self, image: Value) -> Value:
        shape = self.padded(image.shape)
        if not isinstance(image, Secret):
            return torch.constant_pad_nd(image, [pad for pad in reversed(self.padding) for _ in range(2)])
        return assemble(shape, [(blank(shape)[self.inside(image.shape)], image)]) if any(self.padding) else image

    def by_channel(self, image: Value) -> Value:
        """For each group, a matrix with a row for each channel."""
        samples, channels, *sizes = image.shape
        moved = image.permute((1, 0, *range(2, len(image.shape))))
        return moved.reshape((self.groups, channels // self.groups, samples * math.prod(sizes)))

    def matrices(self, weight: Value) -> Value:
        return weight.reshape((self.groups, weight.shape[0] // self.groups, math.prod(weight.shape[1:])))


def convolve(
    image: Value, weight: Value, geometry: Geometry, shape: Sequence[int], proven: int | None = None
) -> Secret:
    """`shape` is the result's."""
    product = matmul(
        geometry.matrices(weight), geometry.pad(image), proven, (None, geometry.patches(image.shape, shape[2:]))
    )
    return product.reshape((shape[1], shape[0], *shape[2:])).view(lambda t: t.transpose(0, 1))


def convolve_transposed(
    image: Value, weight: Value, geometry: Geometry, shape: Sequence[int], proven: int | None = None
) -> Secret:
    patches = matmul(geometry.matrices(weight).permute((0, 2, 1)), geometry.by_channel(image), proven)
    if proven is None:
        patches = summable(patches, math.prod(geometry.kernel))
        proven = patches.bound * math.prod(geometry.kernel)
    windows, strides, _ = geometry.patches(shape, image.shape[2:])
    padded = geometry.padded(shape)
    spread = step("spread", ((windows, strides, 0), math.prod(padded)), [patches.reshape(windows)], proven)
    return spread.reshape(padded).at(geometry.inside(shape))


def correlate(image: Value, grad: Value, geometry: Geometry, shape: Sequence[int]) -> Secret:
    """The gradient of `convolve` for its weight, of that shape."""
    unfolding = geometry.patches(image.shape, grad.shape[2:], transposed=True)
    return matmul(geometry.by_channel(grad), geometry.pad(image), None, (None, unfolding)).reshape(shape)


def pooling_windows(geometry: Geometry, sizes: Sequence[int], places: Sequence[int]) -> tuple[torch.Tensor, ...]:
    """With a row for each window: its flat positions, which of them are in the image, and which in the padded image."""
    rank = len(sizes)
    position, inside, within_padding = torch.tensor(0), torch.tensor(True), torch.tensor(True)
    for dim, (size, count, kernel, stride, pad, dilation) in enumerate(zip(sizes, places, *geometry[:4], strict=True)):
        shape = [1] * (2 * rank)
        shape[dim], shape[rank + dim] = count, kernel
        along = (torch.arange(count)[:, None] * stride - pad + torch.arange(kernel) * dilation).view(shape)
        position = position * size + along.clamp(0, size - 1)
        inside, within_padding = inside & (along >= 0) & (along < size), within_padding & (along < size + pad)
    return tuple(each.reshape(math.prod(places), -1) for each in (position, inside, within_padding))
