"""Batches turned into the rows of one transaction. No I/O until `write`.

What the tables hold depends only on the events, never on how they were grouped into transactions.
"""

from collections.abc import Iterable, Iterator

from epochboard.projections import sql
from epochboard.projections.tables import blackboard, erasure, footprints, forgetting, journal, parts, records
from epochboard.schemas.batches import Position, Stored
from epochboard.schemas.events import (
    Committed,
    Event,
    Forgot,
    KeyEvent,
    RecordEvent,
    Redacted,
    Refused,
    Retracted,
    WasRead,
)
from epochboard.schemas.versions import record_after

EVENT_BYTES = 4096


class Rows:
    """Hands each event to the projections that keep something of it."""

    def __init__(self, batches: Iterable[Stored] = ()) -> None:
        self.size = 0
        """Its events and batches together, and one more for each `EVENT_BYTES`, so that it bounds memory too."""
        self.position = Position()
        self.forgotten: list[tuple[int, Forgot]] = []
        self.redactions: list[tuple[int, Redacted]] = []
        self._start = 0, ""
        self._journal = journal.Rows()
        self._blackboard = blackboard.Rows()
        self._footprints = footprints.Rows()
        self._records = records.Rows()
        self._parts = parts.Rows()
        for stored in batches:
            self.add(stored)

    def add(self, stored: Stored) -> None:
        for _ in self.adding(stored):
            pass

    def adding(self, stored: Stored) -> Iterator[None]:
        """Yields where its caller may give way to other work. A compacted log's batches hold many steps."""
        batch = stored.batch
        if self.size:
            _require_next(self.position, batch.epoch, batch.previous)
        else:
            # A checkpoint begins at its horizon, and follows nothing.
            self._start = 1 if batch.checkpoint and not batch.previous else batch.epoch, batch.previous
        self.position = stored.position
        self.size += len(batch.events) + len(batch.checkpoint) + 1 + stored.size // EVENT_BYTES
        self._parts.add(batch.epoch, batch.parts)
        for relic in batch.relics():
            self._add_events(relic.epoch, relic.time, [relic.event])
            yield
        for step in batch.steps():
            self._add_events(step.epoch, step.time, step.events)
            yield

    def _add_events(self, first: int, at: float, events: list[Event]) -> None:
        time = repr(float(at))
        for epoch, event in enumerate(events, first):
            self._journal.add(epoch, time, event)
            self._footprints.add_links(epoch, event)
            if type(event) is Committed:
                self._blackboard.add(epoch, time, event)
                self._footprints.add_commit(epoch, event)
            elif type(event) is WasRead:
                continue
            elif isinstance(event, RecordEvent):
                self._records.add(epoch, record_after(epoch, event))
            elif isinstance(event, Redacted):
                self.redactions.append((epoch, event))
            elif isinstance(event, Refused):
                self._footprints.add_refusal(epoch, event)
            elif isinstance(event, KeyEvent):
                self._blackboard.add(epoch, time, event)
                if isinstance(event, Retracted):
                    self._footprints.add_retraction(epoch, event)
                elif isinstance(event, Forgot):
                    self.forgotten.append((epoch, event))

    async def write(self, db: sql.Writing, after: Position) -> None:
        _require_next(after, *self._start)
        await sql.run_all(
            db, self._journal.statements(max(after.epoch, self.position.origin.horizon), self.position.epoch)
        )
        await sql.run_all(db, self._blackboard.statements())
        await sql.run_all(db, self._footprints.statements())
        await sql.run_all(db, self._records.statements())
        await sql.run_all(db, self._parts.statements())
        for epoch, forgot in self.forgotten:
            await forgetting.redact(db, epoch, forgot)
        if self.redactions:
            await erasure.redact(db, self.redactions)


def _require_next(position: Position, epoch: int, previous: str) -> None:
    if epoch != position.epoch + 1:
        raise ValueError(f"a batch that starts at epoch {epoch} cannot follow epoch {position.epoch}")
    if previous != position.hash:
        raise ValueError(f"the batch at epoch {epoch} does not carry the hash of the batch before it")
