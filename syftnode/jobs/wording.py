"""Words for what owners read of a request. It does not import torch."""

from collections.abc import Mapping

WAIVED = (
    "With min_cell=1 you waive every disclosure rule. Results are exact, and can be about one person: a value, a "
    "minimum, a date of death."
)
NO_PROOF = (
    "The disclosure rules stop the known ways of singling somebody out, and are no proof that there is no other. Only "
    "a privacy budget gives one."
)


def rules(min_cell: int) -> str:
    if min_cell == 1:
        return "None."
    return (
        f"No figure may be about fewer than {min_cell} people, alone or together with earlier ones. Tables leave such "
        "figures out, and any other analysis is held for you."
    )


def site(name: str, key: str, own: str, peers: Mapping[str, str]) -> str:
    """`peers` has each peer's name, by its key."""
    who = "this node" if name == own else f"your peer {peers[key]}" if key in peers else f"UNVERIFIED key {key}"
    return f"{name}: {who}"


def sites(own: str, keys: Mapping[str, str], peers: Mapping[str, str]) -> list[str]:
    """Of an analysis or a study."""
    lines = [site(name, key, own, peers) for name, key in keys.items()]
    if any(name != own and key not in peers for name, key in keys.items()):
        lines.append("A requester who poses as a site can read this node's own sums, and steer the steps of a fit.")
        lines.append("Compare each key with what `syftnode identity` prints for that site's owner.")
    return lines


def role(seat: int, holders: int) -> str:
    """What a member of a joint program is called."""
    return f"party {seat + 1}" if seat < holders else "the dealer"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
