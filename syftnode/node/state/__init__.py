"""What a node remembers. The running node and the owner's commands share it through SQLite."""

from syftnode.node.state.folder import StateFolder

__all__ = ["StateFolder"]
