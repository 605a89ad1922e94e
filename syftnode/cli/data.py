"""`syftnode data`."""

import argparse

from syftnode.cli import preview as previews
from syftnode.cli.terminal import printable
from syftnode.node.readers import Table


def describe_table(name: str, table: Table, public: bool) -> str:
    left_out = f" Left out: {', '.join(table.left_out)}." if table.left_out else ""
    kind = "public" if public else "private"
    return printable(f"Hosting {name} as {kind} data of shape {table.data.shape}.{left_out}")


def preview(options: argparse.Namespace) -> None:
    previews.preview(options.file, options.target, options.json)
