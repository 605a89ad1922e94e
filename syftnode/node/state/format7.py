"""Fills in format 7 of the state folder: the words and versions of earlier releases, which it then seals."""

import functools
import json

from syftnode.node.record import checking, wording, writing
from syftnode.node.record.writing import Facts, Sent
from syftnode.node.state import audit, format7_reviews, jobs
from syftnode.node.state.folder import StateFolder


def _versions_and_queries(state: StateFolder) -> list[Facts]:
    """Stores the number of each version that a job read. Returns the facts of each query, as the log has them."""
    present, queries = dict[str, int](), list[Facts]()
    log = """SELECT action, details FROM audit WHERE action IN
        ('add dataset', 'update dataset', 'file request', 'spend budget') ORDER BY number"""
    read = """SELECT key, json_extract(value, '$.version') FROM requests, json_each(review, '$.datasets')
        WHERE requests.id = ?"""
    with state.transaction() as db:
        for action, text in db.execute(log):
            details = json.loads(text)
            if action.endswith("dataset"):
                present[details["dataset"]] = details.get("version", 1)  # Before format 5, each was the first.
            elif action == "file request":
                for name, file in state.rows(read, details["request"]):
                    if name in present:
                        db.execute("INSERT OR IGNORE INTO versions VALUES (?, ?)", (file, present[name]))
            elif details["on"] == "a query":
                words = f"A noised query, whose kind and column were not kept (epsilon {details['epsilon']:g})"
                versions = json.dumps({details["dataset"]: present.get(details["dataset"])})
                queries.append(Facts("query", words, versions, jobs.BUDGET, wording.ON_BUDGET))
        db.execute("INSERT OR REPLACE INTO versions SELECT file, number FROM datasets")
    return queries


def migrate(state: StateFolder) -> None:
    format7_reviews.migrate(state)
    if not state.row("SELECT 1 FROM audit WHERE action = 'add dataset'"):
        return
    # A query had no job before format 4, so the first queries in the log are the rows that have none.
    queries, job_of = iter(_versions_and_queries(state)), functools.lru_cache(16)(lambda key: jobs.get(state, key))
    count = 0
    for count, row in enumerate(checking.stored_rows(state), 1):  # noqa: B007
        number, sent = row["number"], Sent(*(row[name] for name in Sent._fields))
        facts = writing.facts_of(state, job_of(sent.job), sent, number) if sent.job else next(queries)
        writing.store(state, writing.row_of(number, sent, facts))
    logged = (
        "action IN ('release round', 'collect result', 'collect again') AND json_extract(details, '$.what') NOTNULL"
    )
    has_unlogged = count > state.rows(f"SELECT count(*) FROM audit WHERE {logged}")[0][0]
    seal = writing.seal(checking.stored_rows(state))
    audit.record(state, jobs.NODE, "seal record", rows=count, seal=seal, has_unlogged=has_unlogged)
