"""`syftnode peer`."""

import argparse

from syftnode.cli import url_file
from syftnode.cli.output import print_rows
from syftnode.node.peers.adding import add_peer
from syftnode.node.signing import Signer
from syftnode.node.state import StateFolder, peers


def add(options: argparse.Namespace) -> None:
    state, link = StateFolder(options.state), url_file.given(options.link)
    name = add_peer(state, link, options.name, options.ca)
    print(f"{name} is a peer: this node now sends tensors to it directly.")


def list_peers(options: argparse.Namespace) -> None:
    print_rows(
        peers.listed(StateFolder(options.state)), options.json, ("name", "address", "identity"), "There are no peers."
    )


def identity(options: argparse.Namespace) -> None:
    print(Signer(StateFolder(options.state)).public.hex())


def remove(options: argparse.Namespace) -> None:
    peers.remove(StateFolder(options.state), options.name)
    print(f"{options.name} is no longer a peer.")
