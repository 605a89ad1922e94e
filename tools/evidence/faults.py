"""A TCP proxy on loopback that breaks its connections, for the tests and the evidence of reconnection."""

import contextlib
import math
import select
import socket
import struct
import threading

from syftnode.protocol.url import Link

UP, DOWN = 0, 1  # towards the node, and towards the client


class FaultProxy:
    """`link` leads to the given node through it.

    `plan()` is called for each connection. It gives the bytes that may pass each way before it is cut, and
    whether the node's half is then left open.
    """

    def __init__(self, link, plan=lambda: (math.inf, math.inf, False)):
        self.plan = plan
        self.carried = [0, 0]
        self.cuts = [0, 0]
        self.connections = 0
        self.refusing = False  # New connections are closed at once.
        self.swallowing = [False, False]  # What is sent that way is taken, and lost.
        self.frozen = False  # Nothing is read or passed on, as when a VPN has gone.
        self.target = Link.parse(link)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.link = self.target._replace(port=self._listener.getsockname()[1]).url()
        self._pairs, self._half_open = set(), []
        self._closing = threading.Event()
        self._lock = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing.set()
        _drop(self._listener)
        self.cut()
        for each in (self._listener, *self._half_open):
            each.close()

    def cut(self, half_open=False):
        """End the present connections now."""
        for pair in list(self._pairs):
            self._end(pair, half_open)

    def _end(self, pair, half_open):
        with self._lock:
            if pair not in self._pairs:
                return False
            self._pairs.remove(pair)
            client, node = pair
            if half_open:
                self._half_open.append(node.dup())
                if len(self._half_open) > 16:
                    self._half_open.pop(0).close()
            else:
                _drop(node)
            _drop(client)
        return True

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._join, args=(client,), daemon=True).start()

    def _join(self, client):
        with client, contextlib.suppress(OSError):
            if self.refusing:
                return
            with socket.create_connection((self.target.host, self.target.port)) as node:
                pair, (up, down, half_open) = (client, node), self.plan()
                for end in pair:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 5, 0))
                with self._lock:
                    self._pairs.add(pair)
                    self.connections += 1
                back = threading.Thread(target=self._pump, args=(pair, DOWN, down, half_open), daemon=True)
                back.start()
                self._pump(pair, UP, up, half_open)
                back.join()

    def _pump(self, pair, way, allowed, half_open):
        source, sink, poller = pair[way], pair[1 - way], select.poll()
        poller.register(source, select.POLLIN)
        with contextlib.suppress(OSError):
            while pair in self._pairs and allowed > 0:
                if not poller.poll(50) or (self.frozen and not self._closing.wait(0.02)):
                    continue
                if not (data := source.recv(min(allowed, 2**18))):
                    break
                if not self.swallowing[way]:
                    sink.sendall(data)
                allowed -= len(data)
                self.carried[way] += len(data)
        if self._end(pair, half_open and allowed <= 0) and allowed <= 0:
            self.cuts[way] += 1


def _drop(sock):
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
