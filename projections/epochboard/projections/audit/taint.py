"""Taint, traced afresh from retrieved entries and tools that retrieve. No logged `taint` is read.

A taint is its source, in words, and is empty for what is clean.
"""

import sqlite3

from epochboard.projections.audit.past import Past, Touch
from epochboard.projections.audit.results import Results
from epochboard.schemas import events
from epochboard.schemas.footprints import Mark, Written
from epochboard.schemas.records import Assignment, Effect, Task

_SCHEMA = """
CREATE TABLE tainted (kind TEXT, name TEXT, source TEXT, PRIMARY KEY (kind, name)) WITHOUT ROWID;
CREATE TABLE tainted_writes (name TEXT, epoch INT, source TEXT, PRIMARY KEY (name, epoch)) WITHOUT ROWID;
CREATE TABLE taint_tasks (id TEXT PRIMARY KEY, state TEXT, began INT, parent_fence INT, parent TEXT, ended REAL);
"""


class Taint:
    def __init__(self, db: sqlite3.Connection, past: Past, results: Results) -> None:
        self._db, self._past, self._results = db, past, results
        self._turns: dict[str, str] = {}
        self._retrieving: set[str] = set()
        self._last_commit = ""
        """A commit's effects follow it in the log, before any other commit."""
        self._any = False
        """Until something is tainted, nothing is looked up."""
        db.executescript(_SCHEMA)

    def of_effect(self, id: str) -> str:
        return self._of("effect", id)

    def feed(self, epoch: int, event: events.Event) -> None:
        """Call it once `past` has the event."""
        match event:
            case events.WasRead():
                # A mark from earlier only makes a read strict, and shows nothing.
                for mark in event.marks if self._any else ():
                    if mark.at == epoch and not mark.unseen:
                        self._show(event.turn, event.task, self._under(mark))
                if event.assignment:
                    self._show(event.turn, event.task, self._of("assignment", event.assignment))
            case events.AssignmentChanged(record=assignment):
                self._assignment(assignment, event.change)
            case events.Refused():
                for change in event.changes:
                    if change.space == "key":
                        self._show(event.turn, event.task, self._of("key", change.resource))
            case events.Aborted():
                if (source := self._turns.pop(event.turn, "")) and event.successor:
                    self._turns[event.successor] = source
            case events.Committed():
                for id in event.handed if self._retrieving else ():
                    if (name := self._results.tool(id)) in self._retrieving:
                        self._show(event.turn, event.task, f"the result of {id} ({name})")
                self._last_commit = self._turns.pop(event.turn, "") or self._of("task", event.task)
                self._write(epoch, event.writes, self._last_commit)
            case events.Expired() | events.Forgot():
                self._write(epoch, event.writes, "")
            case events.Retracted():
                for written in event.writes if self._any else ():
                    self._clear("key", written.key)
                    self._mark("key", written.key, "" if written.removes else self._surviving(written.key, epoch))
            case events.Redacted():
                self._db.executemany("DELETE FROM tainted_writes WHERE name = ? AND epoch = ?", event.versions)
            case events.ToolChanged(record=tool):
                (self._retrieving.add if tool.definition.retrieves else self._retrieving.discard)(tool.id)
            case events.TaskChanged(record=task):
                self._task(task)
            case events.EffectChanged(record=effect):
                self._effect(effect, event.change)

    def _of(self, kind: str, name: str) -> str:
        query = "SELECT source FROM tainted WHERE kind = ? AND name = ?"
        row = self._db.execute(query, (kind, name)).fetchone() if self._any else None
        return row[0] if row else ""

    def _mark(self, kind: str, name: str, source: str) -> None:
        if source and name:
            self._any = True
            self._db.execute("INSERT OR IGNORE INTO tainted VALUES (?, ?, ?)", (kind, name, source))

    def _clear(self, kind: str, name: str) -> None:
        if self._any:
            self._db.execute("DELETE FROM tainted WHERE kind = ? AND name = ?", (kind, name))

    def _under(self, mark: Mark) -> str:
        if mark.space == "key":
            return self._of("key", mark.name)
        if mark.space == "prefix":
            query = "SELECT name, source FROM tainted WHERE kind = 'key' AND name >= ? ORDER BY name LIMIT 1"
            row = self._db.execute(query, (mark.name,)).fetchone()
            return row[1] if row and mark.covers(row[0]) else ""
        return self.of_effect(self._results.maker(mark.name))

    def _show(self, turn: str, task: str, source: str) -> None:
        if source:
            self._turns.setdefault(turn, source)
            self._mark("task", task, source)

    def _write(self, epoch: int, writes: tuple[Written, ...], source: str) -> None:
        left: dict[str, str] = {}
        for written in writes:
            key = written.key
            if written.kind not in ("append", "increment"):
                self._clear("key", key)
                left.pop(key, None)
            own = source or (f"the retrieved entry {key!r}" if written.origin == "retrieved" else "")
            if own and not written.removes:
                left[key] = own
        for key, own in left.items():
            self._mark("key", key, own)
            self._db.execute("INSERT INTO tainted_writes VALUES (?, ?, ?)", (key, epoch, own))

    def _surviving(self, key: str, at: int) -> str:
        query = "SELECT epoch, source FROM tainted_writes WHERE name = ? ORDER BY epoch DESC"
        for epoch, source in self._db.execute(query, (key,)):
            if not self._past.retraction_of(epoch):
                return str(source) if self._past.shows(Touch(key, epoch, "put", "", True), at + 1) else ""
        return ""

    def _known_task(self, id: str) -> tuple[str, int, int, str, float]:
        query = "SELECT state, began, parent_fence, parent, ended FROM taint_tasks WHERE id = ?"
        return self._db.execute(query, (id,)).fetchone() or ("", 0, 0, "", 0.0)

    def _task(self, task: Task) -> None:
        state, began, parent_fence, _, _ = self._known_task(task.id)
        parent = task.ancestors[-1] if task.ancestors else ""
        row = task.id, task.state, task.began, task.parent_fence, parent, task.ended
        self._db.execute("INSERT OR REPLACE INTO taint_tasks VALUES (?, ?, ?, ?, ?, ?)", row)
        if began != task.began:
            self._clear("task", task.id)
            self._mark("task", task.id, self._of("start", task.id) if task.fence else "")
        if began != task.began or parent_fence != task.parent_fence:
            self._mark("task", task.id, self._of("task", parent))
        if state == "running" and task.state != "running" and (source := self._of("task", task.id)):
            self._hand_up(task, source)

    def _assignment(self, assignment: Assignment, change: str) -> None:
        if assignment.task and change == "queued":
            self._clear("start", assignment.task)
            self._mark("start", assignment.task, self._last_commit)
        elif assignment.task and change == "done":
            self._mark("assignment", assignment.id, self._of("task", assignment.task))
        elif change == "queued":
            query = "SELECT source FROM tainted_writes WHERE name = ? AND epoch = ?"
            for (source,) in self._db.execute(query, (assignment.key, assignment.origin)).fetchall():
                self._mark("assignment", assignment.id, source)

    def _hand_up(self, child: Task, source: str) -> None:
        """However a child stops, its parent's code has what it read. So has the parent of one that stopped with it."""
        for id in reversed(child.ancestors):
            state, began, _, _, ended = self._known_task(id)
            if began > child.fence:
                return
            self._mark("task", id, source)
            if state in ("running", "suspended", "completed") or ended != child.ended:
                return

    def _effect(self, effect: Effect, change: str) -> None:
        if change == "staged":
            self._mark("effect", effect.id, self._last_commit)
        retrieved = change in ("done", "adopted") and effect.tool in self._retrieving
        if retrieved and self._known_task(effect.task)[0] in ("running", "suspended"):
            self._mark("task", effect.task, f"the result of {effect.id} ({effect.tool})")
