"""When two column names, or two class labels, are the same; and how several are shown."""

import unicodedata
from collections.abc import Iterable

_LISTED = 20


def tidy(name: str) -> str:
    """The name as it is shown: without stray spaces, line breaks or zero-width characters."""
    visible = name.replace("\u200b", "").replace("\ufeff", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


def fold(name: str) -> str:
    """The name as it is compared and sorted, which is the same however a site spaces or capitalises it."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def fold_label(label: str) -> str:
    """A class label as it is compared. Unlike in `fold`, a closing full stop makes no difference either."""
    return fold(label).rstrip(". ")


def listed(names: Iterable[object]) -> str:
    given = list(map(str, names))
    return ", ".join(given[:_LISTED]) + (f" and {len(given) - _LISTED:,} more" if len(given) > _LISTED else "")
