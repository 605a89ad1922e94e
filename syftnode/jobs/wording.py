"""Words for what owners read of a request. It does not import torch."""

from collections.abc import Mapping

WAIVED = (
    "With a smallest group of 1 (min_cell=1) you waive every disclosure rule. Results are exact, and can be "
    "about one person: a value, a minimum, a date of death."
)
NO_PROOF = (
    "The disclosure rules stop the known ways of singling somebody out, and are no proof that there is no other. Only "
    "a privacy budget gives one."
)
NO_NOISE = "No noise is added, so nothing limits what can be learnt about one person from exact figures."
_UNVERIFIED = (
    "An unverified site is not among this node's peers, so the node cannot tell whether it is a real institution or "
    "the requester posing as one."
)
_COMPARE = (
    "Ask that site's owner for its key, which their console shows under Peers and `syftnode identity` prints, and "
    "compare it with the one here."
)


def rules(min_cell: int) -> str:
    if min_cell == 1:
        return "None: the disclosure rules are waived."
    return (
        f"No figure may be about fewer than {min_cell} people, alone or together with earlier ones. Tables leave such "
        "figures out, and any other analysis is held for you."
    )


def secure_aggregation(over: str) -> str:
    """`over` says which sites, as in "all the sites"."""
    return (
        f"Secure aggregation: what this node sends is masked, so that the requester can read only the total over "
        f"{over}, and not this node's own part. That holds if the other sites are real and do not side with the "
        "requester. It does not hide what the total itself tells."
    )


def _site(name: str, key: str, own: str, peers: Mapping[str, str]) -> str:
    who = "this node" if name == own else f"your peer {peers[key]}" if key in peers else f"UNVERIFIED key {key}"
    return f"{name}: {who}"


def sites(
    own: str,
    keys: Mapping[str, str],
    peers: Mapping[str, str],
    risk: str | None = "A requester who poses as a site can read this node's own sums, and steer the steps of a fit.",
) -> list[str]:
    """`peers` has each peer's name, by its key. `risk` is what a false site could do, if anything."""
    lines = [_site(name, key, own, peers) for name, key in keys.items()]
    if any(name != own and key not in peers for name, key in keys.items()):
        harmless = "Nothing that protects this request rests on the other sites."
        lines += [f"{_UNVERIFIED} {risk}", _COMPARE] if risk else [f"{_UNVERIFIED} {harmless}"]
    return lines


def role(seat: int, holders: int) -> str:
    """What a member of a joint program is called."""
    return f"party {seat + 1}" if seat < holders else "the dealer"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
