"""A client that follows docs/protocol.md and uses nothing from syftnode."""

import base64
import itertools
import json
import math

import msgpack
from websockets.sync.client import connect

HELLO, WELCOME, BATCH, CALL, REPLY, FAILURE, CHUNK, CREDIT, CANCEL, RESET = range(90, 100)
TENSOR = 14
CHUNK_BYTES = 2**19


class NodeError(Exception):
    def __init__(self, code, text):
        super().__init__(f"{code}: {text}")
        self.code = code


def escape(tree):
    if isinstance(tree, list):
        return [escape(item) for item in tree]
    if isinstance(tree, bytes):
        return {"b": base64.b64encode(tree).decode()}
    if isinstance(tree, float) and (not math.isfinite(tree) or tree.is_integer()):
        return {"f": json.dumps(tree)}
    return {"i": str(tree)} if isinstance(tree, int) and abs(tree) >= 2**53 else tree


def unescape(member):
    ((kind, text),) = member.items()
    return {"b": base64.b64decode, "f": float, "i": int}[kind](text)


CODECS = {
    "msgpack": (msgpack.packb, msgpack.unpackb),
    "json": (lambda tree: json.dumps(escape(tree)).encode(), lambda frame: json.loads(frame, object_hook=unescape)),
}


class Client:
    def __init__(self, socket):
        self.socket = socket
        self.codec = socket.subprotocol.removeprefix("syftnode.v1.")
        self.encode, self.decode = CODECS[self.codec]
        self.failures = []  # of messages that nobody waited for
        self.requests = itertools.count()
        self.greet()

    def greet(self):
        self.socket.send(self.encode([HELLO, [[1]]]), text=self.codec == "json")
        self.sent = self.processed = 0
        self.answers, self.blobs = {}, []
        code, (_, self.node, self.user, self.window, _) = self.decode(self.socket.recv(30))
        assert code == WELCOME

    def send(self, message):
        while self.sent - self.processed >= self.window and message[0] != CANCEL:
            self.receive()
        frame = self.encode(message)
        self.sent += len(frame)
        self.socket.send(frame, text=self.codec == "json")

    def send_blob(self, number, data):
        for offset in range(0, len(data), CHUNK_BYTES):
            self.send([CHUNK, [number, len(data), offset, data[offset : offset + CHUNK_BYTES]]])

    def receive(self):
        code, fields = self.decode(self.socket.recv(30))
        if code == CHUNK:
            number, _, offset, data = fields
            if offset == 0:
                self.blobs = [*self.blobs[:number], bytearray()]
            self.blobs[number] += data
            return
        blobs, self.blobs = self.blobs, []
        if code == CREDIT:
            (self.processed,) = fields
        elif code == REPLY:
            request, value = (*fields, None)[:2]
            if isinstance(value, list) and value[0] == TENSOR and isinstance(value[1][2], int):
                value[1][2] = bytes(blobs[value[1][2]])
            self.answers[request] = value
        elif code == FAILURE and fields[0] is None:
            self.failures.append(NodeError(*fields[1:]))
        elif code == FAILURE:
            self.answers[fields[0]] = NodeError(*fields[1:])
        elif code == RESET:
            self.greet()
            raise NodeError(*fields)

    def call(self, message=None):
        request = next(self.requests)
        self.send([CALL, [request, message]])
        while request not in self.answers:
            self.receive()
        if isinstance(answer := self.answers.pop(request), NodeError):
            raise answer
        return answer


def open_socket(link, codec, **options):
    return connect(link, subprotocols=[f"syftnode.v1.{codec}"], max_size=2**24, max_queue=None, proxy=None, **options)
