"""What the header of an image file says, in the same terms for every format."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

# Of one plane. It is a little under the size at which Pillow suspects a decompression bomb.
MAX_PIXELS = 170_000_000

TOO_LARGE = f"more than {MAX_PIXELS:,} pixels, or too large to decode at once; cut the image into tiles"
DAMAGED = "damaged, or not an image that can be read; replace or remove the file"


class ImageError(Exception):
    """What is wrong with one file, and the way out. It holds nothing from the file, so equal causes can be counted."""


class NoPixelsError(ImageError):
    """The file is sound, but is something else than an image."""


@dataclass(frozen=True, slots=True)
class Header:
    format: str
    shape: tuple[int, ...]
    """(height, width) or (depth, height, width), once upright. A decoder gives this, and then the channels."""
    channels: int
    dtype: np.dtype
    encoding: str
    """Values can be compared between images only if this is the same."""
    orientation: int = 1
    """As EXIF numbers them."""
    affine: tuple[float, ...] = ()
    palette: bytes = b""
    patient: str | None = None
    note: str | None = None


def integer_dtype(low: float, high: float) -> np.dtype:
    """The smallest that holds the range."""
    for name in ("uint8", "int16", "uint16", "int32", "uint32", "int64"):
        if np.iinfo(name).min <= low and high <= np.iinfo(name).max:
            return np.dtype(name)
    raise ImageError("values too large for a 64-bit integer; scale them down")


def rescaled_dtype(low: int, high: int, rescales: Iterable[tuple[float, float]]) -> np.dtype:
    """One that holds every integer from `low` to `high`, after any of these slopes and intercepts."""
    ends = []
    for slope, intercept in rescales:
        if not (slope and np.isfinite([slope, intercept]).all()):
            raise ImageError(DAMAGED)
        if not (slope.is_integer() and intercept.is_integer()):
            return np.dtype(np.float64)
        ends += [low * slope + intercept, high * slope + intercept]
    return integer_dtype(min(ends), max(ends))


def upright_shape(shape: tuple[int, ...], orientation: int) -> tuple[int, ...]:
    return (*shape[:-2], shape[-1], shape[-2]) if orientation > 4 else shape


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """`pixels` is (..., height, width, channels)."""
    if orientation > 4:
        pixels = pixels.swapaxes(-2, -3)
    flips = {2: (-2,), 3: (-2, -3), 4: (-3,), 6: (-2,), 7: (-2, -3), 8: (-3,)}
    return np.flip(pixels, flips[orientation]) if orientation in flips else pixels


def without_alpha(pixels: np.ndarray, must_be_opaque: bool) -> np.ndarray:
    """As it looks on black, so that what was transparent stays hidden."""
    colour, alpha = pixels[..., :-1], pixels[..., -1:]
    opaque = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
    if (alpha == opaque).all():
        return colour
    if must_be_opaque:
        raise ImageError("transparent pixels, or data in the alpha channel; save the file without alpha")
    return ((colour.astype(np.uint32) * alpha + opaque // 2) // opaque).astype(pixels.dtype)


def palette_channels(palette: bytes) -> int:
    return 1 if palette[0::3] == palette[1::3] == palette[2::3] else 3
