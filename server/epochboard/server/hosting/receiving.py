"""Takes in large values. Each gathers in a nameless file, is inspected whole, and only then goes into the log.

Its parts ride in the term's batches, a few at a time, so other calls are not held up. A value that the projections
already hold is not logged again.
"""

import asyncio
import math
import tempfile
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import IO

import anyio

from epochboard.schemas import large, limits, wire
from epochboard.schemas.base import Json, Ready
from epochboard.schemas.refusals import Refusal, RefusalError, refuse
from epochboard.server.core.effects.registry import bound_to
from epochboard.server.core.intake.uploads import Upload, Uploads
from epochboard.server.core.sequencer import Errand
from epochboard.server.hosting.clock import Clock
from epochboard.server.hosting.inspection import Question, inspect
from epochboard.server.replica.replica import Replica

# One of each for the whole process, which bounds its memory. A small value never waits behind a large one.
_INSPECTORS = {False: ThreadPoolExecutor(1, "inspect-small"), True: ThreadPoolExecutor(1, "inspect-large")}


class Receiver:
    """One lives as long as a term."""

    def __init__(self, replica: Replica, uploads: Uploads, clock: Clock, wake: Callable[[], None]) -> None:
        self._replica, self._uploads, self._clock, self._wake = replica, uploads, clock, wake
        self._files: dict[Upload, IO[bytes]] = {}
        self._logging = anyio.Lock()
        self._waiting: deque[tuple[large.Part, int, anyio.Event]] = deque()
        self._in_flight: list[anyio.Event] = []

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def take(self) -> list[large.Part]:
        """The parts for the next batch. Call `stored` once the log has it."""
        parts, room = [], large.PART_BYTES
        while self._waiting and (room := room - self._waiting[0][1]) >= 0:
            part, _, stored = self._waiting.popleft()
            parts.append(part)
            self._in_flight.append(stored)
        return parts

    def stored(self) -> None:
        while self._in_flight:
            self._in_flight.pop().set()

    def close(self) -> None:
        self._uploads.expire(math.inf)

    async def receive(self, errand: Errand, piece: wire.Upload) -> Ready:
        upload = self._uploads.admit((*errand.address, piece.id), piece, self._clock.now())
        if piece.start == upload.received < upload.size and upload.expires != math.inf:
            upload.expires = math.inf
            try:
                await self._add(upload, piece)
            except BaseException as error:
                self._uploads.end(upload)
                if isinstance(error, OSError):
                    raise refuse("ServerFault", f"The server cannot keep a large value: {error.strerror}.") from None
                raise
        elif upload.expires == math.inf:
            raise RefusalError(
                Refusal("Unavailable", "An earlier piece of this upload is being stored.", retry_after=0.1)
            )
        return Ready(upload.value is not None)

    async def _add(self, upload: Upload, piece: wire.Upload) -> None:
        if upload not in self._files:
            self._files[upload] = tempfile.TemporaryFile(dir=self._replica.projector.projections.path.parent)  # noqa: SIM115
            upload.on_end = lambda: self._close(upload)
        await anyio.to_thread.run_sync(_append, self._files[upload], piece.data)
        upload.received += len(piece.data)
        if upload.received < upload.size:
            self._uploads.touch(upload, self._clock.now())
        else:
            await self._finish(upload, self._files[upload], piece)
            self._close(upload)

    def _close(self, upload: Upload) -> None:
        # On the thread that may still be reading it, if the term ended in the middle of an inspection.
        if (file := self._files.pop(upload, None)) is not None:
            _inspector(upload).submit(file.close)

    async def _finish(self, upload: Upload, file: IO[bytes], piece: wire.Upload) -> None:
        replica, uploads = self._replica, self._uploads
        question = Question(piece.tool, bound_to(replica.state.tools.get(piece.tool), piece.fingerprint)[1])
        found = await asyncio.wrap_future(_inspector(upload).submit(inspect, file, question))
        if isinstance(found, Refusal):
            raise RefusalError(found)
        file.seek(0)
        if found.size <= limits.LARGE_BYTES:
            return uploads.complete(upload, Json(file.read()), self._clock.now(), logged=False)
        uploads.identify(upload, found.large)
        # The projections must keep up, or the parts would pile up in memory.
        alone: AbstractAsyncContextManager[object] = self._logging if found.size > large.PART_BYTES else nullcontext()
        async with alone:
            await replica.projector.reach(replica.state.epoch)
            known = await replica.projector.projections.has_value(found)
            upload.shared |= known
            if not known:
                await self._log(file, found)
                await replica.projector.flush()
        return uploads.complete(upload, found.as_value(), self._clock.now(), logged=not known)

    async def _log(self, file: IO[bytes], value: large.Reference) -> None:
        start = 0
        while start < value.size:
            text, size = await anyio.to_thread.run_sync(_part_at, file, start)
            self._waiting.append((large.Part(value.large, start, text), size, stored := anyio.Event()))
            self._wake()
            await stored.wait()
            start += size


def _inspector(upload: Upload) -> ThreadPoolExecutor:
    return _INSPECTORS[upload.size > limits.MAX_MESSAGE_BYTES]


def _append(file: IO[bytes], data: bytes) -> None:
    file.write(data)
    file.flush()


def _part_at(file: IO[bytes], start: int) -> tuple[str, int]:
    file.seek(start)
    size = large.cut(data := file.read(large.PART_BYTES + 1))
    return data[:size].decode(), size
