"""`syftnode audit`."""

import argparse
import json

from syftnode.cli.output import print_rows
from syftnode.node.state import StateFolder, audit


def show(options: argparse.Namespace) -> None:
    entries = audit.entries(StateFolder(options.state))
    as_text = ({**each, "details": json.dumps(each["details"], ensure_ascii=False)} for each in entries)
    rows = entries if options.json else list(as_text)
    print_rows(rows, options.json, ("number", "time", "actor", "action", "details"), "The log is empty.")
    if entries and not options.json:
        print(f"\nThe chain is intact. Its last hash, to be noted somewhere else, is {entries[-1]['hash']}.")
