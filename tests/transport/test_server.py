import asyncio
import socket
from collections import Counter

from websockets.asyncio.client import connect

from syftnode.protocol import limits
from syftnode.transport import frames
from syftnode.transport.async_websocket import Turns
from syftnode.transport.hub_protocol import BUFFERS
from syftnode.transport.server import Upgrade, serving


async def test_a_flood_over_several_connections_gets_one_turn_and_loses_nothing():
    turns, turn, taken, seen = Turns(), 0, Counter(), {}
    messages = [number.to_bytes(2) for number in range(3000)]

    async def handle(connection):
        def take(message):
            taken[turn] += 1
            seen.setdefault(connection, []).append(message)

        connection.turns = turns
        connection.deliver_to(take)
        await connection.wait_closed()

    async def route(connection, request):
        return Upgrade(handle, None)

    async with (
        serving(socket.create_server(("127.0.0.1", 0)), None, route, BUFFERS, None) as server,
        asyncio.timeout(60),
    ):
        address = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        clients = [await connect(address, proxy=None) for _ in range(3)]
        for client in clients:
            client.transport.write(b"".join(frames.framed(each, False, masked=True)[0] for each in messages))
        while taken.total() < 3 * len(messages):
            turn += 1
            await asyncio.sleep(0)
        await asyncio.gather(*(client.close() for client in clients))
    assert list(seen.values()) == [messages] * 3
    assert max(taken.values()) <= 2 * limits.FRAMES_PER_TURN  # what was left of one turn, and the next
