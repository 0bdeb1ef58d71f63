"""Watches: the changes under a prefix, ordered and gap-free; and cursors, which remember a watch's position."""

from msgspec.structs import replace

from epochboard.schemas import commands, large, limits, queries, recall
from epochboard.schemas.archive import END
from epochboard.schemas.base import Done
from epochboard.schemas.footprints import Cause, Change
from epochboard.schemas.records import Cursor
from epochboard.schemas.refusals import Refusal, RefusalError, invalid, refuse
from epochboard.server.core.authority import grants, sessions
from epochboard.server.core.keys import lookups
from epochboard.server.core.model.decision import Decision
from epochboard.server.core.model.wakeups import NotYet, Wait

SPAN = 20_000
"""The most epochs that one query looks through, so that a watch from far back stalls nobody."""
PAGE_CHANGES = 500
_START_OVER = 'Start it with start="snapshot".'


def _check_epoch(d: Decision, epoch: int) -> None:
    if not 0 <= epoch <= d.state.epoch:
        raise invalid(f"A watch cannot start after epoch {epoch}: this board's epochs run to {d.state.epoch}.")


def watch(d: Decision, q: queries.Watch) -> queries.Changes | NotYet:
    prefixes = grants.readable(d, None, q.prefix)
    cursor = _taken(d, q.cursor, q.holder) if q.cursor else None
    if q.epoch is None:
        return queries.Changes([], d.state.epoch, END)
    _check_epoch(d, q.epoch)
    position = q.epoch, min(max(q.index, -1), END)
    if position < (d.history.horizon, END):
        # The horizon passes a cursor only where there is nothing for it to handle.
        if cursor is None or cursor.lost:
            d.history.need(q.epoch, f"A watch from epoch {q.epoch}", _START_OVER)
        position = d.history.horizon, END
    until = min(position[0] + SPAN, d.state.epoch)
    changes, more = d.history.changes_after(position, until, prefixes, PAGE_CHANGES, lookups.PAGE_BYTES)
    page = shown(d, changes)
    if more or len(page) < len(changes):
        return queries.Changes(page, page[-1].epoch, page[-1].index)
    reply = queries.Changes(page, until, END)
    if page or until < d.state.epoch:
        return reply
    topics = [("prefix", prefix) for prefix in prefixes] + ([("Cursor", q.cursor)] if q.cursor else [])
    return NotYet(reply, topics, lambda quiet: replace(q, epoch=max(quiet, until), index=END))


def shown(d: Decision, changes: list[Change]) -> list[Change]:
    """As many as fit, without the parts that could name what the watcher may not read."""
    page, size = [], 0
    for change in changes:
        if size >= lookups.PAGE_BYTES:
            break
        written = change.written
        if written.recalled:
            found = [] if written.redacted else lookups.page(d, [written.key], change.epoch).found
            written = recall.stated(written, bytes(found[0].value) if found else None)
        size += large.size(written.value)
        page.append(
            replace(change, written=replace(written, rests_on=(), vectors=(), taint="tainted" if written.taint else ""))
        )
    return page


def take_cursor(d: Decision, c: commands.HoldCursor) -> Cursor:
    limits.check_key(c.cursor, "cursor's name")
    limits.check_key(c.holder, "cursor's holder")
    grants.readable(d, None, c.prefix)
    cursor = d.state.table(Cursor).get(c.cursor)
    if cursor is None:
        start = d.state.epoch if c.start is None else c.start
        _check_epoch(d, start)
        # One that begins with a snapshot starts at 0, and cannot be told from one that wants all of history.
        if start:
            d.history.need(start + 1, f"A watch from epoch {start}", _START_OVER)
        cursor = Cursor(c.cursor, d.caller.agent, c.prefix, start, END, floor=d.history.horizon)
    _need_owner(d, cursor)
    if cursor.prefix != c.prefix:
        raise invalid(f"Cursor {c.cursor!r} follows {cursor.prefix!r}, not {c.prefix!r}. Use another name.")
    if cursor.holder not in ("", c.holder):
        lease = d.state.settings.lease
        message = f"Cursor {c.cursor!r} has a holder. It is free once that one closes it or is silent for {lease:g} s."
        raise RefusalError(Refusal("Busy", message, retry_after=1.0))
    return d.save(replace(cursor, session=d.caller.session, holder=c.holder), "held")


def drop_cursor(d: Decision, c: commands.DropCursor) -> Done:
    cursor = d.state.table(Cursor).get(c.cursor)
    if cursor is None:
        raise invalid(f"There is no cursor {c.cursor[:200]!r}.")
    _need_owner(d, cursor)
    if cursor.holder:
        message = f"Cursor {c.cursor!r} is in use. Stop its watch first."
        raise RefusalError(Refusal("Busy", message, retry_after=1.0))
    d.save(replace(cursor, dropped=True), "dropped", c.reason)
    return Done(d.state.epoch)


def _need_owner(d: Decision, cursor: Cursor) -> None:
    if not d.caller.acts_for(cursor.agent):
        raise refuse("Forbidden", f"Cursor {cursor.id!r} is another agent's. Use another name.")


def _taken(d: Decision, name: str, holder: str) -> Cursor:
    cursor = d.state.table(Cursor).get(name)
    if cursor is None or not holder or cursor.holder != holder:
        raise refuse("Fenced", f"This watch no longer holds cursor {name[:200]!r}. Nothing was changed; watch again.")
    _need_owner(d, cursor)
    return cursor


def _forward(d: Decision, cursor: Cursor, epoch: int, index: int) -> Cursor:
    _check_epoch(d, epoch)
    epoch, index = max((cursor.epoch, cursor.index), (epoch, min(max(index, 0), END)))
    return replace(cursor, epoch=epoch, index=index)


def cursor_moved_by(d: Decision, cause: Cause) -> Cursor:
    """The cursor as a commit will leave it. A watcher that has lost it cannot commit its reaction."""
    return _forward(d, _taken(d, cause.cursor, cause.holder), cause.epoch, cause.index)


def move(d: Decision, c: commands.MoveCursor) -> Done:
    cursor = _forward(d, _taken(d, c.cursor, c.holder), c.epoch, c.index)
    if c.release:
        d.save(replace(cursor, session=0, holder=""), "released")
    else:
        d.save(cursor, "moved")
    return Done(d.state.epoch)


def examine(d: Decision, cursor: Cursor) -> Wait | None:
    wait = sessions.lease(d, cursor.session, d.state.settings.lease)
    if wait is None and cursor.holder:
        d.save(replace(cursor, session=0, holder=""), "released", "its holder is gone")
    return wait
