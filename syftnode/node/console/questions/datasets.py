"""The node's datasets."""

from typing import Any, NamedTuple

from syftnode.node.console.handlers import Caller, handler
from syftnode.node.state import budgets


class ListHosted(NamedTuple):
    pass


@handler(for_stewards=True)
def hosted(caller: Caller, _: ListHosted) -> list[dict[str, Any]]:
    return budgets.datasets_listed(caller.state)
