"""Reverse echo and fetch on Tornado. The one argument is the path of the rig's JSON."""

import asyncio
import json
import sys

from tornado.httpclient import AsyncHTTPClient
from tornado.iostream import IOStream, StreamClosedError
from tornado.tcpserver import TCPServer


class Server(TCPServer):
    def __init__(self, rig: dict[str, str]) -> None:
        super().__init__()
        self.items = rig["WebURL"] + "/items/"
        self.client = AsyncHTTPClient(max_clients=1024)
        self.answer = {"echo": self.echo, "fetch": self.fetch}[rig["Service"]]

    async def handle_stream(self, stream: IOStream, address: tuple[str, int]) -> None:
        stream.set_nodelay(True)
        try:
            await self.answer(stream)
        except StreamClosedError:
            pass

    async def echo(self, stream: IOStream) -> None:
        while True:
            piece = await stream.read_bytes(20, partial=True)
            await stream.write(piece[::-1])

    async def fetch(self, stream: IOStream) -> None:
        while True:
            line = await stream.read_until(b"\n")
            reply = await self.client.fetch(self.items + line.strip().decode())
            await stream.write(b"%d %d\n%b\n" % (reply.code, len(reply.body), reply.body))


async def main() -> None:
    with open(sys.argv[1]) as file:
        rig = json.load(file)
    Server(rig).listen(int(rig["Port"]), rig["Host"], backlog=4096)
    await asyncio.Event().wait()


asyncio.run(main())
