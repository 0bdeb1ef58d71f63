"""One projections file and its connections: the writer's, the archive's, and one for each report that runs.

Every connection is opened at the start, so all go on working if the file is deleted under them.
"""

import asyncio
import os
import queue
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import structlog

from epochboard.projections import sql
from epochboard.projections.disk import sync_path
from epochboard.projections.sql import Connection, ProjectionDamaged
from epochboard.projections.writer import Writer, delete_files, delete_sidecars

T = TypeVar("T")

READERS = 3
"""How many reports run at once."""

log = structlog.get_logger()


class Retired(Exception):
    """The file went out of use before the report was done. Ask its successor."""


class OpenFile:
    def __init__(self, path: Path, writer: Writer) -> None:
        """Blocks. Use `open`."""
        self.path = path
        self.writer = writer
        self.retired = False
        self._identity = path.stat()
        with ExitStack() as undo:
            self.archive_db, *self._readers = (self._reader(undo) for _ in range(1 + READERS))
            undo.pop_all()
        self._idle: queue.SimpleQueue[Connection | None] = queue.SimpleQueue()
        for db in self._readers:
            self._idle.put(db)

    @classmethod
    async def open(cls, path: Path, *, draft: bool = False) -> "OpenFile":
        await asyncio.to_thread(path.parent.mkdir, parents=True, exist_ok=True)
        if draft:
            await asyncio.to_thread(delete_files, path)
        try:
            writer = await Writer.open(path, draft=draft)
        except ProjectionDamaged as damage:
            log.warning("projections_discarded", path=str(path), reason=str(damage))
            await asyncio.to_thread(delete_files, path)
            writer = await Writer.open(path)
        try:
            return await asyncio.to_thread(cls, path, writer)
        except BaseException:
            await writer.db.close()
            raise

    def _reader(self, undo: ExitStack) -> Connection:
        db = sql.connect(self.path)
        undo.callback(db.close)
        db.execute("PRAGMA cache_size = -8192")
        sql.scalar(db, "SELECT 1 FROM position")  # The first read opens the WAL.
        return db

    def in_place(self) -> bool:
        try:
            return os.path.samestat(self._identity, self.path.stat())
        except FileNotFoundError:
            return False

    def look(self, look: Callable[[Connection], T]) -> T:
        """Blocks."""
        db = self._idle.get()
        try:
            if db is None or self.retired:
                raise Retired
            with sql.noticing_damage(), sql.transaction(db):
                return look(db)
        except sqlite3.OperationalError:
            if self.retired:
                raise Retired from None
            raise
        finally:
            self._idle.put(db)

    async def retire(self) -> bool:
        """Closes all but the archive's connection. True if the database file is then whole without its WAL."""
        if self.retired:
            return False
        self.retired = True
        await asyncio.to_thread(self._close_readers)
        return await self.writer.close()

    def _close_readers(self) -> None:
        while self._readers:
            for each in self._readers:
                each.interrupt()
            try:
                db = self._idle.get(timeout=0.01)
            except queue.Empty:
                continue
            if db is not None:
                self._readers.remove(db)
                db.close()
        self._idle.put(None)

    async def close(self) -> bool:
        # The archive's connection goes first, since only a writer that closes last removes the WAL.
        await asyncio.to_thread(self.archive_db.close)
        return await self.retire()

    async def emptied(self) -> "OpenFile":
        await self.retire()
        await asyncio.to_thread(delete_files, self.path)
        return await OpenFile.open(self.path)

    async def replaced_by(self, whole: Path) -> "OpenFile":
        """A crash leaves the old file or the new one, and never one with the other's WAL."""
        await asyncio.to_thread(sync_path, whole)
        await asyncio.to_thread(self._move_in, whole, await self.retire())
        return await OpenFile.open(self.path)

    def _move_in(self, whole: Path, old_is_whole: bool) -> None:
        if not old_is_whole:
            self.path.unlink(missing_ok=True)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        delete_sidecars(self.path)
        sync_path(self.path.parent)
        whole.replace(self.path)
        sync_path(self.path.parent)
        delete_sidecars(whole)
