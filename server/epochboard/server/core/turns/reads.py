"""Recorded reads. The server logs what it returned, so nobody lists a read set, and nobody can invent one."""

from collections.abc import Collection

from msgspec.structs import replace

from epochboard.schemas import commands
from epochboard.schemas.events import WasRead
from epochboard.schemas.footprints import Mark
from epochboard.schemas.records import Task
from epochboard.schemas.refusals import Refusal, invalid
from epochboard.server.core.authority import grants
from epochboard.server.core.authority.ownership import enter
from epochboard.server.core.keys import groups, lookups
from epochboard.server.core.keys.staleness import CASCADE_LEVEL, Finding, moved_key, provenance
from epochboard.server.core.model.decision import Decision, Unfinished
from epochboard.server.core.model.prefixes import Reads
from epochboard.server.core.model.state import Turn
from epochboard.server.core.turns import conflicts, intents

MAX_MARKS = 200_000


def check_room(turn: Turn | None, more: int) -> None:
    if (count := more + (len(turn.marks) if turn else 0)) > MAX_MARKS:
        raise invalid(f"A turn makes at most {MAX_MARKS} reads; this would be {count}. A scan counts as one.")


def read(d: Decision, c: commands.Read) -> commands.Seen | Refusal:
    turn, task = enter(d, c)
    caller, at = d.caller, d.state.epoch + 1
    marks = _marks(d, c, task, at)
    if turn is not None and turn.session == caller.session and caller.seq in turn.asked:
        return commands.Seen(turn.asked[caller.seq], more=not c.tighten)
    check_room(turn, len(marks))
    task_id = task.id if task else ""
    if c.tighten:
        read = Reads(turn.marks if turn else ())
        marks = tuple(tightened for mark in marks for tightened in _tightened(turn, read, mark))
        return commands.Seen(d.emit(WasRead(caller.agent, c.turn, caller.session, marks, caller.seq, task_id)))

    if c.expected and (intent := intents.learned(d, c, task)):
        if not intent.granted:
            return commands.Seen(0, queued=True)
        at = d.next_epoch
        marks = _marks(d, c, task, at)
    keys: Collection[str] = c.keys
    if c.prefix is not None:
        keys = [key for mark in marks for key in d.state.under(mark.name)]
    elif len(marks) < len(keys):
        keys = dict.fromkeys(keys)
    taint, rests_on, stale = provenance(d.state, keys)
    unwitting = bool(stale) and not c.allow_stale
    if unwitting and d.state.level >= CASCADE_LEVEL:
        message = (
            f"{stale[0]!r} is stale: something it was derived from has changed. "
            "Derive it again, or read it with allow_stale=True."
        )
        finding = Finding("CausalCascade", message, tuple(moved_key(d.state, key) for key in stale))
        return replace(conflicts.refuse_turn(d, c.turn, task_id, finding), hopeless=True)
    d.emit(
        WasRead(
            caller.agent,
            c.turn,
            caller.session,
            marks,
            caller.seq,
            task_id,
            taint,
            rests_on,
            (),
            bool(stale),
            unwitting,
        )
    )
    if rests_on:
        groups.after_reading(d, c.turn)
    try:
        page = lookups.page(d, keys, at)
    except Unfinished:  # The read is recorded. Its client gets the values with a query, which can give way.
        return commands.Seen(at, more=True)
    return commands.Seen(at, page.found, page.last is not None)


def _marks(d: Decision, c: commands.Read, task: Task | None, at: int) -> tuple[Mark, ...]:
    if c.prefix is not None:
        if c.keys:
            raise invalid("A read names keys or a prefix, not both.")
        return tuple(Mark(part, at, "prefix", c.growth) for part in grants.readable(d, task, c.prefix))
    marks = {}
    for key in c.keys:
        grants.need_read(d, task, key)
        marks[key] = Mark(key, at, "key", c.growth)
    return tuple(marks.values())


def _tightened(turn: Turn | None, read: Reads, wanted: Mark) -> list[Mark]:
    """Strict marks for all of `wanted` that the turn has read, each as of when it did."""
    tightened = []
    for mark in turn.marks if turn and wanted.space == "prefix" else read.covering(wanted.name):
        if mark.covers(wanted.name) and mark.space in ("prefix", wanted.space):
            tightened.append(Mark(wanted.name, mark.at, wanted.space))
        elif wanted.space == "prefix" and mark.space != "outside" and wanted.covers(mark.name):
            tightened.append(replace(mark, growth=False))
    if not tightened:
        raise invalid(f"The turn has not read {wanted.name!r}, so there is no read of it to make strict.")
    return tightened
