"""Words for what owners read of a request. It does not import torch."""


def role(seat: int, holders: int) -> str:
    """What a member of a joint program is called."""
    return f"party {seat + 1}" if seat < holders else "the dealer"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
