"""Takes large values over to the next log: each just before the first batch that refers to it, and so no others.

Their text comes from the projections, and is checked against its hash, since the old log is about to go.
"""

import hashlib
from collections.abc import AsyncIterator

import msgspec

from epochboard.projections.store import ProjectionDamaged
from epochboard.schemas import large
from epochboard.schemas.base import Json
from epochboard.schemas.batches import Sealed
from epochboard.schemas.events import Committed, Forgot, KeyEvent
from epochboard.server.replica.replica import Replica

Referrer = str | int
"""A key that has had a large value, or the epoch of a commit with one as its result. A `Forgot` names these."""


class Values:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._carried: dict[str, set[Referrer]] = {}
        """By hash, the values that the new log's projections are sure to have, each with what refers to it there."""
        self._referred_to: dict[Referrer, set[str]] = {}

    async def needed_by(self, sealed: Sealed) -> AsyncIterator[large.Part]:
        batch, whole = sealed.stored.batch, len(sealed.messages) == 1
        values = large.references(sealed.messages[0] if whole else msgspec.json.encode(batch))
        for value in values:
            if value.large not in self._carried and await self._is_there(value):
                self._carried[value.large] = set()
                async for part in self._parts(value):
                    yield part
        for logged in (*batch.relics(), *batch.logged()) if self._carried else ():
            if isinstance(event := logged.event, Forgot):
                self._forget(event)
            elif values and isinstance(event, KeyEvent):
                for written in event.writes:
                    self._note_references(written.key, written.value)
                if isinstance(event, Committed):
                    self._note_references(logged.epoch, event.result)

    def _note_references(self, referrer: Referrer, value: Json) -> None:
        for each in large.references(value):
            if each.large in self._carried:
                self._carried[each.large].add(referrer)
                self._referred_to.setdefault(referrer, set()).add(each.large)

    def _forget(self, event: Forgot) -> None:
        """A value that loses its last referrer is carried again if it is needed again.

        The old log may not have it twice: there it may have had another referrer, which the new log lacks.
        """
        keys = [each.key for each in event.writes] + [key for key, _ in event.versions]
        referrers: list[Referrer] = [*keys, *event.results]
        for referrer in referrers:
            for hash in self._referred_to.pop(referrer, ()):
                self._carried[hash].remove(referrer)
                if not self._carried[hash]:
                    del self._carried[hash]

    async def _is_there(self, value: large.Reference) -> bool:
        """One that is not has been forgotten, further on in the log."""
        projector = self._replica.projector
        await projector.reach(self._replica.position.epoch)
        return await projector.projections.has_value(value)

    async def _parts(self, value: large.Reference) -> AsyncIterator[large.Part]:
        projections, digest, start = self._replica.projector.projections, hashlib.sha256(), 0
        while start < value.size:
            span = large.Span(value.large, start, min(start + large.PART_BYTES + 1, value.size))
            if (data := await projections.spliced([span])) is None:
                del self._carried[value.large]  # It has just been forgotten.
                return
            digest.update(data := data[: large.cut(data)])
            if not data or (start + len(data) == value.size and digest.hexdigest() != value.large):
                raise ProjectionDamaged("a large value in the projections is damaged: rebuild them from the log")
            yield large.Part(value.large, start, data.decode(errors="replace"))
            start += len(data)
