"""Reading entries, now or at an epoch, a page at a time."""

from collections.abc import Iterable

from epochboard.schemas import large, limits, queries
from epochboard.schemas.base import Json
from epochboard.schemas.footprints import WHOLE, ChangeKind, Version
from epochboard.schemas.recall import extended
from epochboard.schemas.refusals import invalid
from epochboard.server.core.authority import grants
from epochboard.server.core.authority.ownership import held_task
from epochboard.server.core.model.decision import Decision

PAGE_BYTES = 512 * 1024
PAGE_KEYS = 5 * limits.PAGE_ITEMS
PAST_KEY = 10
"""How many keys of a page one counts as, if it must be looked up in the history."""
_WRITES: frozenset[ChangeKind] = WHOLE | {"append"}


def past_version(d: Decision, key: str, at: int, patient: bool = True) -> Version | None:
    """Unless it is `patient`, a long list that must be put together from the history raises `Unfinished`."""
    history = d.history
    write = latest = history.last_change(key, at, _WRITES | {"stale"})
    if latest is not None and latest.written.kind == "stale":
        write = history.last_change(key, at, _WRITES)
    if latest is None or write is None:
        return None
    last = write.written
    if last.removes or (last.redacted and not last.is_gap):
        return None
    value: Json | bytes | None = last.value
    if last.recalled or last.kind == "append":
        value = d.survey(history.recall(key, write.epoch), patient=patient)
    if value is None:
        return None
    return Version(key, Json(value), latest.epoch, write.agent, last.origin, latest.written.stale, bool(last.taint))


def page(
    d: Decision, keys: Iterable[str], at: int, stale: bool | None = None, limit: int = 0, brief: bool = False
) -> queries.Page:
    found: list[Version] = []
    size, count, last, state = 0, 0, None, d.state
    for key in keys:
        if size >= PAGE_BYTES or count >= PAGE_KEYS:
            return queries.Page(at, found, last)
        last, cell = key, state.cells.get(key)
        count += 1
        if (state.pruned if cell is None else cell.epoch) > at:
            count += PAST_KEY - 1
            if (entry := past_version(d, key, at, False)) is None:
                continue
            value = bytes(entry.value)
        elif cell is None or cell.value is None:
            continue
        else:
            value = _whole(d, key, cell.value, cell.recalled) if cell.recalled or key in state.tails else cell.value
            entry = Version(key, Json(value), cell.epoch, cell.agent, cell.origin, cell.stale, cell.taint != "")
        if stale is not None and stale != entry.stale:
            continue
        if large.TAB in value:
            entry = large.abridged(entry) if brief else entry
            size += large.size(entry.value) - len(value)
        found.append(entry)
        size += len(value) + len(key) + 64
        if limit and limit == len(found):
            count = PAGE_KEYS
    return queries.Page(at, found)


def _whole(d: Decision, key: str, value: bytes, recalled: int) -> bytes:
    if recalled:
        value = d.survey(d.history.recall(key, recalled), patient=False) or value
    return extended(value, d.state.tails[key].items) if key in d.state.tails else value


def check_epoch(d: Decision, epoch: int) -> None:
    if not 0 <= epoch <= d.state.epoch:
        raise invalid(f"There is no epoch {epoch}: this board's epochs run from 1 to {d.state.epoch}.")


def _moment(d: Decision, at: int | None) -> int:
    if at is None:
        return d.state.epoch
    check_epoch(d, at)
    d.history.need(at + 1, f"A read at epoch {at}")
    return at


def get(d: Decision, q: queries.Get) -> queries.Page:
    for key in q.keys:
        grants.need_read(d, None, key)
    return page(d, dict.fromkeys(q.keys), _moment(d, q.at))


def scan(d: Decision, q: queries.Scan) -> queries.Page:
    parts = grants.readable(d, held_task(d, q.task) if q.task else None, q.prefix)
    at = _moment(d, q.at)
    if at >= d.state.pruned:
        keys = (key for part in parts for key in d.state.under(part, q.after))
    else:
        keys = (key for part in parts for key in d.history.keys(part, q.after, PAGE_KEYS + 1))
    return page(d, keys, at, q.stale, q.limit, q.brief)
