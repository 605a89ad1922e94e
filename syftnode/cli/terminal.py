"""Show other people's text on a terminal."""


def printable(text: str) -> str:
    """`text` on one line, with whatever could steer a terminal or reorder its text written as a visible escape."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
