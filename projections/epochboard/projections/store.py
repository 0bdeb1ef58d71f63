"""A board's projections, as the server uses them: one SQLite file, which the log can always rebuild.

Whatever changes the file runs alone, and to its end even if its caller is cancelled.
So `position` always comes to match the file. Reports have connections of their own, and borrow threads.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio

from epochboard.projections import reports
from epochboard.projections.archive import SqliteArchive
from epochboard.projections.comparison import Comparison, pin
from epochboard.projections.database import READERS, OpenFile, Retired
from epochboard.projections.sql import Connection, ProjectionDamaged
from epochboard.projections.tables import parts
from epochboard.projections.tables.rows import Rows
from epochboard.projections.writer import delete_files
from epochboard.schemas import large
from epochboard.schemas.archive import Archive
from epochboard.schemas.base import Shape
from epochboard.schemas.batches import Position
from epochboard.schemas.reports import Viewer
from epochboard.schemas.wire import Report

__all__ = ["Comparison", "ProjectionDamaged", "Projections", "Rows"]

T = TypeVar("T")

_SCRUB_INTERVAL = 0.25


class Projections:
    def __init__(self, file: OpenFile) -> None:
        self.path = file.path
        self.position: Position = file.writer.position
        """The last batch whose rows are committed and visible."""
        self._file = file
        self._archive = SqliteArchive(file.archive_db, self.position.epoch)
        self._reading = anyio.CapacityLimiter(READERS)
        self._lock = asyncio.Lock()
        self._comparisons: list[Comparison] = []
        self._scrubbing: asyncio.Task[None] | None = None
        self._replaced: list[OpenFile] = []
        self._closed = False

    @classmethod
    async def open(cls, path: Path | str) -> "Projections":
        """A file that is damaged, or of another version, is discarded and started empty."""
        return cls(await OpenFile.open(Path(path)))

    @classmethod
    async def draft(cls, path: Path) -> "Projections":
        """Empty ones that are only written, until they replace others. That costs less."""
        return cls(await OpenFile.open(path, draft=True))

    @property
    def archive(self) -> Archive:
        """For the event loop's thread only. It stays valid across `replace_with` and `reset`."""
        return self._archive

    async def apply(self, rows: Rows) -> None:
        """One transaction. `ValueError` unless the rows follow `position`. Any failure changes nothing."""
        if rows.size:
            await self._alone(partial(self._apply, rows))

    async def answer(self, report: Report, viewer: Viewer) -> Shape:
        return await self._look(lambda db: reports.answer(db, report, viewer))

    async def has_value(self, value: large.Reference) -> bool:
        """Whether all the parts of a large value are here."""
        return await self._look(lambda db: parts.has_value(db, value))

    async def spliced(self, runs: Sequence[bytes | large.Span]) -> bytes | None:
        """The runs joined, with the text of large values for the spans. None if one has gone."""
        return await self._look(lambda db: parts.read(db, runs))

    async def _look(self, look: Callable[[Connection], T]) -> T:
        while True:
            file = self._file
            if not file.retired and not self._closed:
                with suppress(Retired):
                    return await anyio.to_thread.run_sync(
                        file.look, look, abandon_on_cancel=True, limiter=self._reading
                    )
            async with self._lock:  # Waits for the swap.
                self.check_usable()

    async def compare(self, aside: "Projections") -> Comparison:
        """Pins both as they are now. Either may then move on."""

        async def pin_both() -> Comparison:
            self.check_usable()
            aside.check_usable()
            if not self._file.in_place():
                return Comparison(None)
            comparison = Comparison(await asyncio.to_thread(pin, self.path, aside.path))
            self.take_part(comparison)
            aside.take_part(comparison)
            return comparison

        return await self._alone(pin_both)

    def take_part(self, comparison: Comparison) -> None:
        """Notes that a comparison has pinned this file, so that it is ended before the file goes."""
        self._comparisons = [*(other for other in self._comparisons if other.pinned), comparison]

    async def finish_comparisons(self) -> None:
        for comparison in tuple(self._comparisons):
            if comparison.pinned:
                with suppress(Exception):  # Whoever asks the comparison gets the same outcome.
                    await comparison.differences()

    async def hand_over(self) -> Path:
        """Closes it, and returns its file, which is then whole without its WAL."""
        self.check_usable()
        if not self._file.in_place():
            raise ProjectionDamaged("the file of the rebuilt projections has been deleted: rebuild them again")
        if not await self._alone(self._close):
            raise ProjectionDamaged("the rebuilt projections could not be written out: rebuild them again")
        return self.path

    async def replace_with(self, aside: "Projections") -> None:
        """Swaps in `aside`, which must be on the same file system, and is consumed. Call `free_replaced` after it."""
        await self.finish_comparisons()
        await aside.finish_comparisons()
        await self._alone(partial(self._replace_with, aside))

    async def free_replaced(self) -> None:
        """The file system takes about a second to free two gigabytes. Nothing else has to wait for that."""
        with anyio.CancelScope(shield=True):
            while self._replaced:
                await self._replaced.pop().close()

    async def reset(self) -> None:
        await self._alone(lambda: self._swap(self._file.emptied))
        await self.free_replaced()

    async def close(self) -> None:
        await self._alone(self._close)

    async def discard(self) -> None:
        """Closes it and deletes its files."""

        async def close_and_delete() -> None:
            await self._close()
            await asyncio.to_thread(delete_files, self.path)

        await self._alone(close_and_delete)

    async def _alone(self, work: Callable[[], Awaitable[T]]) -> T:
        async def locked() -> T:
            async with self._lock:
                return await work()

        return await asyncio.shield(locked())

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError("the projections are closed")

    def check_usable(self) -> None:
        self._check_open()
        if self._file.retired:
            raise ProjectionDamaged("the projections' file could not be replaced: rebuild them from the log")

    def _announce(self) -> None:
        self.position = self._file.writer.position
        self._archive.db, self._archive.epoch = self._file.archive_db, self.position.epoch

    async def _apply(self, rows: Rows) -> None:
        self.check_usable()
        await self._file.writer.apply(rows)
        self._announce()
        if self._file.writer.scrub_due and (self._scrubbing is None or self._scrubbing.done()):
            self._scrubbing = asyncio.create_task(self._scrub())

    async def _scrub(self) -> None:
        """A reader kept forgotten bytes in the files. Removes them once it has gone, without delaying `apply`."""
        while self._file.writer.scrub_due and not self._file.retired:
            await asyncio.sleep(_SCRUB_INTERVAL)
            async with self._lock:
                if not self._file.retired:
                    await self._file.writer.scrub()

    async def _replace_with(self, aside: "Projections") -> None:
        self._check_open()
        await self._swap(partial(self._file.replaced_by, await aside.hand_over()))

    async def _swap(self, successor: Callable[[], Awaitable[OpenFile]]) -> None:
        """Until the successor is open, the archive goes on reading the old file through its descriptor."""
        self._check_open()
        await self._end_comparisons()
        old = self._file
        self._file = await successor()
        self._announce()
        self._replaced.append(old)

    async def _end_comparisons(self) -> None:
        while self._comparisons:
            await self._comparisons.pop().close()

    async def _close(self) -> bool:
        """True if the database file is whole without its WAL."""
        if self._closed:
            return False
        self._closed = True
        if self._scrubbing is not None:
            self._scrubbing.cancel()
        await self._end_comparisons()
        await self.free_replaced()
        self._file.archive_db.close()  # On its own thread, so that no look-up is under way.
        return await self._file.close()
