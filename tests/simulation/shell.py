"""Models of a leader's shell, which has threads: taking in large values, and sending webhooks.

The core's account of uploads, a value's inspection and its carrying into the next log are the real ones.
"""

import io
from collections import deque

from epochboard.schemas import large
from epochboard.schemas.base import Ready
from epochboard.schemas.refusals import RefusalError
from epochboard.server.hosting.inspection import Question, inspect
from epochboard.server.hosting.responses import answer
from tests.simulation.kernel import Future


class Parts:
    """What the projections know of the large values of one log. It stands for their projector too."""

    def __init__(self, batches):
        self.projections, self._parts = self, {}
        for batch in batches:
            self.add(batch)

    def add(self, batch):
        for part in batch.parts:
            self._parts.setdefault(part.hash, {})[part.start] = part.text.encode()

    def text(self, hash):
        return b"".join(data for _, data in sorted(self._parts.get(hash, {}).items()))

    def use_lull(self):
        pass

    async def reach(self, epoch):
        pass

    async def has_value(self, value):
        return len(self.text(value.large)) == value.size

    async def spliced(self, spans):
        return b"".join(self.text(hash)[start:end] for hash, start, end in spans)


class Receiver:
    """Stands for a term's receiver and for its errands. A batch takes one part."""

    damage = None

    def __init__(self, server, replica, term, wake):
        self._server, self._replica, self._term, self._wake = server, replica, term, wake
        self._files, self._waiting, self._in_flight = {}, deque(), Future()

    @property
    def busy(self):
        return bool(self._waiting)

    def take(self):
        if not self._waiting:
            return []
        part, self._in_flight = self._waiting.popleft()
        return [part]

    def stored(self):
        self._in_flight.set()

    async def start(self, errand, epoch):
        self._server.spawn(self._receive(errand, errand.call))

    async def _receive(self, errand, piece):
        uploads = self._term.sequencer.uploads
        try:
            upload = uploads.admit((*errand.address, piece.id), piece, self._server.now())
            if piece.start == upload.received < upload.size:
                upload.received += self._files.setdefault(upload, io.BytesIO()).write(piece.data)
                if upload.received == upload.size:
                    await self._finish(uploads, upload, self._files.pop(upload))
            elif upload.received == upload.size and upload.value is None:
                return
            reply = Ready(upload.value is not None)
        except RefusalError as error:
            reply = error.refusal
        if self._server.host.leading is self._term:
            await self._term.respond(errand.address, [answer(errand.seq, reply)])

    async def _finish(self, uploads, upload, file):
        value = inspect(file, Question("", None))
        uploads.identify(upload, value.large)
        known = await self._replica.projector.has_value(value)
        upload.shared, upload.expires = upload.shared or known, float("inf")
        for start in () if known else range(0, value.size, large.PART_BYTES):
            text = file.getvalue()[start : start + large.PART_BYTES].decode()
            self._waiting.append((large.Part(value.large, start, text), stored := Future()))
            self._wake()
            await stored
        uploads.complete(upload, value.as_value(), self._server.now(), logged=not known)


class Courier:
    """Sends the outbox to the world, where a webhook may be lost, refused, or taken with its answer lost."""

    def __init__(self, server, sequencer, wake):
        self._server, self._sequencer, self._wake, self._under_way = server, sequencer, wake, set()
        sequencer.outreach.sending = server.run.world.webhooks is not None

    def send_what_is_due(self):
        outreach = self._sequencer.outreach
        for id, notice in outreach.outbox.items():
            if id not in self._under_way and id not in outreach.reports:
                self._under_way.add(id)
                self._server.spawn(self._deliver(notice))

    async def _deliver(self, notice):
        server, world = self._server, self._server.run.world
        await server.sleep(server.kernel.random.random() * 0.2)
        if taken := not server.kernel.chance(world.flakiness):
            world.webhooks.append(notice)
        await server.sleep(server.kernel.random.random() * 0.2)
        self._under_way.remove(notice.id)
        self._sequencer.delivered(notice, "" if taken and not server.kernel.chance(world.flakiness) else "HTTP 503")
        self._wake()
