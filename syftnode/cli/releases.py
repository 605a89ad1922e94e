"""`syftnode releases`."""

import argparse
import io
import json
import shutil
import sys
from collections.abc import Iterable

from syftnode.cli.output import print_rows
from syftnode.node.record import exports, filters, listing
from syftnode.node.state import StateFolder

_COLUMNS = ("time", "user", "dataset", "study", "size", "reason", "what")


def _print_json(releases: Iterable[listing.Release]) -> None:
    """One on each line, so that a long record is never in memory whole."""
    separator = "[\n"
    for release in releases:
        sys.stdout.write(f"{separator}  {json.dumps(release)}")
        separator = ",\n"
    print("[]" if separator == "[\n" else "\n]")


def _for_table(release: listing.Release) -> dict[str, str]:
    size, steps = release["bytes"], release["steps"]
    return {
        "time": release["time"],
        "user": release["user"],
        "dataset": ", ".join(f"{name} v{number or '?'}" for name, number in release["versions"].items()) or "-",
        "study": (release["study_title"] or "-")[:30],
        "size": ("-" if size is None else f"{size:,} B") + f" in {steps:,} steps" * (steps > 1),
        "reason": (release["reason"] or "-")[:30],
        "what": f"{release['what'].removesuffix('.')}. {release['allowed']}.",
    }


def show(options: argparse.Namespace) -> None:
    state = StateFolder(options.state)
    asked = filters.Asked(*(getattr(options, name) for name in filters.Asked._fields))
    chosen = filters.resolve(state, asked, filters.choices(state))
    if options.csv or options.report:
        if isinstance(sys.stdout, io.TextIOWrapper):  # The signature is of the text, so no letter may be replaced.
            sys.stdout.reconfigure(encoding="utf-8")
        with io.TextIOWrapper(exports.export(state, chosen, "csv" if options.csv else "report"), "utf-8") as file:
            shutil.copyfileobj(file, sys.stdout)
        return
    releases = listing.oldest_first(state, chosen)
    if options.json:
        _print_json(releases)
    else:
        matching = "Nothing has left this node." if chosen.in_words() == "none" else "No release matches."
        print_rows(list(map(_for_table, releases)), False, _COLUMNS, matching)
    for gap in listing.gaps(state, chosen.zone):
        print(gap, file=sys.stderr if options.json else sys.stdout)
