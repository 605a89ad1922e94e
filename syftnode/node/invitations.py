"""Inviting users and stewards and revoking their invitations, for the owner's commands and the console alike."""

from typing import NamedTuple

from syftnode.node import owner_urls
from syftnode.node.approvals import decisions, studies
from syftnode.node.state import StateFolder, jobs, published, user_lists, users
from syftnode.node.state.folder import even_on_a_full_disk
from syftnode.protocol.errors import StateError
from syftnode.protocol.url import Link


class Invitation(NamedTuple):
    user: users.User
    link: Link
    replaces: bool  # an earlier link of theirs


def invite(state: StateFolder, name: str, steward: bool | None = None, replace: bool = True) -> Invitation:
    """The link replaces any that they had. With `steward=None` they keep their role, and a new person is a user."""
    with state.transaction():
        if (earlier := users.find(state, name)) and not replace:
            raise StateError(f"{earlier.name!r} is invited already; give them a new link, or choose another name")
        token = users.invite(state, name, steward)
        user = users.get(state, name)
        user_lists.respell(state, user)
        address = owner_urls.for_stewards(state) if user.is_steward else owner_urls.for_users(state)
    return Invitation(user, address._replace(token=token), earlier is not None)


@even_on_a_full_disk
def revoke(state: StateFolder, name: str) -> users.User:
    """Also denies the user's open requests, takes down what they published, and takes them off datasets and studies."""
    with state.transaction():
        user = users.revoke(state, name)
        for job in jobs.select(state, f"user = ? AND status IN {jobs.OPEN}", user.number):
            decisions.deny(state, job.id, "the user's link was revoked")
        published.take_down(state, user, (), users.OWNER.name)
        user_lists.strike(state, user)
        studies.strike_member(state, user.name)
    state.sweep()
    return user
