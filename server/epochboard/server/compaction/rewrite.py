"""Turns one log's batches into the next one's. It does no I/O, and decides nothing by the clock.

The old log is read twice: to `study` it as far as the plan goes, and then to `carry` it, to its very end. Every step
after the horizon keeps its epochs, its time and its receipts, so both logs replay to the same state.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from epochboard.schemas.batches import FORMAT, Batch, Cut, Position, Stored
from epochboard.schemas.checkpoint import Entry, Head, Item, Relic, Swept
from epochboard.server.compaction.sieve import Sieve
from epochboard.server.core.model import checkpoints
from epochboard.server.core.model.decision import Work
from epochboard.server.core.model.state import State

BATCH_BYTES = 128 * 1024
"""The broker syncs each message, so a copy could never catch up with a busy log one batch at a time."""

Scrub = Callable[[Batch], Batch]
"""Takes erased data out of a step of the old log, or a part of its checkpoint, and leaves its shape as it is."""

_encode = msgspec.json.Encoder().encode


class Outrun(Exception):
    """Meanwhile the board has come to need something that this compaction drops. The next one will keep it."""


@dataclass(frozen=True)
class Plan:
    through: Position
    """Where the old log ended when the plan was made."""
    horizon: int
    """The latest that it may be. It falls between two steps."""
    expired: float
    scrub: Scrub
    secret: str
    """The board's, by which an erased business key is matched with one that is not."""


class Rewrite:
    """What it yields still lacks the hash of the batch before."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._sieve = Sieve(plan.expired, plan.secret)
        self._state = State()
        self._folded = 0
        """How many steps of the old log, that the second reading has not passed yet, the checkpoint stands for."""
        self._at_horizon = False
        self._begun = self._checkpointed = False
        self._items: list[Item] = []
        self._steps: list[Batch] = []
        self._size = 0
        self.horizon = 0

    def close(self) -> None:
        self._sieve.close()

    def study(self, batch: Batch) -> Work[None]:
        for step in map(self._plan.scrub, batch.steps()):
            self._at_horizon |= step.epoch + len(step.events) - 1 > self._plan.horizon
            if self._at_horizon:
                for epoch, event in enumerate(step.events, step.epoch):
                    self._sieve.note_later(self.horizon, epoch, event)
            else:
                checkpoints.replay(self._state, step)
                self._folded, self.horizon = self._folded + 1, self._state.epoch
                for item in step.checkpoint:
                    if isinstance(item, Entry | Swept):
                        self._sieve.note_birth(item.key, item.born)
                for logged in (*step.relics(), *step.logged()):
                    self._sieve.note(logged.epoch, logged.time, logged.event)
            yield

    def choose(self) -> Work[None]:
        return self._sieve.choose(self._state)

    def carry(self, stored: Stored) -> Iterator[Batch | None]:
        """None only says that it is a good moment to give way to other work."""
        if not self._begun:
            self._begun, through = True, self._plan.through
            yield self._part([Head(through.origin.generation + 1, through.epoch, through.hash)])
        size = stored.size // max(1, len(stored.batch.cuts))
        for step in map(self._plan.scrub, stored.batch.steps()):
            if self._folded:
                self._folded -= 1
                for each in (*step.relics(), *step.logged()):
                    if (event := self._sieve.relic(each.epoch, each.event)) is not None:
                        yield self._keep(Relic(each.epoch, each.time, event))
            else:
                yield from self._finish_checkpoint()
                yield from self._merge(step, size)
            yield None

    def flush(self) -> Iterator[Batch | None]:
        """Once this is stored, the new log is as far as the old one has been carried."""
        yield from self._finish_checkpoint()
        if self._steps:
            yield _merged(self._steps)
        self._steps, self._size = [], 0

    def _finish_checkpoint(self) -> Iterator[Batch | None]:
        if not self._checkpointed:
            yield from map(self._keep, checkpoints.describe(self._state, self._sieve.swept))
            yield self._part(self._items)
            self._checkpointed, self._items, self._size, self._state = True, [], 0, State()

    def _keep(self, item: Item) -> Batch | None:
        size, full = len(_encode(item)), None
        if self._items and self._size + size > BATCH_BYTES:
            full, self._items, self._size = self._part(self._items), [], 0
        self._items.append(item)
        self._size += size
        return full

    def _part(self, items: list[Item]) -> Batch:
        return Batch(FORMAT, self._state.term, self.horizon + 1, self._state.time, "", [], checkpoint=items)

    def _merge(self, step: Batch, size: int) -> Iterator[Batch | None]:
        if self.horizon and step.epoch > self._plan.through.epoch and any(map(self._sieve.lacks, step.events)):
            raise Outrun(f"What was logged at epoch {step.epoch} needs something from before epoch {self.horizon}.")
        if self._size + size > BATCH_BYTES:
            yield from self.flush()
        self._steps.append(step)
        self._size += size


def _merged(steps: list[Batch]) -> Batch:
    events = [event for step in steps for event in step.events]
    receipts = [receipt for step in steps for receipt in step.receipts]
    cuts = [Cut(len(step.events), len(step.receipts), step.time) for step in steps] if len(steps) > 1 else []
    return Batch(FORMAT, steps[-1].term, steps[0].epoch, steps[-1].time, "", events, receipts, cuts=cuts)
