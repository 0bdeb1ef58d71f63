"""Triggers. Each follows the changes under a prefix, as a cursor does, and each change is handled in one commit."""

from collections import defaultdict

from msgspec.structs import replace

from epochboard.schemas import assignments, commands, limits
from epochboard.schemas.archive import END
from epochboard.schemas.base import Done
from epochboard.schemas.events import Committed, WasRead
from epochboard.schemas.footprints import Change, Mark
from epochboard.schemas.records import Assignment, Trigger
from epochboard.schemas.refusals import compacted, invalid, refuse
from epochboard.server.core.assignments import handing, lanes
from epochboard.server.core.authority import grants
from epochboard.server.core.keys import watches
from epochboard.server.core.keys.lookups import PAGE_BYTES
from epochboard.server.core.model.decision import Decision
from epochboard.server.core.model.state import Turn
from epochboard.server.core.model.wakeups import Wait


def add(d: Decision, c: assignments.AddTrigger) -> Done:
    limits.check_key(c.name, "trigger's name")
    limits.check_prefix(c.prefix)
    _need_right(d, c.name, c.prefix)
    old = d.state.triggers.get(c.name)
    if old is None:
        if c.beginning and d.history.horizon:
            raise compacted(d.history.horizon, f"The trigger {c.name!r}", 'Use start="now".')
        start = 0 if c.beginning else d.state.epoch
        d.save(Trigger(c.name, d.caller.agent, c.prefix, start, END, c.priority), "added")
    elif old.prefix != c.prefix:
        raise invalid(
            f"The trigger {c.name!r} follows {old.prefix!r}, not {c.prefix!r}. "
            "Give this one another name, or remove that one with `epochboard trigger remove`."
        )
    elif old.priority != c.priority:
        d.save(replace(old, priority=c.priority), "added")
    return Done(d.state.epoch)


def _need_right(d: Decision, name: str, prefix: str) -> None:
    grants.need_serve(d, name)
    if not d.caller.grants.reads(prefix):
        raise grants.forbidden(d, f"read all of {prefix!r}", "--read PREFIX")


def remove(d: Decision, c: assignments.RemoveTrigger) -> Done:
    trigger = d.state.triggers.get(c.name)
    if trigger is None:
        raise invalid(f"There is no trigger {c.name[:200]!r}. `epochboard trigger list` shows those there are.")
    _need_right(d, trigger.id, trigger.prefix)
    d.save(replace(trigger, removed=True), "removed", c.reason)
    for id in list(d.state.index.lanes.get(trigger.id, {}).values()):
        handing.end(d, d.state.assignments[id], "dropped", f"{d.caller.agent} removed its trigger")
    return Done(d.state.epoch)


def examine(d: Decision, trigger: Trigger) -> Wait | None:
    """Takes in one page of changes a step, so that a trigger from far back stalls nobody."""
    if not lanes.has_room(d, trigger.id):
        return None
    if trigger.lagged == d.now:
        return Wait(at=d.now)
    position = max((trigger.epoch, trigger.index), (d.calm_through, END), (d.history.horizon, END))
    until = min(position[0] + watches.SPAN, d.state.epoch)
    room = min(watches.PAGE_CHANGES, lanes.MAX_KEYS - len(d.state.index.lanes.get(trigger.id, ())))
    changes, more = d.history.changes_after(position, until, (trigger.prefix,), room, PAGE_BYTES)
    lags = more or until < d.state.epoch
    if not changes and not lags:
        return Wait([("prefix", trigger.prefix)])
    by_key: dict[str, list[Change]] = defaultdict(list)
    for change in changes:
        by_key[change.written.key].append(change)
    for key, new in by_key.items():
        if id := d.state.index.lanes.get(trigger.id, {}).get(key):
            lane = d.state.assignments[id]
            d.save(replace(lane, behind=lane.behind + len(new)), "followed")
        else:
            lanes.open_lane(d, trigger, new[0], len(new) - 1)
    epoch, index = (changes[-1].epoch, changes[-1].index) if more else (until, END)
    d.save(replace(trigger, epoch=epoch, index=index, lagged=d.now if lags else 0.0), "moved")
    return None


def examine_change(d: Decision, assignment: Assignment) -> Wait | None:
    if assignment.state == "running":
        return handing.watch_worker(d, assignment)
    if d.history.retracted_at(assignment.origin):
        handing.end(d, assignment, "dropped", "its commit was retracted")
        return None
    retraction = [("commit", str(assignment.origin))]
    if assignment.state == "failed":
        if _standing(d, assignment) is not None:
            return Wait([*retraction, ("key", assignment.key)])
        handing.end(d, assignment, "dropped", "its value was forgotten")
        return None
    if assignment.due > d.now:
        return Wait(retraction, assignment.due)
    chosen = handing.choose(d, assignment)
    if isinstance(chosen, Wait):
        return chosen
    handing.send(d, assignment, chosen)
    return None


def _standing(d: Decision, assignment: Assignment) -> Change | None:
    change = d.history.change(assignment.origin, assignment.index)
    gone = (change.written.redacted and not change.written.removes) or d.history.retracted_at(change.epoch)
    return None if gone else change


def receive(d: Decision, c: assignments.Receive) -> assignments.Received:
    """The change is a parent, and a read that a later change does not make stale: that one has a turn of its own."""
    assignment = handing.own(d, c.assignment, c.fence)
    grants.need_read(d, None, assignment.key)
    if (change := _standing(d, assignment)) is None:
        return assignments.Received()
    written, cell = change.written, d.state.cells.get(assignment.key)
    # An item shows nothing of its list, and an old total or restored value may rest on what has been retracted since.
    current = cell is not None and cell.epoch == change.epoch and written.kind != "append"
    past = (Mark(assignment.key, change.epoch + 1),) if current or written.kind in ("put", "delete") else ()
    parents = (change.epoch,) if isinstance(d.history.event(change.epoch), Committed) else ()
    read = WasRead(d.caller.agent, c.turn, d.caller.session, (), d.caller.seq, "", written.taint)
    rests_on = d.state.unfinished(written.rests_on)
    at = d.emit(replace(read, rests_on=rests_on, parents=parents, past=past, assignment=assignment.id))
    return assignments.Received(watches.shown(d, [change])[0], at)


def handled_by(d: Decision, c: commands.Commit, handles: commands.Held, turn: Turn | None) -> Assignment:
    """The assignment that this commit would finish."""
    assignment = handing.own(d, handles.id, handles.fence)
    cause = c.cause and (c.cause.epoch, c.cause.index)
    if assignment.kind != "change" or turn is None or cause != (assignment.origin, assignment.index):
        raise invalid("A commit that handles a change has received it, and names it as its cause.")
    if _standing(d, assignment) is None:
        raise refuse("CausalCascade", "The change that this turn handles has been retracted or forgotten.")
    return assignment


def subjects_of(d: Decision, assignment: Assignment) -> tuple[str, ...]:
    """Whoever handles a change handles the data of that change's subjects."""
    event = d.history.event(assignment.origin)
    return event.subjects if isinstance(event, Committed) else ()
