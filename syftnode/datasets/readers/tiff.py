"""TIFF files, through tifffile. The pages of one file are the slices of a volume, unless it says they are channels."""

import math
from typing import Any, BinaryIO

import numpy as np

from syftnode.datasets.readers.export import library
from syftnode.datasets.readers.image_header import (
    DAMAGED,
    Header,
    ImageError,
    palette_channels,
    upright,
    upright_shape,
    without_alpha,
)

_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6
_JPEG = 7
_CHANNEL_AXES = "CS"


def _open(file: BinaryIO) -> Any:
    library("imagecodecs", "images", "TIFF images")
    return library("tifffile", "images", "TIFF images").TiffFile(file, _multifile=False)


def _series(tiff: Any) -> list[Any]:
    """Without thumbnails. There are several if the pages were written one by one."""
    series = [one for one in tiff.series if not one.keyframe.is_reduced]
    if len({(one.shape, one.axes, one.dtype, one.keyframe.photometric) for one in series}) > 1:
        raise ImageError("a TIFF whose pages differ in size or type; save each page as a file")
    for page in (page for one in series for page in one.pages):
        # tifffile would fill in what is missing with zeros.
        ends = [at + count for at, count in zip(page.dataoffsets, page.databytecounts, strict=True) if at and count]
        if len(ends) < math.prod(page.keyframe.chunked) or max(ends) > tiff.filehandle.size:
            raise ImageError(DAMAGED)
    return series


def _axes(series: list[Any]) -> tuple[list[int], tuple[int, ...], int]:
    """Of the series once stacked: the order that puts the channels last, the shape, and the number of channels."""
    names, sizes = "Q" + series[0].axes, (len(series), *series[0].shape)
    depth = [size for name, size in zip(names, sizes, strict=True) if name not in "YX" + _CHANNEL_AXES and size > 1]
    channels = [size for name, size in zip(names, sizes, strict=True) if name in _CHANNEL_AXES and size > 1]
    if len(depth) > 1 or len(channels) > 1:
        raise ImageError("a TIFF with more dimensions than a volume has; save each volume as a file")
    order = sorted(range(len(names)), key=lambda axis: ("YX" + _CHANNEL_AXES).find(names[axis]))
    return order, (*depth, sizes[names.index("Y")], sizes[names.index("X")]), math.prod(channels)


def _has_alpha(page: Any) -> bool:
    return bool(page.extrasamples and page.extrasamples[-1])


def read_header(file: BinaryIO) -> Header:
    with _open(file) as tiff:
        series = _series(tiff)
        page, (_, shape, channels) = series[0].keyframe, _axes(series)
        dtype, bits, palette = page.dtype.newbyteorder("="), page.bitspersample, b""
        channels -= _has_alpha(page)
        if page.photometric == _PALETTE and channels == 1 and bits <= 8:
            palette = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8).tobytes()
            channels = palette_channels(palette)
        elif page.photometric == _CMYK and channels == 4 and dtype == np.uint8:
            channels = 3
        elif dtype.kind == "c" or not (
            page.photometric in (_MIN_IS_BLACK, _RGB)
            or (page.photometric == _MIN_IS_WHITE and dtype.kind in "bu")
            or (page.photometric == _YCBCR and page.compression == _JPEG and page.planarconfig == 1)
        ):
            raise ImageError("a TIFF in a colour space that is not read; save it as grey or RGB")
        if palette or bits == 1:
            dtype, bits = np.dtype(np.uint8), 8
        encoding = f"{bits}-bit" + {"i": " signed", "f": " floating-point"}.get(dtype.kind, "")
        tag = page.tags.valueof("Orientation")
        orientation = int(tag) if tag in range(1, 9) else 1
        return Header(
            "TIFF", upright_shape(shape, orientation), channels, dtype, encoding, orientation, palette=palette
        )


def decode(file: BinaryIO, header: Header, as_mask: bool, size: int | None) -> np.ndarray:
    with _open(file) as tiff:
        series = _series(tiff)
        page, (order, shape, channels) = series[0].keyframe, _axes(series)
        pixels = np.stack([one.asarray(maxworkers=1) for one in series]).transpose(order).reshape(*shape, channels)
    if _has_alpha(page):
        pixels = without_alpha(pixels, must_be_opaque=True)  # A fourth channel of data is often marked as alpha.
    if page.photometric == _MIN_IS_WHITE and not as_mask:
        pixels = ~pixels if pixels.dtype == bool else (1 << page.bitspersample) - 1 - pixels
    if header.palette:
        colours = np.frombuffer(header.palette, np.uint8).reshape(-1, 3)[:, : header.channels]
        pixels = pixels.astype(np.uint8) if as_mask else colours[pixels[..., 0].astype(np.uint8)]
    elif page.photometric == _CMYK:
        light = 255 - pixels.astype(np.uint16)
        pixels = ((light[..., :3] * light[..., 3:] + 127) // 255).astype(np.uint8)
    elif pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    return upright(pixels, header.orientation)
