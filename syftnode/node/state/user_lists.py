"""Keeps the lists of who may see a dataset in step with invitations. A list spells a name as its invitation does."""

from syftnode.node.state import accounts, datasets, users
from syftnode.node.state.folder import StateFolder

_LISTED = """SELECT value FROM datasets, json_each(policy, '$.users') WHERE type = 'text'
    UNION SELECT value FROM records, json_each(rules, '$.users') WHERE type = 'text'"""


def respell(state: StateFolder, user: users.User) -> None:
    """`ada` may be put on a list before `Ada` is invited."""
    for name, dataset in datasets.hosted(state).items():
        listed = dataset.policy.users or ()
        people = users.identities(state, listed) if listed else []
        spelled = [user.name if person == user.number else each for each, person in zip(listed, people, strict=True)]
        if spelled != list(listed):
            datasets.set_policy(state, name, users=tuple(dict.fromkeys(spelled)))


def strike(state: StateFolder, user: users.User) -> None:
    """Takes the user off every list, those of removed datasets too, in any spelling."""
    struck = users.spellings(state, user.name, [name for (name,) in state.rows(_LISTED)])
    for name, dataset in datasets.hosted(state).items():
        if not set(listed := dataset.policy.users or ()).isdisjoint(struck):
            datasets.set_policy(state, name, users=tuple(each for each in listed if each not in struck))
    for spelling in struck:
        accounts.strike_user(state, spelling)
