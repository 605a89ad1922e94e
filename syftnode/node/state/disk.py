"""Each user's quota of the node's disk."""

from syftnode.node.state.folder import StateFolder
from syftnode.node.state.users import User
from syftnode.protocol.errors import LimitError


def check(state: StateFolder, user: User, more: int, quota: int) -> None:
    used = state.rows("SELECT total(size) FROM disk_use WHERE user = ?", user.number)[0][0]
    if used + more > quota:
        raise LimitError(
            f"this needs {more:,} bytes of the node's disk, and you have {max(quota - int(used), 0):,} left; "
            "withdraw() old requests, unpublish() objects, or ask the owner for a larger --disk"
        )
