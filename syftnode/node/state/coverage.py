"""Keeps what analyses remember of earlier releases. Like a budget, it follows a dataset's name and rows."""

from collections.abc import Mapping

from syftnode.node.state.datasets import Hosted
from syftnode.node.state.folder import StateFolder


def since(state: StateFolder, dataset: Hosted, seen: int) -> tuple[dict[str, bytes], int]:
    """The entries that were stored after the one numbered `seen`, and the last one's number."""
    rows = state.rows(
        """SELECT number, name, entry FROM coverage WHERE number > ?
        AND record IN (SELECT number FROM records WHERE account = ? OR name = ?) ORDER BY number""",
        seen,
        dataset.account,
        dataset.name,
    )
    return {name: entry for _, name, entry in rows}, rows[-1][0] if rows else seen


def store(state: StateFolder, dataset: Hosted, entries: Mapping[str, bytes]) -> None:
    with state.transaction() as db:
        rows = [(dataset.record, *each) for each in entries.items()]
        db.executemany("REPLACE INTO coverage (record, name, entry) VALUES (?, ?, ?)", rows)
