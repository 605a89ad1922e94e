"""PNG and JPEG files, through Pillow."""

import io
import zlib
from typing import Any, BinaryIO

import numpy as np

from syftnode.datasets.readers.export import library
from syftnode.datasets.readers.image_header import (
    DAMAGED,
    TOO_LARGE,
    Header,
    ImageError,
    palette_channels,
    upright,
    upright_shape,
    without_alpha,
)

_ORIENTATION_TAG = 0x0112
_PNG_BIT_DEPTH_AT = 24  # The colour type follows it.
_PNG_COLOUR = 2


def _pillow() -> Any:
    return library("PIL.Image", "images", "PNG and JPEG images")


def _open(file: BinaryIO) -> Any:
    pillow = _pillow()
    try:
        return pillow.open(file, formats=("PNG", "JPEG"))
    except pillow.DecompressionBombError:
        raise ImageError(TOO_LARGE) from None


def read_header(file: BinaryIO) -> Header:
    bits, colour_type = file.read(_PNG_BIT_DEPTH_AT + 2)[_PNG_BIT_DEPTH_AT:]
    image = _open(file)
    palette = bytes(image.palette.palette) if image.mode == "P" else b""
    if image.format != "PNG":
        kind, bits, channels = "JPEG", 8, 1 if image.mode == "L" else 3
    elif image.is_animated:
        raise ImageError("an animated PNG; save each frame as a file, or all of them as a TIFF")
    else:
        kind, bits = "PNG", max(bits, 8)
        channels = palette_channels(palette) if palette else 3 if colour_type & _PNG_COLOUR else 1
    # A PNG's own getexif decodes the whole image.
    tag = _pillow().Image.getexif(image).get(_ORIENTATION_TAG)
    orientation = int(tag) if tag in range(1, 9) else 1
    shape = upright_shape((image.height, image.width), orientation)
    return Header(kind, shape, channels, np.dtype(f"uint{bits}"), f"{bits}-bit", orientation, palette=palette)


def _check_chunks(data: memoryview) -> None:
    """Pillow ignores the checksums of a PNG's pixels."""
    start, name = 8, b""
    while name != b"IEND":
        end, name = start + 8 + int.from_bytes(data[start : start + 4]), bytes(data[start + 4 : start + 8])
        if zlib.crc32(data[start + 4 : end]).to_bytes(4) != data[end : end + 4]:
            raise ImageError(DAMAGED)
        start = end + 4


def _png(data: bytes, header: Header, as_mask: bool) -> np.ndarray:
    _check_chunks(memoryview(data))
    colour_type = data[_PNG_BIT_DEPTH_AT + 1]
    if header.dtype == np.uint16 and colour_type:  # Pillow would keep 8 of the 16 bits.
        pixels = library("imagecodecs", "images", "16-bit colour PNG images").png_decode(data)
    else:
        image = _open(io.BytesIO(data))
        if not as_mask and (header.palette or ("transparency" in image.info and header.dtype == np.uint8)):
            image = image.convert("RGBA")
        pixels = np.atleast_3d(np.asarray(image.convert("L") if image.mode == "1" else image))
    if pixels.shape[-1] in (2, 4):
        pixels = without_alpha(pixels, must_be_opaque=as_mask)
    return pixels[..., : header.channels]


def _jpeg(file: BinaryIO, size: int | None) -> np.ndarray:
    image = _open(file)
    # Decoding at a half, a quarter or an eighth is much faster. Twice the final size leaves room for antialiasing.
    draft = image.draft(None, (2 * size, 2 * size)) if size else None
    if image.mode == "CMYK":
        image = image.convert("RGB")
    if draft:
        image = image.resize((size, size), _pillow().Resampling.BILINEAR, box=draft[1])
    return np.atleast_3d(np.asarray(image))


def decode(file: BinaryIO, header: Header, as_mask: bool, size: int | None) -> np.ndarray:
    pixels = _png(file.read(), header, as_mask) if header.format == "PNG" else _jpeg(file, size)
    return upright(pixels, header.orientation)
