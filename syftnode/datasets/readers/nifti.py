"""NIfTI files, through nibabel. Depth runs to the top of the head, height to the front and width to the right."""

import gzip
import math
import os
from typing import Any, BinaryIO

import numpy as np

from syftnode.datasets.readers.export import library
from syftnode.datasets.readers.image_header import DAMAGED, Header, ImageError, rescaled_dtype

_GZIP = b"\x1f\x8b"
_MAX_GZIP_RATIO = 1032


def _nibabel() -> Any:
    return library("nibabel", "nifti", "NIfTI volumes")


def _open(file: BinaryIO) -> tuple[Any, Any]:
    """The image, and the stream that it reads from."""
    nibabel, is_packed = _nibabel(), file.read(2) == _GZIP
    file.seek(0)
    stream: Any = gzip.GzipFile(fileobj=file) if is_packed else file
    kind = nibabel.Nifti1Image if stream.read(348).endswith(b"n+1\0") else nibabel.Nifti2Image
    stream.seek(0)
    image = kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False)
    room = os.fstat(file.fileno()).st_size * (_MAX_GZIP_RATIO if is_packed else 1)
    if image.dataobj.offset + math.prod(image.shape) * image.get_data_dtype().itemsize > room:
        raise ImageError(DAMAGED)
    return image, stream


def _shape(image: Any) -> tuple[int, ...]:
    """(i, j, k, channels)"""
    if sum(size > 1 for size in image.shape[3:]) > 1 or image.get_data_dtype().kind not in "iuf":
        raise ImageError("a NIfTI file of complex numbers, colours or five dimensions; save it as real volumes")
    return (*(*image.shape, 1, 1)[:3], math.prod(image.shape[3:]))


def read_header(file: BinaryIO) -> Header:
    image, _ = _open(file)
    *stored, channels = _shape(image)
    axes = _nibabel().io_orientation(image.affine)
    affine = image.affine @ _nibabel().orientations.inv_ornt_aff(axes, stored)
    dtype = image.get_data_dtype().newbyteorder("=")
    if (rescale := (float(image.dataobj.slope), float(image.dataobj.inter))) != (1, 0):
        is_small = dtype.kind != "f" and dtype.itemsize <= 4
        dtype = rescaled_dtype(np.iinfo(dtype).min, np.iinfo(dtype).max, [rescale]) if is_small else np.dtype(float)
    shape = tuple(int(stored[axis]) for axis in np.argsort(axes[:, 0])[::-1])
    return Header("NIfTI", shape, int(channels), dtype, "NIfTI", affine=tuple(affine[:3].ravel().tolist()))


def decode(file: BinaryIO, header: Header, as_mask: bool, size: int | None) -> np.ndarray:
    image, stream = _open(file)
    stored = image.dataobj.get_unscaled().reshape(_shape(image))
    while stream.read(1 << 20):  # gzip compares its checksum only at the end.
        pass
    values = _nibabel().apply_orientation(stored, _nibabel().io_orientation(image.affine)).transpose(2, 1, 0, 3)
    if (image.dataobj.slope, image.dataobj.inter) == (1, 0):
        return values.astype(header.dtype, copy=False)
    scaled = np.empty(values.shape, header.dtype)
    for depth, plane in enumerate(values):
        scaled[depth] = plane.astype(np.float64) * float(image.dataobj.slope) + float(image.dataobj.inter)
    return scaled
