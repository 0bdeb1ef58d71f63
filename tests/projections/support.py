"""A log built by hand, and short ways to spell events."""

import msgspec

from epochboard.schemas import events, records
from epochboard.schemas.base import Json
from epochboard.schemas.batches import FORMAT, Batch, Position, Stored, seal
from epochboard.schemas.footprints import Written
from epochboard.schemas.reports import Viewer

OPERATOR = Viewer("root", records.Grants(operator=True))


class Log:
    def __init__(self):
        self.position = Position()
        self.batches = []

    def add(self, *logged):
        last = self.position
        batch = Batch(FORMAT, 1, last.epoch + 1, 1_700_000_000.1234567 + len(self.batches), last.hash, list(logged))
        _, self.position = seal(batch, last.sequence)
        self.batches.append(Stored(batch, self.position))
        return self.batches[-1:]

    @property
    def logged(self):
        return [logged for stored in self.batches for logged in stored.batch.logged()]


def viewer(agent, **grants):
    return Viewer(agent, records.Grants(**grants))


def raw(value):
    return Json(msgspec.json.encode(value))


def put(key, value=1, kind="put", **fields):
    return Written(key, kind, raw(value), **fields)


def commit(*writes, agent="ann", **fields):
    return events.Committed(agent, "turn", 1, writes=writes, **fields)


def forgot(*keys, **fields):
    return events.Forgot("root", tuple(Written(key, "forget") for key in keys), **fields)


def filler(count):
    return [events.SessionClosed("", 1)] * count


def changed(record, change="opened", **fields):
    return events.EVENT_OF[type(record)]("ann", change, record, **fields)


def task(id, agent="ann", state="running", **fields):
    return records.Task(id, state, agent, 1, 1, 0.0, **fields)


def effect(id, commit, index=0, agent="ann", tool="pay", key="", state="waiting", **fields):
    return records.Effect(id, state, tool, "print", key, agent, commit, index, "digest", f"once-{id}", 0.0, **fields)
