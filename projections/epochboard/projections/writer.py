"""The one connection that writes: the schema, and transactions.

The position is stored in the same transaction as the rows.
"""

import asyncio
import hashlib
import sqlite3
from pathlib import Path

import msgspec

from epochboard.projections import sql
from epochboard.projections.sql import ProjectionDamaged, Table
from epochboard.projections.tables import blackboard, footprints, journal, parts, records
from epochboard.projections.tables.rows import Rows
from epochboard.schemas.batches import Position

VERSION = 13
"""Raise it when rows change their meaning. A change to the tables' definitions is noticed without it."""

TABLES = (
    Table("position", ("id",), "CREATE TABLE position (id INTEGER PRIMARY KEY, body BLOB)", body="'Position'"),
    *journal.TABLES,
    *blackboard.TABLES,
    *footprints.TABLES,
    *records.TABLES,
    *parts.TABLES,
)
_SCHEMA = ";\n".join(table.definition for table in TABLES)
STAMP = int(hashlib.sha256(f"{VERSION}{_SCHEMA}".encode()).hexdigest()[:7], 16)
_CHECKED_WHOLE_BYTES = 32 << 20
"""Checking every page of a larger file would delay a restart. Its damage is met when it is read."""

_PRAGMAS = (
    "page_size = 8192",
    "journal_mode = {journal}",
    "synchronous = NORMAL",
    # Always on: pages that split before a value is forgotten would otherwise keep a copy of it.
    "secure_delete = ON",
    "temp_store = MEMORY",
    "cache_size = -16384",
    # A checkpoint's fsync delays the log's own on the same disk, for as long as it has bytes to write.
    "wal_autocheckpoint = 64",
    f"journal_size_limit = {64 << 20}",
)


def delete_files(path: Path) -> None:
    # The database goes first: without its WAL it might be half a checkpoint.
    path.unlink(missing_ok=True)
    delete_sidecars(path)


def delete_sidecars(path: Path) -> None:
    for suffix in ("-wal", "-shm", "-journal"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


class Writer:
    """Its caller runs one method at a time, and to its end."""

    def __init__(self, db: sql.Writing) -> None:
        self.db = db
        self.position = Position()
        self.scrub_due = False
        """The files may still contain the bytes of something forgotten."""

    @classmethod
    async def open(cls, path: Path, *, draft: bool = False) -> "Writer":
        """Raises `ProjectionDamaged` if the file is damaged, or of another version.

        A `draft` has no WAL, and so writes and syncs half as much. Nobody may read it, and a crash ruins it.
        """
        pragmas = "".join(f"PRAGMA {pragma};" for pragma in _PRAGMAS).format(journal="MEMORY" if draft else "WAL")
        writer = cls(await sql.connect_to_write(path))
        try:
            with sql.noticing_damage():
                await writer.db.executescript(pragmas)
                if not await sql.run(writer.db, "SELECT count(*) FROM sqlite_master"):
                    await writer._create()
                writer.position = await writer._check(path)
                # A crash may have come between a redaction and its scrub.
                writer.scrub_due = not await writer.empty_wal()
        except BaseException:
            await writer.db.close()
            raise
        return writer

    async def _create(self) -> None:
        await self.db.executescript(f"BEGIN; {_SCHEMA}; PRAGMA user_version = {STAMP};")
        await sql.run(self.db, "INSERT INTO position VALUES (1, ?)", (sql.encode(Position()),))
        await self.db.commit()

    async def _check(self, path: Path) -> Position:
        if await sql.run(self.db, "PRAGMA user_version") != STAMP:
            raise ProjectionDamaged("the projections are of another version")
        size = (await asyncio.to_thread(path.stat)).st_size
        if size <= _CHECKED_WHOLE_BYTES and await sql.run(self.db, "PRAGMA quick_check(1)") != "ok":
            raise ProjectionDamaged("the projections fail SQLite's check")
        for table in TABLES:
            await sql.run(self.db, f"SELECT 1 FROM {table.name} LIMIT 1")
        stored = await sql.run(self.db, "SELECT CAST(body AS BLOB) FROM position")
        position = msgspec.json.decode(stored or b"", type=Position)
        last = await sql.run(self.db, "SELECT coalesce(max(epoch), 0) FROM journal")
        if max(last, position.origin.horizon) != position.epoch:
            raise ProjectionDamaged("the projections' journal does not end at their position")
        return position

    async def apply(self, rows: Rows) -> None:
        with sql.noticing_damage():
            try:
                await sql.run(self.db, "BEGIN IMMEDIATE")
                await rows.write(self.db, self.position)
                await sql.run(self.db, "UPDATE position SET body = ?", (sql.encode(rows.position),))
                await sql.run(self.db, "COMMIT")
            except BaseException:
                await self.db.rollback()
                raise
        self.position = rows.position
        if rows.forgotten or rows.redactions:
            self.scrub_due = True
            await self.scrub(patience=0.2)

    async def scrub(self, patience: float = 0.0) -> None:
        """Never raises, since the redaction is committed. `scrub_due` stays set until it succeeds."""
        try:
            self.scrub_due = not await self.empty_wal(patience)
        except sqlite3.Error:
            self.scrub_due = True

    async def empty_wal(self, patience: float = 0.0) -> bool:
        """Moves the WAL into the database and truncates it. False if a reader still needs it."""
        await sql.run(self.db, f"PRAGMA busy_timeout = {int(patience * 1000)}")
        try:
            return not await sql.run(self.db, "PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            await sql.run(self.db, "PRAGMA busy_timeout = 5000")

    async def close(self) -> bool:
        """True if the database file is then whole without its WAL."""
        try:
            return await self.empty_wal(patience=1.0)
        except sqlite3.Error:
            return False
        finally:
            await self.db.close()
