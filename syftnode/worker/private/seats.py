"""What the members of a joint program are called where their owners read of them. It does not import torch."""


def role(seat: int, holders: int) -> str:
    return f"party {seat + 1}" if seat < holders else "the dealer"
