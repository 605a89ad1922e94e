"""Inviting users and revoking their invitations, for the owner's commands and the console alike."""

from syftnode.node import owner_urls
from syftnode.node.approvals import decisions, studies
from syftnode.node.state import StateFolder, datasets, jobs, published, users
from syftnode.node.state.folder import even_on_a_full_disk
from syftnode.protocol.url import Link


def invite(state: StateFolder, name: str) -> Link:
    """The user's link, which replaces any that they had."""
    return owner_urls.for_users(state)._replace(token=users.invite(state, name))


@even_on_a_full_disk
def revoke(state: StateFolder, name: str) -> None:
    """Also denies the user's open requests, takes down what they published, and takes them off datasets and studies."""
    with state.transaction():
        user = users.User(users.revoke(state, name), name)
        for job in jobs.select(state, f"user = ? AND status IN {jobs.OPEN}", user.number):
            decisions.deny(state, job.id, "the user's link was revoked")
        published.take_down(state, user, ())
        datasets.strike_user(state, name)
        studies.strike_member(state, name)
    state.sweep()
