"""Records, with file descriptors, between a node and its own processes. It does not import torch."""

import os
import socket
import struct
from collections.abc import Sequence
from typing import Any

import msgpack

from syftnode.protocol import limits

LENGTH = struct.Struct("!I")
_MOST_DESCRIPTORS = 64

# Exit statuses with which a worker tells why it ended itself.
EXIT_CANCELLED, EXIT_OUT_OF_MEMORY = 70, 71
# A child notes each running operator's number in memory that the fork server shares. This stands for none.
IDLE = -1


def send(sock: socket.socket, record: Any, descriptors: Sequence[int] = ()) -> None:
    body = msgpack.packb(record)
    data = LENGTH.pack(len(body)) + body
    sent = socket.send_fds(sock, [data], descriptors)
    if sent < len(data):
        sock.sendall(data[sent:])


def receive(sock: socket.socket) -> tuple[Any, list[int]]:
    """The next record and its descriptors. Raises EOFError when the other end has gone."""
    try:
        header, descriptors, _, _ = socket.recv_fds(sock, LENGTH.size, _MOST_DESCRIPTORS)
    except ConnectionError:
        raise EOFError from None
    try:
        (size,) = LENGTH.unpack(header + exactly(sock, LENGTH.size - len(header)))
        if size > limits.FRAME_BYTES:
            raise EOFError
        return msgpack.unpackb(exactly(sock, size), use_list=False), descriptors
    except BaseException:
        close_all(descriptors)
        raise


def is_waiting_whole(sock: socket.socket) -> bool:
    """For a readable socket: whether its next record is short and has all arrived, so that `receive` cannot block."""
    start = sock.recv(limits.KIB, socket.MSG_PEEK)
    return len(start) >= LENGTH.size + int.from_bytes(start[: LENGTH.size])


def exactly(sock: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        more = sock.recv(size - len(data), socket.MSG_WAITALL)
        if not more:
            raise EOFError
        data += more
    return data


def close_all(descriptors: Sequence[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
