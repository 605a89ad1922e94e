"""`syftnode peer`."""

import argparse

from syftnode.cli import url_file
from syftnode.cli.output import print_rows
from syftnode.node.signing import Signer
from syftnode.node.state import StateFolder, peers
from syftnode.protocol import limits
from syftnode.serde.codecs import find_codec
from syftnode.transport.dial import dial


def add(options: argparse.Namespace) -> None:
    state, link = StateFolder(options.state), url_file.given(options.link)
    socket, welcome = dial(link, find_codec("msgpack"), limits.HANDSHAKE_SECONDS, options.ca)
    socket.say_goodbye()
    socket.close()
    name = options.name or welcome.node
    # However the certificate was verified just now, it is this key that is trusted from here on.
    proven = socket.identity(welcome.identity)
    peers.add(
        state, name, proven, welcome.identity, link._replace(pin=proven.partition("@")[0] if link.secure else None)
    )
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
