"""The text of large values, and which events refer to each.

A value's parts go when a `Forgot` takes the last reference to it. Those logged since then stay: they are another
upload's. Parts that were erased, or that nothing ever referred to, stay until a compaction.
"""

from collections.abc import Iterable, Iterator

from epochboard.projections import sql
from epochboard.projections.sql import Cells, Connection, Table
from epochboard.schemas import large

TABLES = (
    Table(
        "parts",
        ("hash", "start"),
        """CREATE TABLE parts (hash TEXT, start INTEGER, before INTEGER, data BLOB);
        CREATE UNIQUE INDEX parts_by_hash ON parts (hash, start)""",
    ),
    # `place` is that of a change, the end of its epoch for a turn's result, and the one before for the rest.
    Table(
        "uses",
        ("place", "hash"),
        """CREATE TABLE uses (place INTEGER, hash TEXT, PRIMARY KEY (place, hash)) WITHOUT ROWID;
        CREATE INDEX uses_by_hash ON uses (hash)""",
    ),
)

_ADD = "INSERT INTO parts VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET before = excluded.before"
_AT = "place IN (SELECT value FROM json_each(?))"
_USED = f"SELECT json_quote(hash) AS item FROM uses WHERE {_AT}"
_SIZE_AND_USE = "SELECT sum(length(data)), EXISTS (SELECT 1 FROM uses WHERE hash = ?1) FROM parts WHERE hash = ?1"
_DROP = """DELETE FROM parts WHERE hash IN (SELECT value FROM json_each(?)) AND before <= ?
    AND NOT EXISTS (SELECT 1 FROM uses WHERE uses.hash = parts.hash)"""
_SPAN = """SELECT start, data FROM parts WHERE hash = ?1 AND start < ?3
    AND start >= (SELECT max(start) FROM parts WHERE hash = ?1 AND start <= ?2) ORDER BY start"""


def uses_in(place: int, body: bytes) -> Cells:
    return [cell for each in large.references(body) for cell in (place, each.large)]


def adding(uses: Cells) -> Iterator[sql.Statement]:
    return sql.with_rows("INSERT OR IGNORE INTO uses {rows}", 2, uses)


class Rows:
    """What one transaction adds."""

    def __init__(self) -> None:
        self._parts: list[sql.Statement] = []

    def add(self, before: int, parts: Iterable[large.Part]) -> None:
        """A batch's parts count as logged before its first event."""
        for part in parts:
            self._parts.append((_ADD, (part.hash, part.start, before, part.text.encode())))

    def statements(self) -> Iterator[sql.Statement]:
        yield from self._parts


async def forgotten(db: sql.Writing, epoch: int, places: list[int]) -> None:
    """The `Forgot` at `epoch` has taken the values at these places."""
    listed = (sql.array(places),)
    if hashes := await sql.gather_in_transaction(db, str, _USED, listed):
        await sql.run(db, f"DELETE FROM uses WHERE {_AT}", listed)
        await sql.run(db, _DROP, (sql.array(hashes), epoch))


def has_value(db: Connection, value: large.Reference) -> bool:
    size, used = db.execute(_SIZE_AND_USE, (value.large,)).fetchall()[0]
    if used and size != value.size:
        raise sql.ProjectionDamaged("the projections lack a large value: rebuild them from the log")
    return bool(size == value.size)


def read(db: Connection, runs: Iterable[bytes | large.Span]) -> bytes | None:
    """The runs, joined. None if a value has gone."""
    joined = []
    for run in runs:
        if isinstance(run, large.Span):
            found = db.execute(_SPAN, run).fetchall()
            data = b"".join(data[max(run.start - start, 0) : run.end - start] for start, data in found)
            if len(data) != run.end - run.start:
                return None
            joined.append(data)
        else:
            joined.append(run)
    return b"".join(joined)
