"""The client of the payment and booking service, and the way to start one. It never retries.

`Refused` means that the service surely did nothing. Any other error leaves that open.
"""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import msgspec

from support.ledger import Fault, Line, Request, Traffic


class Refused(Exception):
    pass


class Gone(Refused):
    """What was to be undone no longer stands."""


class Provider:
    def __init__(self, port: int) -> None:
        self.port = port

    async def make(self, request: Request) -> Line:
        return msgspec.convert(await self._send("POST /make", request), Line)

    async def find(self, request: Request) -> Line | None:
        found = await self._send("POST /find", request)
        return None if found is None else msgspec.convert(found, Line)

    async def undo(self, request: Request) -> None:
        with suppress(Gone):
            await self._send("POST /undo", request)

    async def cancel(self, line: Line) -> None:
        """The service withdraws a booking of its own accord."""
        await self._send("POST /cancel", Request(line.kind, line.order, line.reference))

    async def misbehave(self, *faults: Fault) -> None:
        """Replaces the faults. With none, the service behaves."""
        await self._send("POST /faults", faults)

    async def release(self) -> None:
        await self._send("POST /release")

    async def traffic(self) -> Traffic:
        return msgspec.convert(await self._send("GET /traffic"), Traffic)

    async def ledger(self) -> list[Line]:
        return msgspec.convert(await self._send("GET /ledger"), list[Line])

    async def _send(self, route: str, payload: object = None) -> Any:
        body = b"" if payload is None else msgspec.json.encode(payload)
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        except OSError as error:
            raise Refused("the service cannot be reached") from error
        try:
            writer.write(f"{route} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
            head, _, reply = (await reader.read()).partition(b"\r\n\r\n")
        finally:
            writer.close()
        if not reply:
            raise ConnectionError("the service hung up without a reply")
        status, answer = HTTPStatus(int(head.split()[1])), msgspec.json.decode(reply)
        if status == HTTPStatus.OK:
            return answer
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise ConnectionError(f"the service answered {status}")
        raise (Gone if status == HTTPStatus.GONE else Refused)(answer)


def environment(**more: str) -> dict[str, str]:
    """For a child process that imports `support`."""
    paths = [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH", "")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))} | more


@asynccontextmanager
async def running_service() -> AsyncIterator[Provider]:
    """A fresh service with an empty ledger. It ends with the block, or with this process."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", "support.service", stdin=pipe, stdout=pipe, env=environment()
    )
    try:
        port = await process.stdout.readline() if process.stdout else b""
        if not port:
            raise RuntimeError("The payment and booking service did not start.")
        yield Provider(int(port))
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.communicate(b"")
