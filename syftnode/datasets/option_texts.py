"""Reads the options that an owner types as text, for the commands and the console."""

import codecs
import re

from syftnode.protocol.errors import DatasetError

_MOST_SKIPPED = 100_000


def commas(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(","))


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise DatasetError("give a whole number of at least 1")
    return int(text)


def row_numbers(text: str) -> list[int]:
    spans = [re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part) for part in commas(text)]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
    if len(ranges) < len(spans) or not all(ranges) or sum(map(len, ranges)) > _MOST_SKIPPED:
        raise DatasetError(f"give up to {_MOST_SKIPPED:,} rows by their numbers, as in 2,301-303")
    return [number for each in ranges for number in each]


def encoding(text: str) -> str:
    try:
        "".encode(text)
        return codecs.lookup(text).name
    except (LookupError, ValueError):
        raise DatasetError("give a name such as windows-1252, latin-1 or utf-16") from None


def separator(text: str) -> str:
    if text not in ("tab", "\\t", "space") and not (len(text) == 1 and text.isascii() and text not in '"\r\n'):
        raise DatasetError("give one character, or tab, or space")
    return text
