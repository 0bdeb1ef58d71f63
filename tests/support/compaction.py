"""Compaction without a broker or projections."""

from contextlib import closing

from msgspec.structs import replace

from epochboard.schemas.batches import Chain, Position, seal
from epochboard.schemas.events import Logged, SessionClosed
from epochboard.server.compaction.rewrite import Rewrite
from epochboard.server.core.model.history import History

_GONE = SessionClosed("", 0)


class MemoryHistory(History):
    """It knows of the time before the horizon just what the projections would: the checkpoint's relics."""

    def __init__(self):
        super().__init__(None, 0)

    def load(self, batches):
        History.__init__(self, None, 0)
        for batch in batches:
            for logged in (*batch.relics(), *batch.logged()):
                self._skip_to(logged.epoch)
                self.add(logged)
            self.horizon = batch.epoch - 1 if batch.checkpoint else self.horizon
        self._skip_to(self.horizon + 1)

    def _skip_to(self, epoch):
        for gone in range(len(self._events) + 1, epoch):
            self.add(Logged(gone, 0.0, _GONE))

    def logged(self, epoch):
        if (logged := super().logged(epoch)).event is _GONE:
            self.need(epoch, "This call")
        return logged

    def kept(self, epoch):
        return None if self._events[epoch - 1].event is _GONE else self.event(epoch)


def read(messages):
    chain = Chain(Position())
    return [stored for sequence, message in enumerate(messages, 1) if (stored := chain.feed(sequence, message))]


def rewritten(plan, messages, meanwhile=lambda: None):
    """The next log's messages. `meanwhile` may add to the old ones, once the rewrite has chosen what to keep."""
    with closing(Rewrite(plan)) as rewrite:
        for stored in read(messages):
            list(rewrite.study(stored.batch))
        list(rewrite.choose())
        meanwhile()
        batches = [batch for stored in read(messages) for batch in rewrite.carry(stored)] + list(rewrite.flush())
    written, position = [], Position()
    for batch in filter(None, batches):
        sealed, position = seal(replace(batch, previous=position.hash), position.sequence, position.origin)
        written += sealed
    return written
