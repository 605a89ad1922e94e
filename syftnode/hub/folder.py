"""A hub's state folder. It is laid out as a node's, so `invite`, `revoke`, `users`, `audit` and `backup` serve both.

Its users are nodes. Among its settings, `hub_format` is the version of what a hub adds, and `place NUMBER` holds the
routing id of the node that first used that user's present invitation.
"""

import hashlib

from syftnode.node.state import StateFolder, audit, datasets
from syftnode.node.state.users import OWNER, User
from syftnode.protocol.errors import StateError, VersionError

FORMAT_VERSION = 1


def is_hub_folder(state: StateFolder) -> bool:
    return state.setting("hub_format") is not None


def refuse_hub_folder(state: StateFolder) -> None:
    if is_hub_folder(state):
        raise StateError(f"{state.path} is a hub's state folder; give a node one of its own")


def adopt(state: StateFolder) -> None:
    """A node's folder is refused, since its users' tokens would become invitations to the hub."""
    version = state.setting("hub_format")
    if version is None and (state.setting("id") or datasets.hosted(state)):
        raise StateError(f"{state.path} is a node's state folder; give the hub one of its own")
    if version not in (None, str(FORMAT_VERSION)):
        raise VersionError(f"{state.path} was written by a later release of syftnode; upgrade to open it")
    state.set("hub_format", str(FORMAT_VERSION))


def bind_invitation(state: StateFolder, user: User, token: str, routing_id: str) -> bool:
    """Bind an invitation to the first node that uses it. False for any other node. The owner's link admits all."""
    if user == OWNER:
        return True
    name, invitation = f"place {user.number}", hashlib.sha256(token.encode()).hexdigest()
    with state.transaction():
        used, _, taken = (state.setting(name) or "").partition(" ")
        if used == invitation:
            return taken == routing_id
        state.set(name, f"{invitation} {routing_id}")
        audit.record(state, user.name, "join hub")
    return True
