"""Who may connect. The owner's token is kept so that `link` can print it; of an invitation, only a hash is."""

import hashlib
import hmac
import secrets
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from syftnode.node.state import audit, names
from syftnode.node.state.folder import StateFolder, even_on_a_full_disk
from syftnode.protocol.errors import StateError
from syftnode.protocol.names import listed


class User(NamedTuple):
    number: int
    name: str
    is_steward: bool = False  # A steward decides on requests, and can file none.

    @property
    def role(self) -> str:
        return "steward" if self.is_steward else "user"


OWNER = User(0, "owner")
GUEST = User(-1, "guest")  # everybody, on a node that asks for no token

# The audit log's names for who acts, when that is no invited person.
_RESERVED = (OWNER.name, GUEST.name, "node", "budget")
_ARTICLE = "the "  # as in "Approved by the owner"


def _hash(token: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _new_token() -> str:
    return secrets.token_hex(32)


def owner_token(state: StateFolder) -> str:
    token = state.setting("owner_token") or _new_token()
    state.set("owner_token", token)
    return token


def metrics_token(state: StateFolder) -> str:
    """It reads /metrics and nothing else, and changes when the owner's does."""
    return hmac.new(owner_token(state).encode(), b"metrics", "sha256").hexdigest()


def replace_owner_token(state: StateFolder) -> None:
    """Only while the node is stopped, since its open connections would keep the old token."""
    if not state.claim():
        raise StateError("the owner's link can be replaced only while the node is stopped; stop it first")
    _store_new_owner_token(state)


@even_on_a_full_disk
def _store_new_owner_token(state: StateFolder) -> None:
    with state.transaction() as db:
        state.set("owner_token", _new_token())
        db.execute("DELETE FROM settings WHERE name = 'owner_client_token'")
        audit.record(state, OWNER.name, "replace link", user=OWNER.name)


def _everybody(state: StateFolder, with_revoked: bool = False) -> list[User]:
    rows = state.rows("SELECT number, name, steward FROM users WHERE token_hash NOTNULL OR ?", with_revoked)
    return [User(number, name, bool(steward)) for number, name, steward in rows]


def _meant(name: str, alike: list[User]) -> User | None:
    """An older folder may have both `Ada` and `ada`. Then only a person's own spelling means them."""
    return alike[0] if len(alike) == 1 else next((user for user in alike if user.name == name), None)


def _alike(state: StateFolder, name: str) -> list[User]:
    key = names.key(name)
    return [user for user in _everybody(state) if names.key(user.name) == key]


def find(state: StateFolder, name: str) -> User | None:
    """The invited person with that name, in any spelling."""
    alike = _alike(state, name)
    if alike and not _meant(name, alike):
        raise StateError(f"{name!r} could be any of {listed(repr(each.name) for each in alike)}; spell it as one is")
    return _meant(name, alike)


def get(state: StateFolder, name: str) -> User:
    if user := find(state, name):
        return user
    raise StateError(f"nobody called {name[:80]!r} is invited; look at the list of users")


def _meaning(state: StateFolder, given: Iterable[str], with_revoked: bool = False) -> list[tuple[str, User | None]]:
    alike: dict[str, list[User]] = {}
    for user in _everybody(state, with_revoked):
        alike.setdefault(names.key(user.name), []).append(user)
    return [(name, _meant(name, alike.get(names.key(name), []))) for name in given]


def identities(state: StateFolder, given: Iterable[str]) -> list[int | str]:
    """For each name, something that is equal for the names of one person, whether or not they are invited yet."""
    return [user.number if user else names.key(name) for name, user in _meaning(state, given)]


def spelled(state: StateFolder, given: Iterable[str]) -> tuple[str, ...]:
    """The names, each person's once, and as their invitation spells it if they have one."""
    found = {user or names.key(name): user.name if user else name for name, user in _meaning(state, given)}
    return tuple(found.values())


def is_among(state: StateFolder, name: str, given: Collection[str], with_revoked: bool) -> bool:
    """Whether one of the given names means the user whose own name this is.

    `with_revoked` is for a list from which revoked names are not taken.
    """
    return name in given or any(user and user.name == name for _, user in _meaning(state, given, with_revoked))


def spellings(state: StateFolder, name: str, given: Iterable[str]) -> list[str]:
    """Those of the given names that are this one in some spelling, and are not another invited person's own."""
    alike = [each for each in given if names.key(each) == names.key(name)]
    others = {user.name for user in _alike(state, name)} - {name} if alike else set()
    return [each for each in alike if each not in others]


def invite(state: StateFolder, name: str, steward: bool | None = None) -> str:
    """The person's token. For somebody who has one already, the new one replaces it, and they keep their role."""
    token = _new_token()
    with state.transaction() as db:
        user = find(state, name)
        if user is None or user.name != name:
            name = names.for_new_user(name)
        if user is None:
            if names.key(name).removeprefix(_ARTICLE).strip() in _RESERVED:
                raise StateError(f"the name {name!r} is reserved, since the log uses it; choose another")
            row = name, _hash(token), audit.now(), bool(steward)
            db.execute("INSERT INTO users (name, token_hash, invited, steward) VALUES (?, ?, ?, ?)", row)
            audit.record(state, OWNER.name, "invite", user=name, role=get(state, name).role)
        elif names.may_be_another(name, user.name):
            raise StateError(
                f"{name!r} is too like the invited {user.name!r} to tell apart; spell it so to replace their link, or "
                "choose another name for somebody else"
            )
        elif steward in (None, user.is_steward):
            db.execute("UPDATE users SET token_hash = ? WHERE number = ?", (_hash(token), user.number))
            audit.record(state, OWNER.name, "replace link", user=user.name, role=user.role)
        else:
            raise StateError(
                f"{user.name!r} is invited as a {user.role}, and nobody may both ask and decide; revoke them first to "
                "change their role, or choose another name"
            )
    return token


def revoke(state: StateFolder, name: str) -> User:
    with state.transaction() as db:
        user = get(state, name)
        db.execute("UPDATE users SET token_hash = NULL WHERE number = ?", (user.number,))
        audit.record(state, OWNER.name, "revoke", user=user.name, role=user.role)
    return user


def invited(state: StateFolder) -> list[dict[str, Any]]:
    rows = state.rows("SELECT number, name, steward, invited FROM users WHERE token_hash NOTNULL")
    found = [{"name": row["name"], "invited": row["invited"], "role": User(*row[:3]).role} for row in rows]
    return sorted(found, key=lambda user: (names.key(user["name"]), user["name"]))


class Keyring:
    """The valid tokens at one moment."""

    def __init__(self, state: StateFolder) -> None:
        self._owner = _hash(owner_token(state))
        rows = state.rows("SELECT token_hash, number, name, steward FROM users WHERE token_hash NOTNULL")
        self._users = {digest: User(number, name, bool(steward)) for digest, number, name, steward in rows}
        if token := state.setting("owner_client_token"):  # It is a client's, and does not open the console.
            self._users[_hash(token)] = OWNER

    def user(self, token: str) -> User | None:
        digest = _hash(token)
        return OWNER if hmac.compare_digest(digest, self._owner) else self._users.get(digest)
