"""A `Builder` in a process of its own, which takes only the CPU time that nothing else wants.

It gets a log's messages through a socket. It answers each order with a line, which is empty unless it has failed.
It ends when the socket closes, and so also when the server is killed.
"""

import asyncio
import gc
import os
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack, suppress
from io import BufferedRWPair
from pathlib import Path
from time import monotonic

import anyio
import anyio.lowlevel

from epochboard.projections.builder import Builder
from epochboard.projections.store import Projections
from epochboard.projections.writer import STAMP
from epochboard.schemas.batches import FORMAT, Chain, Position

ANSWER_SECONDS = 20.0
PATIENCE_SECONDS, LEAST_BYTES_A_SECOND = 3.0, 1 << 20
"""It is starved once it is so far behind that rate. With a core to itself it does ten times as much."""
_GREETING = b"%d %d\n" % (FORMAT, STAMP)
"""The installed package may have been upgraded since the server started."""
_HEADER = struct.Struct("!cI")
"""An order, and the length of the message that follows."""
_ADD, _WRITE, _FINISH = b"a", b"w", b"f"


class HelperFailed(OSError):
    def __init__(self, what: str) -> None:
        super().__init__(f"The process that builds the new projections {what}.")


class Helper:
    def __init__(self, process: subprocess.Popen[bytes], reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        self._process, self._reader, self._writer = process, reader, writer
        self._expected: bytes | None = _GREETING
        self._patience = PATIENCE_SECONDS

    @classmethod
    async def start(cls, path: Path) -> "Helper":
        """Its caller must `end` it."""
        command, quiet = [sys.executable, "-P", "-m", __name__, str(path)], subprocess.DEVNULL
        try:
            ours, theirs = socket.socketpair()
            with theirs, ExitStack() as undo, anyio.CancelScope(shield=True):
                reader, writer = await asyncio.open_connection(sock=ours)
                undo.callback(writer.close)
                # In a group of its own, so that Ctrl-C reaches only the server. A traceback could quote a value.
                process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=quiet, stderr=quiet, process_group=0)
                undo.pop_all()
        except OSError as error:
            raise HelperFailed(f"did not start ({error.strerror})") from None
        return cls(process, reader, writer)

    @property
    def starved(self) -> bool:
        return self._patience < 0

    async def add(self, messages: list[bytes]) -> None:
        for message in messages:
            await self._order(_ADD, message)

    async def write_rows(self) -> None:
        await self._order(_WRITE)
        await self._await_answer()

    async def finish(self) -> None:
        """Its file is then whole and closed."""
        await self._order(_FINISH)
        await self._await_answer()

    async def end(self) -> None:
        self._process.kill()
        self._writer.transport.abort()
        with anyio.CancelScope(shield=True):
            await asyncio.to_thread(self._process.wait)

    async def _order(self, order: bytes, message: bytes = b"") -> None:
        """It works on one while the next is prepared."""
        await self._await_answer()
        if self._writer.is_closing():
            raise HelperFailed("ended early")
        self._patience = min(PATIENCE_SECONDS, self._patience + len(message) / LEAST_BYTES_A_SECOND)
        self._expected = b"\n"
        self._writer.writelines([_HEADER.pack(order, len(message)), message])

    async def _await_answer(self) -> None:
        if self._expected is None:
            return
        began = monotonic()
        try:
            with anyio.fail_after(ANSWER_SECONDS):
                line = await self._reader.readline()
        except TimeoutError:
            raise HelperFailed("does not answer") from None
        except ConnectionError:
            line = b""
        if not line:
            raise HelperFailed("ended early")
        if line != self._expected:
            raise HelperFailed("is of another release" if self._expected == _GREETING else line.decode().strip())
        if self._expected == _GREETING:
            _lower_priority(self._process.pid)
        else:
            self._patience -= monotonic() - began
        self._expected = None


def _lower_priority(pid: int) -> None:
    """For good: only root could raise it again."""
    with suppress(OSError):  # A sandbox may forbid it.
        if sys.platform == "linux":
            os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
        else:
            os.setpriority(os.PRIO_PROCESS, pid, 19)


def _main(path: Path) -> None:
    gc.freeze()
    server = socket.socket(fileno=sys.stdin.fileno()).makefile("rwb")
    _say(server, _GREETING)
    try:
        if server.peek():
            asyncio.run(_obey(server, path))
    except Exception as error:
        # Only the error's name or the system's words are repeated: a message may quote a value.
        cause = getattr(error, "sqlite_errorname", None) or getattr(error, "strerror", None) or type(error).__name__
        _say(server, f"failed ({cause})\n".encode())


async def _obey(server: BufferedRWPair, path: Path) -> None:
    """If the server dies, the next one deletes the file."""
    builder, chain = Builder(await Projections.draft(path)), Chain(Position())
    while header := server.read(_HEADER.size):
        order, length = _HEADER.unpack(header)
        if order != _ADD:
            await builder.write_rows()
        elif stored := chain.feed(chain.sequence + 1, server.read(length)):
            await builder.add(stored, anyio.lowlevel.checkpoint_if_cancelled)
        if order == _FINISH:
            await builder.projections.hand_over()
        _say(server, b"\n")


def _say(server: BufferedRWPair, line: bytes) -> None:
    server.write(line)
    server.flush()


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
