"""Which names a person, a dataset, a peer or a node may have, and when two people's names are the same."""

import re
import unicodedata

from syftnode.protocol.errors import StateError
from syftnode.protocol.names import fold

_LONGEST = 64
_APOSTROPHES = str.maketrans(dict.fromkeys("\u2019\u02bc", "'"))  # A phone types the first of them.
_PUNCTUATION = " .@+-_'\u2019"

# Unicode's default ignorable code points that count as marks, and those that count as letters.
_INVISIBLE_MARK = re.compile("[\u034f\u17b4\u17b5\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_BLANK_LETTER = re.compile("[\u115f\u1160\u3164\uffa0]")


def _fits(character: str) -> bool:
    is_mark = unicodedata.category(character) in ("Mn", "Mc") and not _INVISIBLE_MARK.match(character)
    return character.isalnum() or is_mark or character in _PUNCTUATION


def _refusal(name: str, of: str) -> StateError:
    shown = _INVISIBLE_MARK.sub(_escape, _BLANK_LETTER.sub(_escape, repr(name[:80])))
    return StateError(
        f"a {of}'s name is up to {_LONGEST} letters, digits, spaces and ' . @ + - _, and begins with a letter or a "
        f"digit, which {shown} is not"
    )


def _escape(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def check_name(name: str, of: str) -> str:
    if not (len(name) <= _LONGEST and re.match(r"\w", name) and all(map(_fits, name)) and not name.endswith(" ")):
        raise _refusal(name, of)
    return name


def for_new_user(name: str) -> str:
    """The name as it is stored. Every letter of it can be seen."""
    composed = unicodedata.normalize("NFC", name[: 4 * _LONGEST])
    if _BLANK_LETTER.search(name) or len(name) > 4 * _LONGEST:
        raise _refusal(name, "user")
    return check_name(composed, "user")


def key(name: str) -> str:
    """It is the same for names that differ only in case, width, Unicode's normal form or the shape of an apostrophe."""
    return unicodedata.normalize("NFKC", fold(name)).translate(_APOSTROPHES)


def may_be_another(name: str, alike: str) -> bool:
    """Of two names with the same key. `Strauss` and `Strauß` may be two people, whose capitals are the same."""
    lengths = {len(unicodedata.normalize("NFKC", each)) for each in (name, alike)}
    return len(lengths) > 1 and not (name.isupper() or alike.isupper())
