"""Part of format 7: each stored review gains its outline, and its grave warnings are marked."""

import json

import msgspec

from syftnode.jobs.registry import KINDS
from syftnode.node.state.folder import StateFolder

_GRAVE = (
    "The result has a row per record",
    "The result appears to hold values of single records",
    "With min_cell=1 you waive",
    "It asks for min_cell=1",
    "At epsilon ",
)


def migrate(state: StateFolder) -> None:
    with state.transaction() as db:
        for job_id, kind in state.rows("SELECT id, kind FROM requests"):
            review = json.loads(state.rows("SELECT review FROM requests WHERE id = ?", job_id)[0][0])
            for each in review["warnings"]:
                if each["text"].startswith(_GRAVE):
                    each["gravity"] = "grave"
            if kind in KINDS:
                review["outline"] = msgspec.convert(review, KINDS[kind].review).outline
            db.execute("UPDATE requests SET review = ? WHERE id = ?", (json.dumps(review), job_id))
        db.execute("CREATE INDEX requests_by_outline ON requests (json_extract(review, '$.outline'))")
