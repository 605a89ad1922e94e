"""Text that a user might give, and a record that is made without a node."""

import json

from syftnode.node.record import writing
from syftnode.node.record.writing import Facts, Sent

FORMULA = '=HYPERLINK("x");+1 <img src=x onerror=alert(1)>\n\u202eप्रिया'
TITLE = "@Relapse, <b>après</b>"


def add(state, time, user="Ada", dataset="ward", part_of=None):
    """Returns the release's number."""
    sent = Sent(time, None, user, "{}", "the data", None, 10, "owner")
    facts = Facts("download", "Downloaded the data of a public dataset", json.dumps({dataset: 1}), "owner", "Public")
    return writing.add(state, "download public data", sent, part_of or facts)
