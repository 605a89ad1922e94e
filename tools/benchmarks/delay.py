"""A TCP proxy on loopback that delays both directions, as a long link does, without limiting their rate."""

import asyncio
import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator
from urllib.parse import urlsplit


async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, seconds: float) -> None:
    on_the_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while True:
            due, data = await on_the_way.get()
            await asyncio.sleep(due - time.monotonic())
            if not data:
                return writer.close()
            writer.write(data)

    delivering = asyncio.create_task(deliver())
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(2**20):
            on_the_way.put_nowait((time.monotonic() + seconds, data))
    on_the_way.put_nowait((time.monotonic() + seconds, b""))
    await delivering


async def serve(port: int, round_trip: float) -> None:
    async def join(client_reader: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        node_reader, node = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(client_reader, node, round_trip / 2), carry(node_reader, client, round_trip / 2))

    server = await asyncio.start_server(join, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


@contextlib.contextmanager
def delayed(link: str, round_trip: float) -> Iterator[str]:
    """A link to the same node through the proxy, which has a process of its own."""
    port = urlsplit(link).port
    with subprocess.Popen([sys.executable, __file__, str(port), str(round_trip)], stdout=subprocess.PIPE) as proxy:
        try:
            assert proxy.stdout is not None
            yield link.replace(f":{port}/", f":{int(proxy.stdout.readline())}/")
        finally:
            proxy.kill()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), float(sys.argv[2])))
