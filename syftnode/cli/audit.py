"""`syftnode audit`."""

import argparse
import json
import re

from syftnode.cli.output import print_rows
from syftnode.node.record import checking, exports
from syftnode.node.state import StateFolder, audit
from syftnode.protocol.errors import StateError
from syftnode.protocol.text import printable


def _verify(options: argparse.Namespace) -> None:
    expected = None if options.identity is None else options.identity.strip().lower()
    if expected is not None and not re.fullmatch("[0-9a-f]{64}", expected):
        raise StateError("--identity takes the node's whole key, the 64 characters that `syftnode identity` prints")
    statement = exports.verify(options.verify)
    if expected and statement.key != expected:
        raise StateError(f"this file was signed by the key {statement.key[:16]}..., and NOT by the one that you gave")
    if options.state:
        exports.check_own(StateFolder(options.state), statement)
    if options.json:
        checked = {"key_checked": bool(options.state or expected), "chain_checked": bool(options.state)}
        print(json.dumps(statement._asdict() | checked, indent=2))
        return
    if options.state:
        print("The file is intact. This node signed it, and its audit log has the hash that the file names.")
    elif expected:
        print("The file is intact, and the key that you gave signed it.")
    else:
        print(
            "The file is as the key below signed it. Anybody can make a key, so compare this one with the key that "
            "the node's owner gave you, or give that as --identity."
        )
    for name, value in statement._asdict().items():
        if value and name != "format":
            print(f"  {name.replace('_', ' ').capitalize():<12} {printable(value)}")


def show(options: argparse.Namespace) -> None:
    if options.verify:
        return _verify(options)
    if options.identity is not None:
        raise StateError("--identity is for checking an export; give the file too, as --verify FILE")
    if not options.state:
        raise StateError("give the node's state folder as --state DIR, or an export to check as --verify FILE")
    state = StateFolder(options.state)
    checking.check(state)
    entries = audit.entries(state)
    as_text = ({**each, "details": json.dumps(each["details"], ensure_ascii=False)} for each in entries)
    rows = entries if options.json else list(as_text)
    print_rows(rows, options.json, ("number", "time", "actor", "action", "details"), "The log is empty.")
    if entries and not options.json:
        print(f"\nThe chain is intact. Its last hash, to be noted somewhere else, is {entries[-1]['hash']}.")
