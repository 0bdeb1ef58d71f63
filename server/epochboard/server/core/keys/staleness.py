"""Has a frontier moved past what was read? Versions count, not values."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import msgspec

from epochboard.schemas.archive import END
from epochboard.schemas.base import NULL, Json
from epochboard.schemas.events import Committed
from epochboard.schemas.footprints import WHOLE, Mark, RestsOn
from epochboard.schemas.refusals import Code, Moved
from epochboard.server.core.model.decision import Decision
from epochboard.server.core.model.prefixes import starts
from epochboard.server.core.model.state import Cell, Outside, State, Turn

STALE_LEVEL, CASCADE_LEVEL, ORDER_LEVEL, PHANTOM_LEVEL = 1, 2, 3, 4


@dataclass(frozen=True, slots=True)
class Finding:
    """An anomaly. The isolation level says whether it is refused or only recorded."""

    code: Code
    message: str
    changes: tuple[Moved, ...] = ()
    marks: tuple[Mark, ...] = ()
    """What a rebase would have to move."""


def passes(cell: Cell, mark: Mark, strict: bool = False) -> bool:
    """Whether a key has changed in a way that a read which covers it does not tolerate."""
    if cell.epoch <= mark.at:
        return False
    if strict or not mark.growth:
        return True
    if mark.space == "key":
        return cell.base > mark.at
    return not cell.died <= mark.at < cell.born


def covered(state: State, mark: Mark) -> Iterable[str]:
    if mark.space == "prefix":
        return state.under(mark.name)
    return (mark.name,) if mark.space == "key" and mark.name in state.cells else ()


def moved_key(state: State, key: str) -> Moved:
    cell = state.cells[key]
    return Moved(key, "key", cell.epoch, cell.agent)


def provenance(state: State, keys: Iterable[str]) -> tuple[str, RestsOn, list[str]]:
    """What reading these keys passes on: a taint, unfinished tasks, and which of the keys are stale."""
    taint, stale = "", []
    rests_on: list[str | int] = []
    for key in keys:
        if (cell := state.cells.get(key)) is not None and (cell.taint or cell.rests_on or cell.stale):
            taint = taint or cell.taint
            rests_on += cell.rests_on
            if cell.stale:
                stale.append(key)
    return taint, state.unfinished(tuple(rests_on)) if rests_on else (), stale


def stale_reads(state: State, turn: Turn, puts: Collection[str]) -> Finding | None:
    """`puts` are the keys that the turn puts or deletes, for which no growth is tolerated."""
    changes: dict[tuple[str, str], Moved] = {}
    marks = []
    scanned: dict[str, tuple[int, list[str]]] = {}
    """By prefix: an epoch, and the keys changed since. A turn may have scanned it many times."""
    for mark in turn.marks:
        if mark.space == "key":
            cell = state.cells.get(mark.name)
            if cell is None or cell.epoch <= mark.at or not passes(cell, mark, mark.name in puts):
                continue
            found = [moved_key(state, mark.name)]
        elif mark.space == "prefix":
            if not (found := _moved_under(state, mark, puts, scanned)):
                continue
        elif mark.unseen or not (found := list(_moved_outside(state, mark))):
            continue
        marks.append(mark)
        changes |= {(change.space, change.resource): change for change in found}
    if not marks:
        return None
    shown = tuple(changes.values())
    return Finding("StaleGeneration", f"What the turn read has changed: {describe(shown)}.", shown, tuple(marks))


def _moved_under(
    state: State, mark: Mark, puts: Collection[str], scanned: dict[str, tuple[int, list[str]]]
) -> list[Moved]:
    cells = state.cells
    since, keys = scanned.get(mark.name, (END, []))
    later = [key for key in (keys if since <= mark.at else state.under(mark.name)) if cells[key].epoch > mark.at]
    scanned[mark.name] = mark.at, later
    if not any(passes(cells[key], mark, key in puts) for key in later):
        return []
    # A rebase moves the whole scan, so even the growth that it tolerates must be shown.
    return [moved_key(state, key) for key in later]


def write_conflicts(state: State, turn: Turn, puts: Collection[str]) -> Finding | None:
    changed = []
    for key in puts:
        if (cell := state.cells.get(key)) is not None and cell.epoch > turn.start > 0:
            changed.append(key)
    unseen = []
    for mark in turn.marks:
        if mark.unseen:
            unseen.append(mark)
    return _overwrites(state, turn, changed, unseen) if changed or unseen else None


def _overwrites(state: State, turn: Turn, keys: list[str], unseen: list[Mark]) -> Finding | None:
    if keys:
        read = {mark.name for mark in turn.marks if mark.space == "key"}
        scanned = tuple(mark.name for mark in turn.marks if mark.space == "prefix")
        keys = [key for key in keys if key not in read and not starts(key, scanned)]
    if not keys and not unseen:
        return None
    shown = tuple(moved_key(state, key) for key in keys) + tuple(_overwritten(state, turn, mark) for mark in unseen)
    message = f"The turn would overwrite changes that it never saw: {describe(shown)}."
    return Finding("WriteConflict", message, shown, (*(Mark(key, turn.start) for key in keys), *unseen))


def _overwritten(state: State, turn: Turn, mark: Mark) -> Moved:
    frontier = state.outside.get(mark.name, Outside())
    known = frontier.writer and frontier.epoch > turn.start
    epoch, agent = (frontier.epoch, frontier.agent) if known else (mark.at, "")
    return Moved(mark.name, "outside", epoch, agent, now=_text(frontier.fingerprint))


def _moved_outside(state: State, mark: Mark) -> Iterator[Moved]:
    frontier = state.outside.get(mark.name, Outside())
    # With no writer, the frontier's agent only noticed the change.
    epoch, agent, now = frontier.epoch, frontier.agent if frontier.writer else "", frontier.fingerprint
    if unsettled := state.index.order.of(mark.name):
        # Observing waits for these, so each was released after the read, and is about to change the resource.
        effect = state.effects[unsettled[-1]]
        epoch, agent, now = max(epoch, effect.released), effect.agent, ""
    if epoch > mark.at:
        yield Moved(mark.name, "outside", epoch, agent, _text(mark.fingerprint), _text(now))


def _text(fingerprint: str) -> Json:
    return Json(msgspec.json.encode(fingerprint)) if fingerprint else NULL


def _author(change: Moved) -> str:
    return change.agent or ("someone outside" if change.space == "outside" else "the board")


def describe(changes: tuple[Moved, ...]) -> str:
    named = [f"{each.resource!r} (by {_author(each)}, at epoch {each.epoch})" for each in changes[:3]]
    return ", ".join(named) + (f" and {len(changes) - 3} more" if len(changes) > 3 else "")


def changed_basis(d: Decision, basis: tuple[Mark, ...], writer: str) -> str | None:
    """A resource in the basis that anyone but `writer` has changed."""
    state = d.state
    for mark in basis:
        if mark.at < d.history.horizon:
            return mark.name  # Nobody can tell any more.
        if mark.space == "outside":
            frontier = state.outside.get(mark.name)
            untouched = frontier is not None and frontier.touched <= mark.at
            if not untouched and any(by != writer for _, by in d.history.linked("move", mark.name, mark.at)):
                return mark.name
            continue
        for key in state.under(mark.name) if mark.space == "prefix" else (mark.name,):
            cell = state.cells.get(key)
            if cell is None or cell.epoch <= mark.at:
                continue
            if passes(cell, mark) and (cell.writer != writer or cell.foreign > mark.at):
                return key
        if mark.at < state.pruned and (gone := _deleted_since(d, mark, writer)):
            return gone
    return None


def _deleted_since(d: Decision, mark: Mark, writer: str) -> str | None:
    """A basis can be older than the tombstones, so the deletions that they would show are looked up."""
    for key in d.history.all_keys(mark.name) if mark.space == "prefix" else (mark.name,):
        cell = d.state.cells.get(key)
        if cell is not None and cell.born <= mark.at:
            continue
        changes = d.history.changes(key, mark.at, END)
        removals = [change.written.removes for change in changes]
        if not any(removals):
            continue
        if mark.growth and mark.space == "prefix" and not any(removals[:-1]):
            before = d.history.last_change(key, mark.at, WHOLE | {"append"})
            if before is None or before.written.removes:
                continue
        if any(_task_at(d, change.epoch) != writer for change in changes):
            return key
    return None


def _task_at(d: Decision, epoch: int) -> str:
    """The task that changed keys at this epoch. A retraction, an expiry or a `forget` is no task's."""
    event = d.history.event(epoch)
    return event.task if isinstance(event, Committed) else ""
