"""Other people's text, made safe to show."""


def printable(text: str) -> str:
    """`text` on one line, with control characters, and those that reorder text, written as visible escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
