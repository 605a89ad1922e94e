"""`serve --notify`: runs the owner's command whenever a decision is needed."""

from syftnode.node.notify.command import Command
from syftnode.node.notify.notifier import notifying

__all__ = ["Command", "notifying"]
