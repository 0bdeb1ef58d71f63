"""Decides which events from before the horizon the checkpoint keeps, and how much of each.

It is shown the whole log once, and then follows needs from all that lasts. What it notes grows with the log, so it
lies in a scratch database that spills to disk. No value, argument or result goes into that.
"""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from epochboard.schemas import events
from epochboard.schemas.archive import END, MOVES_FRONTIER, links_of, shown_by
from epochboard.schemas.base import NULL
from epochboard.schemas.checkpoint import Swept
from epochboard.schemas.events import Committed, Event, KeyEvent, RecordEvent, Retracted
from epochboard.schemas.fingerprints import erased_key
from epochboard.schemas.footprints import BASES, Written
from epochboard.schemas.records import Effect, Record, Task
from epochboard.schemas.user_data import blanked
from epochboard.server.compaction import needs
from epochboard.server.compaction.needs import Need
from epochboard.server.core.model.decision import Work
from epochboard.server.core.model.state import State

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE records (name TEXT PRIMARY KEY, first INT, last INT, lasts INT, task TEXT, needs BLOB) WITHOUT ROWID;
CREATE INDEX records_by_task ON records (task) WHERE task != '';
CREATE TABLE needs (name, needed, PRIMARY KEY (name, needed)) WITHOUT ROWID;
CREATE TABLE members (root TEXT, task TEXT, PRIMARY KEY (root, task)) WITHOUT ROWID;
CREATE TABLE commits (epoch INTEGER PRIMARY KEY, task TEXT);
CREATE INDEX commits_by_task ON commits (task);
CREATE TABLE writes (key TEXT, epoch INT, nth INT, kind TEXT, derived INT, PRIMARY KEY (key, epoch, nth)) WITHOUT ROWID;
CREATE TABLE retracted (epoch INTEGER PRIMARY KEY, at INT);
CREATE TABLE reads (epoch INTEGER PRIMARY KEY, marks BLOB, derives INT);
CREATE TABLE of_subjects (key TEXT, epoch INT, PRIMARY KEY (key, epoch)) WITHOUT ROWID;
CREATE TABLE births (key TEXT PRIMARY KEY, born INT) WITHOUT ROWID;
CREATE TABLE traced (key TEXT PRIMARY KEY, born INT, last INT, epoch INT, nth INT, derived INT) WITHOUT ROWID;
CREATE TABLE looks (resource TEXT PRIMARY KEY, epoch INT) WITHOUT ROWID;
CREATE TABLE makers (resource TEXT, name TEXT, fence INT, tainted INT, PRIMARY KEY (resource, name)) WITHOUT ROWID;
CREATE TABLE called (name TEXT, effect TEXT, since INT, done INT, PRIMARY KEY (name, effect)) WITHOUT ROWID;
CREATE TABLE answers (epoch INTEGER PRIMARY KEY, time REAL);
CREATE TABLE wanted (name PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE kept (name PRIMARY KEY) WITHOUT ROWID;
"""
_RECORD = """INSERT INTO records VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE
    SET last = excluded.last, lasts = excluded.lasts, task = excluded.task, needs = excluded.needs"""
_NEED = "INSERT OR IGNORE INTO needs VALUES (?, ?)"
_WANT = "INSERT OR IGNORE INTO wanted VALUES (?)"
_CALLED = "INSERT OR REPLACE INTO called VALUES (?, ?, ?, ?)"
_MEANT = (
    "SELECT effect FROM called WHERE name = ?1 AND (done OR since = (SELECT max(since) FROM called WHERE name = ?1))"
)
_WRITES = """SELECT key, epoch, nth, kind, derived, coalesce(at, 0) FROM writes LEFT JOIN retracted USING (epoch)
    ORDER BY key, epoch, nth"""
_VERSION_READ = """SELECT epoch, derived FROM writes LEFT JOIN retracted USING (epoch)
    WHERE key = ?1 AND epoch < ?2 AND kind IN ('put', 'delete', 'forget') AND coalesce(at, ?2) >= ?2
    ORDER BY epoch DESC, nth DESC LIMIT 1"""
_HIDDEN_BY = """SELECT epoch FROM writes LEFT JOIN retracted USING (epoch)
    WHERE key = ?1 AND epoch >= ?2 AND kind IN ('put', 'delete', 'forget') AND at IS NULL ORDER BY epoch LIMIT 1"""
_LASTING = """SELECT name FROM wanted UNION ALL SELECT name FROM records WHERE lasts UNION ALL SELECT epoch FROM looks
    UNION ALL SELECT name FROM (SELECT name, max(fence), sum(tainted) AS any FROM makers GROUP BY resource) WHERE any"""
_DROPPED = """SELECT NOT EXISTS (SELECT 1 FROM kept WHERE name = ?1) AND (typeof(?1) = 'integer' OR ?1 GLOB 'argument*'
    OR EXISTS (SELECT 1 FROM records WHERE name = ?1) OR EXISTS (SELECT 1 FROM members WHERE root = ?1))"""
_ROWS_AT_ONCE = 500
ANSWERS_KEPT = 3600.0
"""However short the retention, a request that is sent again within this time gets the first one's answer."""
Place = tuple[int, int]


def task_of(thing: Event | Record) -> str:
    subject = thing.record if isinstance(thing, RecordEvent) else thing
    return subject.id if isinstance(subject, Task) else getattr(subject, "task", "")


class Sieve:
    def __init__(self, expired: float, secret: str) -> None:
        """Closed tasks and business keys that last changed before the time `expired` need not be kept."""
        self._expired, self._secret = expired, secret
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        self._rows: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._records: dict[str, tuple[int, int, float, Record]] = {}
        self._unwritten = self._configured = 0
        self._horizon = END
        self._from: dict[str, Place] = {}
        """For each key that is kept, its first write that is."""
        self._outlines: set[tuple[str, int]] = set()
        """Earlier versions, kept without their values, since a forgetting or an erasure passes through them."""
        self._whole_tasks: set[str] = set()
        self.swept: list[Swept] = []

    def close(self) -> None:
        self._db.close()

    # Noting

    def note_birth(self, key: str, born: int) -> None:
        self._add("INSERT INTO births VALUES (?, ?)", key, born)

    def note(self, epoch: int, time: float, event: Event) -> None:
        """An event up to the horizon."""
        if isinstance(event, RecordEvent):
            self._note_record(epoch, time, event)
        elif isinstance(event, KeyEvent):
            self._note_writes(epoch, event)
        elif isinstance(event, events.Observed):
            self._db.execute("INSERT OR REPLACE INTO looks VALUES (?, ?)", (event.resource, epoch))
        elif isinstance(event, events.WasRead | events.Refused) and event.task and shown_by(epoch, event):
            self._add(_NEED, needs.shown(event.task), epoch)
        elif isinstance(event, events.Answered):
            self._add("INSERT INTO answers VALUES (?, ?)", epoch, time)
        elif isinstance(event, events.Configured):
            self._configured = epoch

    def note_later(self, horizon: int, epoch: int, event: Event) -> None:
        """An event after the horizon, which stays whole. What it refers to must stay too."""
        if isinstance(event, RecordEvent):
            for need in _of_later(horizon, event.record):
                self._add(_WANT, need)
        elif isinstance(event, Committed):
            for need in _handed(event):
                self._add(_WANT, need)
        elif isinstance(event, Retracted):
            self._note_retraction(epoch, [commit for commit in event.commits if commit <= horizon])
            if event.commits and event.commits[0] <= horizon:
                self._add(_WANT, event.commits[0])

    def _note_record(self, epoch: int, time: float, event: RecordEvent) -> None:
        record = event.record
        name = needs.name_of(type(record), record.id)
        self._records[name] = self._records.get(name, (epoch,))[0], epoch, time, record
        if any(links_of(epoch, event)):  # type: ignore[arg-type]
            self._add(_NEED, name, epoch)
        if isinstance(event, events.EffectChanged) and event.alias:
            self._add(_CALLED, alias := needs.called("alias", event.alias), name, epoch, False)
            self._add(_NEED, name, alias)
        if isinstance(record, Effect) and record.stands and record.task:
            self._add(_NEED, needs.shared(record.task), name)
        if isinstance(record, Effect) and record.resources:
            if event.change in MOVES_FRONTIER:
                self._db.executemany("DELETE FROM looks WHERE resource = ?", zip(record.resources))
            # Whoever observes a resource is tainted by the effect that made it.
            fence = record.fence if record.state == "done" and not record.retracted else 0
            for resource in record.resources:
                row = resource, name, fence, bool(fence and record.taint)
                self._add("INSERT OR REPLACE INTO makers VALUES (?, ?, ?, ?)", *row)
        self._count()

    def _note_writes(self, epoch: int, event: KeyEvent) -> None:
        for nth, each in enumerate(event.writes):
            self._add("INSERT INTO writes VALUES (?, ?, ?, ?, ?)", each.key, epoch, nth, each.kind, _derives(each))
        if isinstance(event, Committed):
            if event.task:
                self._add("INSERT INTO commits VALUES (?, ?)", epoch, event.task)
                for need in _handed(event):
                    self._add(_NEED, needs.shared(event.task), need)
            if event.arguments or any(map(_derives, event.writes)):
                marks = [
                    (m.name, m.space == "prefix", m.at) for m in event.reads + event.superseded if m.space != "outside"
                ]
                derives = any(map(_derives, event.writes))
                self._add("INSERT INTO reads VALUES (?, ?, ?)", epoch, msgspec.json.encode(marks), derives)
            for each in event.writes if event.subjects else ():
                if each.kind in ("put", "append"):
                    self._add("INSERT OR IGNORE INTO of_subjects VALUES (?, ?)", each.key, epoch)
        elif isinstance(event, Retracted):
            self._note_retraction(epoch, event.commits)
            if event.commits:  # An erasure finds its reason, and the copies of that, from its first commit.
                self._add(_NEED, epoch, event.commits[0])
        elif isinstance(event, events.Forgot):
            for commit in (*event.results, *(at for _, at in event.versions)):
                self._add(_NEED, commit, epoch)

    def _note_retraction(self, epoch: int, commits: Sequence[int]) -> None:
        for commit in commits:
            self._add("INSERT OR IGNORE INTO retracted VALUES (?, ?)", commit, epoch)

    def _add(self, statement: str, *row: Any) -> None:
        self._rows[statement].append(row)
        self._count()

    def _count(self) -> None:
        self._unwritten += 1
        if self._unwritten >= _ROWS_AT_ONCE:
            self._write()

    def _write(self) -> None:
        rows = self._rows
        for name, (first, last, time, record) in self._records.items():
            lifetime, needed = needs.lifetime(record), list(needs.of_record(record))
            lasts = lifetime == "ever" or (lifetime == "key_retention" and time >= self._expired)
            if isinstance(record, Task):
                rows["INSERT OR IGNORE INTO members VALUES (?, ?)"].append((needs.tree(record.path[0]), record.id))
                rows[_NEED] += [(needs.shown(record.id), needs.shown(id)) for id in record.ancestors[-1:]]
                needed += [needs.tree(record.path[0])] if needs.resumable(record) else []
            elif isinstance(record, Effect) and record.key and self._expired > -math.inf:
                key = needs.called("key", record.key if record.erased else erased_key(self._secret, record.key))
                rows[_CALLED].append((key, name, record.commit, record.state == "done"))
                needed.append(key)
            rows[_RECORD].append((name, first, last, lasts, task_of(record), msgspec.json.encode(needed)))
        for statement, some in rows.items():
            self._db.executemany(statement, some)
        rows.clear()
        self._records, self._unwritten = {}, 0

    # Deciding

    def choose(self, state: State) -> Work[None]:
        """`state` is the board at the horizon."""
        self._write()
        self._horizon = state.epoch
        self._db.execute("INSERT INTO wanted SELECT epoch FROM answers WHERE time > ?", (state.time - ANSWERS_KEPT,))
        for key, rows in groupby(self._db.execute(_WRITES), itemgetter(0)):
            yield from self._choose_start(state, key, rows)
        for key in list(self._from):
            yield from self._follow(self._of_key(key))
        yield from self._follow(iter([self._configured]))
        for (need,) in self._db.execute(_LASTING):
            yield from self._follow(iter([need]))

    def _choose_start(self, state: State, key: str, rows: Iterator[Any]) -> Work[None]:
        """A value is made of its last base that stands, and all since. So is whatever a retraction brings back.

        A counter can start at any increment, unless an earlier one is retracted after it.
        """
        start, born, last, undecided_until, derives = (0, 0), 0, 0, 0, False
        for _, last, nth, kind, derived, retracted in rows:
            born, derives = born or last, derives or derived
            if retracted:
                undecided_until = max(undecided_until, retracted)
            elif kind in BASES or (kind == "increment" and undecided_until < last):
                start, undecided_until = (last, nth), 0
            yield
        dead = key not in state.cells
        if dead or derives:
            born = self._one("SELECT born FROM births WHERE key = ?", key) or born
            self._db.execute("INSERT INTO traced VALUES (?, ?, ?, ?, ?, ?)", (key, born, last, *start, derives))
        if not dead or undecided_until > self._horizon:
            self._from[key] = start
            self.swept += [Swept(key, born)] if dead else []

    def _follow(self, first: Iterator[Need]) -> Work[None]:
        pending = [first]
        while pending:
            need = next(pending[-1], None)
            if need is None:
                pending.pop()
            elif self._db.execute("INSERT OR IGNORE INTO kept VALUES (?)", (need,)).rowcount:
                pending.append(self._of_event(need) if isinstance(need, int) else self._of_name(need))
            yield

    def _of_key(self, key: str) -> Iterator[Need]:
        query = "SELECT epoch, derived FROM writes WHERE key = ? AND (epoch, nth) >= (?, ?)"
        for epoch, derived in self._db.execute(query, (key, *self._from[key])):
            yield from (epoch, needs.reads(epoch)) if derived else (epoch,)

    def _of_event(self, epoch: int) -> Iterator[Need]:
        query = """SELECT needed FROM needs WHERE name = ?1 UNION ALL SELECT at FROM retracted WHERE epoch = ?1
            UNION ALL SELECT ?2 || task FROM commits WHERE epoch = ?1"""
        yield from self._all(query, epoch, needs.name_of(Task, ""))

    def _of_name(self, name: str) -> Iterator[Need]:
        if name.startswith(needs.READS):
            query = "SELECT marks, derives FROM reads WHERE epoch = ?"
            marks, derives = self._db.execute(query, (int(name.removeprefix(needs.READS)),)).fetchone() or (b"[]", 0)
            for mark in msgspec.json.decode(marks):
                yield from self._of_read(*mark)
                yield from self._of_source(*mark) if derives else ()
        elif name.startswith(needs.SHOWN):
            yield from self._all("SELECT needed FROM needs WHERE name = ?", name)
        elif name.startswith(needs.CALLED):
            yield from self._all(_MEANT, name)
        elif row := self._db.execute("SELECT first, last, needs FROM records WHERE name = ?", (name,)).fetchone():
            yield from (
                *row[:2],
                *msgspec.json.decode(row[2]),
                *self._all("SELECT needed FROM needs WHERE name = ?", name),
            )
        else:
            for task in self._all("SELECT task FROM members WHERE root = ?", name):
                self._whole_tasks.add(task)
                yield from self._all("SELECT name FROM records WHERE task = ? AND task != ''", task)
                yield from self._all("SELECT epoch FROM commits WHERE task = ?", task)
                yield from self._all("SELECT needed FROM needs WHERE name = ?", needs.shared(task))

    def _of_read(self, name: str, scanned: bool, at: int) -> Iterator[Need]:
        """A key that was read must still be known once it is deleted, and so must the way that it was derived."""
        covered = "key >= ?1 AND key < ?1 || x'ff' AND born < ?2" if scanned else "key = ?1"
        query = f"SELECT * FROM traced WHERE {covered} AND (last > ?2 OR derived)"
        for key, born, last, epoch, nth, derives in self._db.execute(query, (name, at)).fetchall():
            version, derived = (derives and self._db.execute(_VERSION_READ, (key, at)).fetchone()) or (0, False)
            if key not in self._from and last > at:
                self._from[key] = epoch, nth
                self.swept.append(Swept(key, born))
                yield from self._of_key(key)
            if derived and key in self._from:
                self._outlines.add((key, version))
                yield from (version, needs.reads(version))

    def _of_source(self, name: str, scanned: bool, at: int) -> Iterator[Need]:
        """The writes of subjects that an entry was derived from, with what hid them, so that an erasure finds it."""
        covered = "key >= ?1 AND key < ?1 || x'ff'" if scanned else "key = ?1"
        for (key,) in self._db.execute(f"SELECT DISTINCT key FROM of_subjects WHERE {covered}", (name,)).fetchall():
            base, _ = self._db.execute(_VERSION_READ, (key, at)).fetchone() or (0, False)
            seen = "FROM of_subjects WHERE key = ? AND epoch >= ? AND epoch < ?"
            if epochs := self._all(f"SELECT epoch {seen}", key, base, at):
                self._db.execute(f"DELETE {seen}", (key, base, at))
                epochs += self._all(_HIDDEN_BY, key, at)
                self._outlines.update((key, epoch) for epoch in epochs)
                yield from epochs

    def _one(self, query: str, *parameters: Any) -> Any:
        row = self._db.execute(query, parameters).fetchone()
        return row and row[0]

    def _all(self, query: str, *parameters: Any) -> list[Any]:
        return [cell for (cell,) in self._db.execute(query, parameters)]

    # Sifting

    def _keeps(self, need: Need) -> bool:
        return bool(self._one("SELECT 1 FROM kept WHERE name = ?", need))

    def relic(self, epoch: int, event: Event) -> Event | None:
        """What is kept of an event up to the horizon."""
        whole = bool(self._whole_tasks) and task_of(event) in self._whole_tasks
        if not (whole or self._keeps(epoch)):
            return None
        if isinstance(event, events.WasRead) and not whole:
            return replace(event, search=None)
        if not isinstance(event, KeyEvent):
            return event
        kept = (self._write_kept(epoch, nth, each) for nth, each in enumerate(event.writes))
        event = replace(event, writes=tuple(filter(None, kept)))
        if isinstance(event, Committed) and not whole:
            arguments = enumerate(event.arguments)
            wanted = tuple(each if self._keeps(needs.argument(epoch, nth)) else NULL for nth, each in arguments)
            return replace(event, arguments=wanted, result=NULL)
        if isinstance(event, Retracted):
            commits = tuple(filter(self._keeps, event.commits))
            return replace(event, commits=commits, reason=event.reason if commits else "", turns=(), more=False)
        if isinstance(event, events.Forgot):
            versions = tuple(each for each in event.versions if self._keeps(each[1]))
            return replace(event, versions=versions, results=tuple(filter(self._keeps, event.results)), turns=())
        return event

    def _write_kept(self, epoch: int, nth: int, written: Written) -> Written | None:
        if (start := self._from.get(written.key)) is None:
            return None
        if (epoch, nth) < start:
            return replace(blanked(written), redacted=True) if (written.key, epoch) in self._outlines else None
        if (epoch, nth) == start and written.kind == "increment" and not written.redacted:
            return replace(written, by=msgspec.json.decode(written.value))
        return written

    def lacks(self, event: Event) -> bool:
        """Whether an event that was logged since the sieve chose refers to something that it has dropped."""
        if type(event) is Committed:
            return any(self._one(_DROPPED, need) for need in _handed(event)) if event.handed else False
        if type(event) is Retracted:
            return any(commit <= self._horizon for commit in event.commits)
        if type(event) is events.WasRead or not isinstance(event, RecordEvent):  # `isinstance` is slow to say no.
            return False
        return any(self._one(_DROPPED, need) for need in _of_later(self._horizon, event.record))


def _derives(written: Written) -> bool:
    return written.kind == "put" and written.origin == "derived"


def _handed(commit: Committed) -> list[Need]:
    """If its task resumes, their keys must still give these effects."""
    return [needs.name_of(Effect, id) for id in commit.handed]


def _of_later(horizon: int, record: Record) -> Iterator[Need]:
    """The needs of a record that changes after the horizon, as far as they can lie before it."""
    yield needs.name_of(type(record), record.id)
    if isinstance(record, Task) and record.began <= horizon:
        yield needs.tree(record.path[0])
    own = (
        (needs.argument(record.commit, record.index), needs.reads(record.commit)) if isinstance(record, Effect) else ()
    )
    recent = isinstance(record, Effect) and record.commit > horizon
    for need in needs.of_record(record):
        if need <= horizon if isinstance(need, int) else not (recent and need in own):
            yield need
