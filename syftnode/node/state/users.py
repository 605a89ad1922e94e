"""Who may connect. The owner's token is kept so that `link` can print it; of an invitation, only a hash is."""

import hashlib
import hmac
import re
import secrets
from typing import Any, NamedTuple

from syftnode.node.state import audit
from syftnode.node.state.folder import StateFolder, even_on_a_full_disk
from syftnode.protocol.errors import StateError

_NAME = re.compile(r"\w[\w.@+\- ]{0,63}(?<! )")


class User(NamedTuple):
    number: int
    name: str


OWNER = User(0, "owner")
GUEST = User(-1, "guest")  # everybody, on a node that asks for no token


def check_name(name: str, of: str) -> str:
    if not _NAME.fullmatch(name):
        raise StateError(f"a {of}'s name is up to 64 letters, digits, spaces and . @ + - _, which {name[:80]!r} is not")
    return name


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
        audit.record(state, OWNER.name, "revoke", user=OWNER.name)


def invite(state: StateFolder, name: str) -> str:
    """The user's token. For somebody who has one already, the new one replaces it."""
    if check_name(name, "user").casefold() in (OWNER.name, GUEST.name, "node"):
        raise StateError(f"the name {name!r} is reserved; choose another")
    token = _new_token()
    with state.transaction() as db:
        renewed = db.execute(
            "UPDATE users SET token_hash = ? WHERE name = ? AND token_hash IS NOT NULL", (_hash(token), name)
        )
        if not renewed.rowcount:
            db.execute("INSERT INTO users VALUES (NULL, ?, ?, ?, 0)", (name, _hash(token), audit.now()))
        audit.record(state, OWNER.name, "invite", user=name)
    return token


def revoke(state: StateFolder, name: str) -> int:
    """Returns the number that the user had."""
    with state.transaction() as db:
        row = state.row("SELECT number FROM users WHERE name = ? AND token_hash NOTNULL", name)
        if row is None:
            raise StateError(f"nobody called {name!r} is invited; `syftnode users` lists who is")
        db.execute("UPDATE users SET token_hash = NULL WHERE number = ?", (row["number"],))
        audit.record(state, OWNER.name, "revoke", user=name)
    return row["number"]


def invited(state: StateFolder) -> list[dict[str, Any]]:
    return [dict(row) for row in state.rows("SELECT name, invited FROM users WHERE token_hash NOTNULL ORDER BY name")]


class Keyring:
    """The valid tokens at one moment."""

    def __init__(self, state: StateFolder) -> None:
        self._owner = _hash(owner_token(state))
        rows = state.rows("SELECT token_hash, number, name FROM users WHERE token_hash NOTNULL")
        self._users = {digest: User(number, name) for digest, number, name in rows}
        if token := state.setting("owner_client_token"):  # It is a client's, and does not open the console.
            self._users[_hash(token)] = OWNER

    def user(self, token: str) -> User | None:
        digest = _hash(token)
        return OWNER if hmac.compare_digest(digest, self._owner) else self._users.get(digest)
