"""Loopback proxies that stand between the processes of one cluster, so that their connections can be cut."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from epochboard.ops.cluster import GOSSIP
from epochboard.server.broker.addresses import LOOPBACK

Cut = Literal["sever", "freeze"]
"""Severed connections close, and new ones are turned away. Frozen ones stay open, and deliver late."""


class Proxy:
    def __init__(self, who: str, target: int) -> None:
        self.who, self.target = who, target
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port: int = self._listener.getsockname()[1]
        self._severed = False
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._carrying: set[asyncio.Task[None]] = set()
        self._serving = asyncio.create_task(self._serve())

    def cut(self, how: Cut) -> None:
        if how == "freeze":
            return self._flowing.clear()
        self._severed = True
        for task in self._carrying:
            task.cancel()

    def heal(self) -> None:
        self._severed = False
        self._flowing.set()

    async def close(self) -> None:
        for task in (tasks := [self._serving, *self._carrying]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._listener.close()

    async def _serve(self) -> None:
        self._listener.setblocking(False)
        while True:
            near, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            task = asyncio.create_task(self._carry(near))
            self._carrying.add(task)
            task.add_done_callback(self._carrying.discard)

    async def _carry(self, near: socket.socket) -> None:
        if self._severed:
            return near.close()
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ends = [await asyncio.open_connection(sock=near)]
        pumps: list[asyncio.Task[None]] = []
        try:
            with suppress(OSError):
                await self._flowing.wait()
                ends.append(await asyncio.open_connection(LOOPBACK, self.target))
                pumps = [asyncio.create_task(self._pump(ends[n][0], ends[1 - n][1])) for n in (0, 1)]
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pump in pumps:
                pump.cancel()
            for _, writer in ends:
                writer.transport.abort()

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, RuntimeError):
            while data := await reader.read(1 << 16):
                await self._flowing.wait()
                writer.write(data)
                await writer.drain()
        await self._flowing.wait()


class Network:
    def __init__(self) -> None:
        self._proxies: dict[tuple[str, int], Proxy] = {}
        self._nowhere = socket.socket()
        self._nowhere.bind((LOOPBACK, 0))

    def detour(self, who: str, port: int) -> int:
        if who == GOSSIP:
            # Nodes that dialled each other by hearsay would get round a cut. This port is held, and never listens.
            return int(self._nowhere.getsockname()[1])
        if (who, port) not in self._proxies:
            self._proxies[who, port] = Proxy(who, port)
        return self._proxies[who, port].port

    @contextmanager
    def cut(self, how: Cut, chosen: Callable[[Proxy], bool]) -> Iterator[None]:
        proxies = [proxy for proxy in self._proxies.values() if chosen(proxy)]
        if not proxies:
            raise LookupError("there is no such connection to cut")
        for proxy in proxies:
            proxy.cut(how)
        try:
            yield
        finally:
            for proxy in proxies:
                proxy.heal()

    async def aclose(self) -> None:
        self._nowhere.close()
        await asyncio.gather(*(proxy.close() for proxy in self._proxies.values()))
