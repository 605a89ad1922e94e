"""An upload as a source, with options that can name nothing else on the node's machine."""

import dataclasses
import errno
import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from syftnode.datasets import option_texts
from syftnode.datasets.options import ReadOptions
from syftnode.datasets.readers import database
from syftnode.datasets.reading import ARRAYS, READERS
from syftnode.node.uploads.upload import check_room
from syftnode.protocol.errors import DatasetError, LimitError, ProtocolError

_MOST_FILES = 1_000_000
_DEEPEST = 32  # folders within folders
_SUFFIXES = (*READERS, *database.SUFFIXES, ".zip")
_OFFERED = {field.name for field in dataclasses.fields(ReadOptions)} - {"masks", "optional", "withheld"}
_TYPED: dict[str, Callable[[str], Any]] = {
    "header": option_texts.positive,
    "size": option_texts.positive,
    "skip_rows": option_texts.row_numbers,
    "encoding": option_texts.encoding,
    "separator": option_texts.separator,
}


def read_options(given: dict[str, Any], file: Path) -> ReadOptions:
    said = {name: value for name, value in given.items() if value not in (None, "")}
    if unknown := said.keys() - _OFFERED:
        raise ProtocolError(f"an upload has no option {min(unknown)[:80]!r}")
    for name in _TYPED.keys() & said.keys():
        try:
            said[name] = _TYPED[name](str(said[name]))
        except DatasetError as error:
            raise DatasetError(f"for --{name.replace('_', '-')}, {error}") from None
    try:
        options = msgspec.convert(said, ReadOptions)
    except msgspec.ValidationError as error:
        raise ProtocolError(f"these options cannot be used: {error}") from None
    if options.decimal not in (None, ".", ",") or (options.id and options.no_id):
        raise ProtocolError("the decimal mark is . or , and `id` excludes `no_id`")
    if options.image and file.suffix not in ARRAYS:
        raise DatasetError("an uploaded table cannot name files on the node; upload the images' folder as a .zip file")
    return options


def _unpack(file: Path, folder: Path) -> None:
    """`zipfile` keeps every member inside the folder, makes no links, and keeps to each one's stated size."""
    draft = folder.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        with zipfile.ZipFile(file) as archive:
            if len(members := archive.infolist()) > _MOST_FILES:
                raise LimitError(f"the archive has over {_MOST_FILES:,} files, which is the limit; split it")
            if any(each.filename.count("/") > _DEEPEST for each in members):
                raise LimitError(f"the archive has folders more than {_DEEPEST} deep, which is the limit; flatten it")
            check_room(file.parent, sum(each.file_size for each in members))
            paths = [Path(archive.extract(each, draft)) for each in members if not each.is_dir()]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise LimitError("the node's disk has no room to unpack the archive; free some space") from None
        raise DatasetError("the archive cannot be unpacked; make it again as a plain .zip, with no password") from None
    if len({*paths}) < len(paths):
        raise DatasetError("two files in the archive have the same path; make it again")
    draft.rename(folder)


def source_of(file: Path) -> Path:
    """The file itself, or the folder that a .zip file holds."""
    if file.suffix not in _SUFFIXES:
        raise DatasetError(f"this kind of file is not supported; save it as one of {', '.join(_SUFFIXES)}")
    if file.suffix != ".zip":
        return file
    if not (folder := file.with_suffix(".unpacked")).exists():
        _unpack(file, folder)
    inside = [each for each in folder.iterdir() if each.name != "__MACOSX" and not each.name.startswith(".")]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder
