"""What a node remembers of private data, so that budgets and rules follow the people in it.

Each private dataset that is added gets a record, with its name and a fingerprint of its rows. Records that share a name
or rows share an account, and charges go to the account. A record outlasts its dataset if it has rules or charges.
"""

import json
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from syftnode.node.fingerprints import Fingerprint
from syftnode.node.state.folder import State


class Record(NamedTuple):
    number: int
    account: int
    name: str
    require: tuple[str, ...]
    paused: bool
    is_hosted: bool


_RECORDS = """
    SELECT number, account, name, rules, digest, fingerprint,
        number IN (SELECT ifnull(record, 0) FROM datasets) AS hosted
    FROM records ORDER BY number
"""


def _record(row: Any) -> Record:
    rules = json.loads(row["rules"])
    return Record(row["number"], row["account"], row["name"], tuple(rules["require"]), rules["paused"], row["hosted"])


def related(state: State, name: str, digest: str, rows: Fingerprint | None, if_in_doubt: bool = True) -> list[Record]:
    """The records with this name, or with some of these rows."""

    def matches(row: Any) -> bool:
        if row["name"] == name or row["digest"] == digest:
            return True
        stored = row["fingerprint"]
        return bool(rows and stored) and rows.shares_rows(Fingerprint.from_bytes(stored), if_in_doubt)  # type: ignore[union-attr]

    return [_record(row) for row in state.rows(_RECORDS) if matches(row)]


def any_rules(state: State) -> bool:
    return bool(state.row("SELECT 1 FROM records WHERE json_array_length(rules, '$.require')"))


def _unused_account(state: State) -> int:
    used = "SELECT account FROM records UNION SELECT account FROM charges"
    return state.rows(f"SELECT ifnull(max(account), 0) + 1 FROM ({used})")[0][0]


def add(state: State, name: str, digest: str, rows: Fingerprint | None, others: Iterable[Record]) -> int:
    """A new record's number. Its account is that of the `others`, whose accounts become one."""
    with state.transaction() as db:
        accounts = sorted({each.account for each in others}) or [_unused_account(state)]
        for table in ("records", "charges"):
            db.executemany(f"UPDATE {table} SET account = {accounts[0]} WHERE account = ?", zip(accounts[1:]))
        row = accounts[0], name, digest, rows and rows.to_bytes()
        return (
            db.execute("INSERT INTO records (account, name, digest, fingerprint) VALUES (?, ?, ?, ?)", row).lastrowid
            or 0
        )


def _with_predecessors(state: State, number: int) -> list[Record]:
    """The record, and those of its name or rows that are no longer hosted."""
    own = state.rows("SELECT name, digest, fingerprint FROM records WHERE number = ?", number)[0]
    rows = own["fingerprint"] and Fingerprint.from_bytes(own["fingerprint"])
    found = related(state, own["name"], own["digest"], rows)
    return [each for each in found if each.number == number or not each.is_hosted]


def store_rules(state: State, number: int, require: Collection[str], paused: bool) -> None:
    with state.transaction() as db:
        rules = json.dumps({"require": sorted(require), "paused": paused})
        db.execute("UPDATE records SET rules = ? WHERE number = ?", (rules, number))


def keep_rules(state: State, number: int, require: Collection[str], paused: bool) -> None:
    """What the owner has lifted is lifted from its predecessors too, or it would come back with the next version."""
    with state.transaction():
        for each in _with_predecessors(state, number):
            store_rules(state, each.number, set(each.require) & set(require), each.paused and paused)
        store_rules(state, number, require, paused)


def start_afresh(state: State, number: int) -> None:
    with state.transaction() as db:
        account = _unused_account(state)
        moved = [(account, each.number) for each in _with_predecessors(state, number)]
        db.executemany("UPDATE records SET account = ? WHERE number = ?", moved)


def forget_unneeded(state: State) -> None:
    """Nothing of a removed dataset's rows is kept without a reason."""
    with state.transaction() as db:
        db.execute("""
            DELETE FROM records WHERE number NOT IN (SELECT ifnull(record, 0) FROM datasets) AND (
                account NOT IN (SELECT account FROM charges) AND NOT json_array_length(rules, '$.require')
                OR EXISTS (
                    SELECT 1 FROM records AS later WHERE later.number > records.number
                    AND (later.account, later.name, later.digest, later.rules)
                        = (records.account, records.name, records.digest, records.rules)
                )
            )
        """)
