"""Erasures: each must name all that its subject's commits and tasks hold, or every key that it is about.

It works out what is owed from the commits themselves, as far as they still hold anything.
It does not check what was derived from them.
"""

import sqlite3
from collections.abc import Iterator

from epochboard.projections.audit.findings import Finding
from epochboard.projections.audit.past import Past
from epochboard.schemas import events, recall
from epochboard.schemas.base import NULL
from epochboard.schemas.footprints import Mark
from epochboard.schemas.records import Erasure
from epochboard.schemas.user_data import blanked

_SCHEMA = """
CREATE TABLE personal (kind TEXT, name TEXT, epoch INT, subject TEXT, PRIMARY KEY (kind, name, epoch, subject));
CREATE INDEX personal_by_subject ON personal (subject, kind);
CREATE TABLE owed (kind TEXT, name TEXT, epoch INT, erasure TEXT, PRIMARY KEY (kind, name, epoch, erasure));
CREATE TABLE erased_keys (key TEXT PRIMARY KEY, epoch INT) WITHOUT ROWID;
"""
_WORDS = {
    "write": "the write to {name!r} at epoch {epoch}",
    "result": "the result of commit {epoch}",
    "arguments": "the arguments of effect {name} of commit {epoch}",
    "task": "the task {name!r}",
}


class Erasures:
    def __init__(self, db: sqlite3.Connection, past: Past) -> None:
        self._db, self._past = db, past
        db.executescript(_SCHEMA)

    def feed(self, epoch: int, event: events.Event) -> list[Finding]:
        match event:
            case events.Committed() if event.subjects:
                self._note(event.subjects, list(_data_in(epoch, event)))
            case events.TaskChanged(change="opened" | "retried" | "resumed", record=task) if blanked(task) != task:
                self._note(task.subjects, [("task", task.id, 0)])
            case events.Redacted():
                self._redacted(epoch, event)
            case events.ErasureChanged(change="hidden", record=erasure):
                query = "INSERT OR IGNORE INTO owed SELECT kind, name, epoch, ? FROM personal WHERE subject = ?"
                self._db.execute(query, (erasure.id, erasure.subject))
                return self._found(epoch, erasure, self._owed(erasure, but="arguments") or self._unnamed_key(erasure))
            case events.ErasureChanged(change="erased", record=erasure):
                return self._found(epoch, erasure, self._owed(erasure))
        return []

    def _note(self, subjects: tuple[str, ...], things: list[tuple[str, str, int]]) -> None:
        rows = [(*thing, subject) for thing in things for subject in subjects]
        self._db.executemany("INSERT OR IGNORE INTO personal VALUES (?, ?, ?, ?)", rows)

    def _redacted(self, epoch: int, event: events.Redacted) -> None:
        rows = [("write", key, at) for key, at in event.versions] + [("result", "", at) for at in event.events]
        rows += [("arguments", str(index), commit) for commit, index in event.arguments]
        rows += [(kind, id, 0) for kind, id in event.records]
        for table in ("personal", "owed"):
            self._db.executemany(f"DELETE FROM {table} WHERE kind = ? AND name = ? AND epoch = ?", rows)
            self._db.executemany(f"DELETE FROM {table} WHERE kind = 'write' AND name = ?", zip(event.keys))
        self._db.executemany("INSERT OR REPLACE INTO erased_keys VALUES (?, ?)", [(key, epoch) for key in event.keys])

    def _owed(self, erasure: Erasure, but: str = "") -> str:
        query = "SELECT kind, name, epoch FROM owed WHERE erasure = ? AND kind != ? LIMIT 1"
        row = self._db.execute(query, (erasure.id, but)).fetchone()
        return _WORDS[row[0]].format(name=row[1], epoch=row[2]) if row else ""

    def _unnamed_key(self, erasure: Erasure) -> str:
        if erasure.subject:
            return ""
        mark = Mark(erasure.key or "", 0) if erasure.prefix is None else Mark(erasure.prefix, 0, "prefix")
        for touch in self._past.since(mark):
            query = "SELECT 1 FROM erased_keys WHERE key = ? AND epoch > ?"
            if touch.committed and not self._db.execute(query, (touch.name, touch.epoch)).fetchone():
                return _WORDS["write"].format(name=touch.name, epoch=touch.epoch)
        return ""

    def _found(self, epoch: int, erasure: Erasure, left: str) -> list[Finding]:
        witness = f"{erasure.id} counts as {erasure.state}, and leaves {left}"
        return [Finding("IncompleteErasure", epoch, erasure.agent, witness)] if left else []


def _data_in(epoch: int, commit: events.Committed) -> Iterator[tuple[str, str, int]]:
    for written in commit.writes:
        if written.value != NULL and not recall.is_number(written.value):  # A number may be a counter's.
            yield "write", written.key, epoch
    if commit.result != NULL:
        yield "result", "", epoch
    for index, arguments in enumerate(commit.arguments):
        if arguments != NULL:
            yield "arguments", str(index), epoch
