"""Hiding what an erasure has found. `Redacted` events name the past, and ordinary events restate the present.

So a log from which the named data has been taken replays to the same state as the one that had it.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from epochboard.schemas import recall
from epochboard.schemas.archive import END, R
from epochboard.schemas.assignments import of_task
from epochboard.schemas.base import Json
from epochboard.schemas.events import KIND_OF, Redacted, Retracted, in_parts
from epochboard.schemas.fingerprints import erased_key
from epochboard.schemas.footprints import BASES, Written
from epochboard.schemas.records import Approval, Assignment, Effect, Obligation, Record, Task
from epochboard.schemas.user_data import blanked
from epochboard.server.core.erasure.reach import Found
from epochboard.server.core.keys import derived
from epochboard.server.core.model.decision import Decision, Work
from epochboard.server.core.retraction.retract import MOST_WITHOUT


def needs_its_data(effect: Effect) -> bool:
    """A worker or a person still has to act on it."""
    doomed_or_tried = effect.state == "done" and (effect.fate is not None or effect.unconfirmed)
    return effect.unsettled or bool(effect.obligation) or doomed_or_tried


def look_ahead(d: Decision, found: Found) -> Work[None]:
    """Makes the look-ups of `hide`, which cannot give way, so that it finds their answers at hand."""
    for id in found.tasks:
        _with_dependants(d, _records(d, Task, [id]))
        yield
    for id in found.effects:
        _with_dependants(d, _records(d, Effect, [id]))
        yield


def hide(d: Decision, erasure: str, found: Found, subject: str = "") -> int:
    """Returns the epoch of the last redaction. An effect that needs its data is only told of the erasure."""
    effects = _records(d, Effect, found.effects)
    settled = [effect for effect in effects if not needs_its_data(effect)]
    tasks = _records(d, Task, found.tasks)
    taken = _with_dependants(d, [*tasks, *settled])
    quoters = (d.find(kind, id) for kind, id in sorted(found.quoting, key=lambda each: (each[0].__name__, each[1])))
    others = [
        each for each in quoters if each and each.id not in (found.tasks if type(each) is Task else found.effects)
    ]
    quoting = _with_dependants(d, others)
    for part in in_parts(
        keys=sorted(found.keys),
        versions=((key, epoch) for key, epochs in sorted(found.versions.items()) for epoch in sorted(epochs)),
        events=sorted({*found.commits, *found.searches, *found.retractions}),
        arguments=((effect.commit, effect.index) for effect in settled),
        records=map(_name, taken),
        quoting=map(_name, quoting),
    ):
        epoch = d.emit(Redacted(d.caller.agent, erasure, subject=subject, **part))
        subject = ""

    for record in quoting:
        _save_if_changed(d, record, blanked(record, quotes_only=True))
    for record in taken:
        _save_if_changed(d, record, _erased(d, record))
    for effect in effects:
        if needs_its_data(effect):
            d.save(replace(effect, erasures=(*effect.erasures, erasure)), "erasing")
    for task in _records(d, Task, {*found.commits.values()} - found.tasks):
        if _may_resume(task) and not task.forgot:
            d.save(replace(task, forgot=True), "forgot")
    _restate_keys(d, erasure, found)
    return epoch


def _records(d: Decision, kind: type[R], ids: Iterable[str]) -> list[R]:
    return [record for id in sorted(ids) if (record := d.find(kind, id))]


def _with_dependants(d: Decision, records: Iterable[Task | Effect]) -> list[Record]:
    found: list[Record] = []
    for record in records:
        found += [record, *_records(d, Obligation, d.history.ids("obligation", record.id))]
        found += _records(d, Assignment, [of_task(record.id)] if isinstance(record, Task) and record.started else [])
        found += _records(d, Approval, [record.approval] if isinstance(record, Effect) and record.approval else [])
    return found


def _name(record: Record) -> tuple[str, str]:
    return KIND_OF[type(record)], record.id


def _erased(d: Decision, record: Record) -> Record:
    if isinstance(record, Effect):
        key = record.key if record.erased or not record.key else erased_key(d.state.secret, record.key)
        return replace(blanked(record), key=key, erased=True, erasures=record.erasures, has_undo=False)
    if isinstance(record, Task):
        return replace(blanked(record), erased=True, forgot=record.forgot or _may_resume(record))
    return blanked(record)


def _may_resume(task: Task) -> bool:
    """It would then get a result that has gone as if it were whole. A parent resumes its completed children too."""
    return task.state not in ("failed", "cancelled")


def _save_if_changed(d: Decision, old: Record, new: Record) -> None:
    # The event that gave an effect its hashed key is blanked by a later erasure too, so that one says it again.
    if new != old or (isinstance(new, Effect) and new.erased):
        d.save(new, "erased")


def _restate_keys(d: Decision, erasure: str, found: Found) -> None:
    """As a retraction that takes no commit. Open turns that read what has gone must read again."""
    writes = tuple(filter(None, (_left(d, key, epochs) for key, epochs in sorted(found.versions.items()))))
    turns = [turn.id for turn in d.state.turns.values() if not turn.forgot and any(map(found.seen.touches, turn.seen))]
    if writes or turns:
        parts = in_parts(writes=writes, turns=turns)
        for part in parts:
            d.emit(Retracted(d.caller.agent, (), (), reason=erasure, more=part is not parts[-1], **part))
        derived.keys_changed(d, writes)


def _left(d: Decision, key: str, epochs: set[int]) -> Written | None:
    """What a key is left with, or None if its present value holds none of these versions."""
    history, cell, tail = d.history, d.state.cells.get(key), d.state.tails.get(key)
    if cell is None or cell.value is None:
        return None
    base = history.last_standing(key, END, BASES)
    start = (base.epoch, base.index - 1) if base else (0, 0)
    present = tuple(epoch for epoch in sorted(epochs) if epoch >= start[0] and not history.retracted_at(epoch))
    last = history.last_standing(key, END, BASES | {"append", "increment"})
    if not present or last is None or (last.written.kind == "increment" and not last.written.redacted):
        return None
    writes = (change.written for change in history.standing(key, start))
    first = next((each for each in writes if not (each.redacted or each.removes)), None)
    if first is None:
        return Written(key, "retract", absent=True)
    by_item = tail is not None and len(present) <= MOST_WITHOUT and all(map(tail.has, present))
    return Written(
        key,
        "retract",
        Json(b"[]") if recall.is_list(cell.value) else recall.stand_in(first.value),
        origin=cell.origin,
        taint=cell.taint,
        expires=cell.expires,
        derived=cell.derived,
        stale=cell.stale,
        rests_on=cell.rests_on,
        recalled=True,
        without=present if by_item and start[0] not in present else None,
    )
