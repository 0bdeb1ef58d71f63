"""How the projections talk to SQLite.

A thread gives up the GIL several times per statement and once per row, and beside a busy event loop
it waits milliseconds to get it back. So rows go in many to a statement, and come out as one JSON
document. Users' text is only ever a bound parameter.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
Connection = sqlite3.Connection
Cells = list[Any]
"""Rows laid end to end. The first cell of each row is never 0, which marks padding."""
Parameters = Sequence[Any] | dict[str, Any]

ERA_BITS = 14
"""An index ordered by key starts afresh every 2**14 epochs, so that the pages being written stay few."""

_MOST_ROWS = 2048
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT)

encode = msgspec.json.Encoder().encode


class ProjectionDamaged(Exception):
    """The file does not hold what was written. Nothing is lost: the log rebuilds it."""


@dataclass(frozen=True)
class Table:
    name: str
    identity: tuple[str, ...]
    """Its primary key, which holds no user's value."""
    definition: str
    body: str = ""
    """If it has a `body` column: an SQL expression for the name of the type encoded there."""


def connect(path: Path, *, write: bool = False) -> Connection:
    return sqlite3.connect(
        uri(path, write=write), uri=True, isolation_level=None, check_same_thread=False, cached_statements=256
    )


def uri(path: Path, *, write: bool = False) -> str:
    return f"{path.absolute().as_uri()}?mode={'rwc' if write else 'ro'}"


def is_damage(error: BaseException) -> bool:
    if isinstance(error, msgspec.DecodeError | UnicodeDecodeError):
        return True
    if not isinstance(error, sqlite3.DatabaseError):
        return False
    code = getattr(error, "sqlite_errorcode", 0)
    misshapen = str(error).startswith(("no such table", "no such column", "no such index", "Could not decode"))
    return misshapen or code & 0xFF in _DAMAGE_CODES or code == sqlite3.SQLITE_IOERR_SHORT_READ


def damaged(error: BaseException) -> ProjectionDamaged:
    # Only SQLite's name for the error is repeated: a message may quote a value.
    cause = getattr(error, "sqlite_errorname", "a row cannot be decoded")
    return ProjectionDamaged(f"the projections are damaged ({cause}): rebuild them from the log")


@contextmanager
def noticing_damage() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_damage(error):
            raise damaged(error) from None
        raise


@contextmanager
def transaction(db: Connection, begin: str = "BEGIN") -> Iterator[None]:
    db.execute(begin)
    try:
        yield
        db.execute("COMMIT")
    except BaseException:
        db.rollback()
        raise


def with_rows(db: Connection, statement: str, width: int, cells: Cells) -> None:
    """Runs `statement` with `{rows}` standing for a SELECT of the rows, as column1, column2 and so on."""
    for start in range(0, len(cells), _MOST_ROWS * width):
        chunk = cells[start : start + _MOST_ROWS * width]
        # Padding to a power of two keeps the statements few enough to stay prepared.
        rows = 1 << (len(chunk) // width - 1).bit_length()
        chunk += [0] * (rows * width - len(chunk))
        db.execute(_sized(statement, width, rows), chunk)


@cache
def _sized(statement: str, width: int, rows: int) -> str:
    values = ",".join([f"({','.join('?' * width)})"] * rows)
    return statement.format(rows=f"SELECT * FROM (VALUES {values}) WHERE column1 != 0")


def scalar(db: Connection, query: str, parameters: Parameters = ()) -> Any:
    rows = db.execute(query, parameters).fetchall()
    return rows[0][0] if rows else None


def gather(db: Connection, kind: type[T], query: str, parameters: Parameters = ()) -> list[T]:
    """Decodes the JSON in the column `item` of each row of `query`, in its order."""
    joined = f"SELECT CAST('[' || coalesce(group_concat(item), '') || ']' AS BLOB) FROM ({query})"
    return msgspec.json.decode(scalar(db, joined, parameters), type=list[kind])  # type: ignore[valid-type]


def array(items: Sequence[str] | Sequence[int]) -> str:
    """A parameter for `json_each`."""
    return encode(items).decode()


def under(column: str, prefix: str) -> str:
    """SQL for "starts with". Text compares as UTF-8 bytes, which is code point order, and never holds 0xFF."""
    return f"({column} >= {prefix} AND {column} < {prefix} || x'ff')"
