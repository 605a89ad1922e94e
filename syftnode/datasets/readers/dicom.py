"""DICOM files, through pydicom. The values are the modality's, such as Hounsfield units, and higher is brighter."""

import os
from typing import Any, BinaryIO

import numpy as np

from syftnode.datasets.readers.export import library
from syftnode.datasets.readers.image_header import DAMAGED, Header, ImageError, NoPixelsError, rescaled_dtype

_GREY = ("MONOCHROME1", "MONOCHROME2")
_PALETTE = "PALETTE COLOR"
_COLOUR = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")


def _pydicom() -> Any:
    return library("pydicom", "dicom", "DICOM images")


def _open(file: BinaryIO, stop_before_pixels: bool) -> Any:
    pydicom = _pydicom()
    dataset = pydicom.dcmread(file, force=True, stop_before_pixels=stop_before_pixels)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = {
            (True, True): pydicom.uid.ImplicitVRLittleEndian,
            (False, True): pydicom.uid.ExplicitVRLittleEndian,
            (False, False): pydicom.uid.ExplicitVRBigEndian,
        }[dataset.original_encoding]
    return dataset


def _frames(dataset: Any) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def _rescales(dataset: Any) -> list[tuple[float, float]]:
    """The slope and intercept: one pair for all frames, or one for each."""
    sources = [dataset]
    for name in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        groups = [group.get("PixelValueTransformationSequence") for group in dataset.get(name) or ()]
        if any(groups):
            sources = [group[0] for group in groups]
    if len(sources) not in (1, _frames(dataset)):
        raise ImageError(DAMAGED)
    slopes = [source.get("RescaleSlope", source.get("DoseGridScaling")) for source in sources]
    return [
        (1.0 if slope is None else float(slope), float(source.get("RescaleIntercept") or 0))
        for slope, source in zip(slopes, sources, strict=True)
    ]


def _range(dataset: Any) -> tuple[int, int]:
    """Of the values before they are rescaled."""
    if table := dataset.get("ModalityLUTSequence"):
        return 0, (1 << table[0].LUTDescriptor[2]) - 1
    count = 1 << dataset.BitsStored
    return (-count // 2, count // 2 - 1) if dataset.PixelRepresentation else (0, count - 1)


def _check_pixels(dataset: Any, bytes_left: int) -> None:
    pixels, syntax = _pydicom().pixels, dataset.file_meta.TransferSyntaxUID
    try:
        is_available = pixels.get_decoder(syntax).is_available
    except NotImplementedError:
        raise ImageError("a DICOM compression that is not read, such as video; export it uncompressed") from None
    if not is_available:
        raise ImageError("a DICOM compression that needs a decoder; install one with `pip install 'pylibjpeg[all]'`")
    if not syntax.is_deflated and bytes_left < (
        1 if syntax.is_compressed else pixels.utils.get_expected_length(dataset)
    ):
        raise ImageError(DAMAGED)


def read_header(file: BinaryIO) -> Header:
    dataset = _open(file, stop_before_pixels=True)
    if "Rows" not in dataset:
        kind = dataset.get("SOPClassUID") or dataset.file_meta.MediaStorageSOPClassUID
        if "Image" not in kind.name:
            raise NoPixelsError("a DICOM file that holds no image, such as a report; leave it out")
    _check_pixels(dataset, os.fstat(file.fileno()).st_size - file.tell())
    colours, bits = dataset.PhotometricInterpretation, dataset.BitsAllocated
    if colours == _PALETTE:
        dtype = _pydicom().pixels.apply_color_lut(np.zeros((1, 1), np.uint8), dataset).dtype
        bits = 8 * dtype.itemsize
    elif colours in _COLOUR:
        dtype = np.dtype(f"uint{bits}")
    elif colours in _GREY and "BitsStored" in dataset:
        dtype = rescaled_dtype(*_range(dataset), _rescales(dataset))
    elif colours == "MONOCHROME2":
        dtype = np.dtype(np.float64)
    else:
        raise ImageError("a DICOM image in a colour space that is not read; export it as grey or RGB")
    frames, has_text = _frames(dataset), dataset.get("BurnedInAnnotation") == "YES"
    return Header(
        "DICOM",
        (frames, dataset.Rows, dataset.Columns)[frames == 1 :],
        1 if colours in _GREY else 3,
        dtype,
        f"{bits}-bit DICOM",
        patient=str(dataset.get("PatientID") or "").strip(),
        note="Marked as having text, which may name the patient, in the pixels" if has_text else None,
    )


def decode(file: BinaryIO, header: Header, as_mask: bool, size: int | None) -> np.ndarray:
    dataset, processing = _open(file, stop_before_pixels=False), _pydicom().pixels
    pixels, colours = dataset.pixel_array, dataset.PhotometricInterpretation
    if colours not in _GREY:
        return processing.apply_color_lut(pixels, dataset) if colours == _PALETTE else pixels
    if dataset.get("ModalityLUTSequence"):
        pixels, rescales = processing.apply_modality_lut(pixels, dataset), [(1.0, 0.0)]
    else:
        rescales = _rescales(dataset)
    values = np.empty((_frames(dataset), *header.shape[-2:]), header.dtype)
    frames = zip(values, pixels.reshape(values.shape), np.broadcast_to(rescales, (len(values), 2)), strict=True)
    for frame, stored, (slope, intercept) in frames:
        exact = stored.astype(np.float64)
        frame[:] = exact = (sum(_range(dataset)) - exact if colours == "MONOCHROME1" else exact) * slope + intercept
        if frame.dtype.kind != "f" and (frame != exact).any():
            raise ImageError(DAMAGED)
    return values.reshape(*header.shape, 1)
