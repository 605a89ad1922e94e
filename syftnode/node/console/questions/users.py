"""Who may connect."""

from typing import Any, NamedTuple

from syftnode.node import invitations
from syftnode.node.console.handlers import Caller, handler
from syftnode.node.state import users


class ListUsers(NamedTuple):
    pass


class Invite(NamedTuple):
    name: str


class Revoke(NamedTuple):
    name: str


@handler(for_stewards=True)
def invited(caller: Caller, _: ListUsers) -> list[dict[str, Any]]:
    return users.invited(caller.state)


@handler(for_stewards=False)
def invite(caller: Caller, asked: Invite) -> str:
    return invitations.invite(caller.state, asked.name).url()


@handler(for_stewards=False)
def revoke(caller: Caller, asked: Revoke) -> None:
    invitations.revoke(caller.state, asked.name)
