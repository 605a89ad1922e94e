"""Checks that the record has exactly the rows that the audit log has sealed."""

import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from syftnode.node.record.writing import COLUMNS, seal
from syftnode.node.state import StateFolder, audit
from syftnode.protocol.errors import StateError

_BATCH = 1000


class Checked(NamedTuple):
    head: audit.Head
    last_release: int
    """The number of the last row that is sealed up to that entry."""


def stored_rows(state: StateFolder, last: int = 1 << 62) -> Iterator[Any]:
    query = f"SELECT {COLUMNS} FROM releases WHERE number > ? AND number <= ? ORDER BY number LIMIT {_BATCH}"
    number = -(2**63)
    while rows := state.rows(query, number, last):
        yield from rows
        number = rows[-1]["number"]


def _altered(how: str) -> StateError:
    return StateError(f"the record of releases was altered: {how}. It cannot be exported; restore a back-up")


def check(state: StateFolder) -> Checked:
    """Checks the chain and the record, as they are now. The node may go on adding to both meanwhile."""
    ends = "SELECT ifnull((SELECT max(number) FROM audit), 0), ifnull((SELECT max(number) FROM releases), 0)"
    ((last_entry, last_release),) = state.rows(ends)
    head, rows = audit.Head(0, ""), stored_rows(state, last_release)
    for entry in itertools.takewhile(lambda each: each["number"] <= last_entry, audit.checked(state)):
        head = audit.Head(entry["number"], entry["hash"])
        details = json.loads(entry["details"]) if '"seal": ' in entry["details"] else {}
        if "seal" in details and seal(itertools.islice(rows, details.get("rows", 1))) != details["seal"]:
            raise _altered(f"what entry {head.number:,} of the audit log sealed has been changed or removed")
    if extra := next(rows, None):
        raise _altered(f"the audit log has no entry for release {extra['number']:,}")
    return Checked(head, last_release)
