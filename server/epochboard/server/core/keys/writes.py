"""What a turn's writes do to their keys: the values, origins, taints and expiries that the log then states."""

import msgspec
from msgspec.structs import replace

from epochboard.schemas import limits, vectors
from epochboard.schemas.base import Json
from epochboard.schemas.footprints import Mark, Origin, RestsOn, Write, Written
from epochboard.schemas.recall import add, is_list, is_number
from epochboard.schemas.records import Task
from epochboard.schemas.refusals import invalid
from epochboard.server.core.authority import grants
from epochboard.server.core.authority.ownership import forgotten
from epochboard.server.core.keys import similarity
from epochboard.server.core.model.decision import Decision
from epochboard.server.core.model.state import State, Turn


def authorize(d: Decision, turn: Turn | None, task: Task | None, writes: tuple[Write, ...]) -> dict[str, None]:
    """Returns the keys that they put or delete."""
    granted = d.caller.grants
    puts: dict[str, None] = {}
    for write in writes:
        if write.kind == "put" or write.kind == "delete":
            puts[write.key] = None
        grants.need_write(d, task, write.key)
        if not (granted.operator or granted.user):
            cell = d.state.cells.get(write.key)
            if write.origin == "user" or (cell is not None and cell.origin == "user"):
                raise grants.forbidden(d, f"write an entry of origin 'user', or over one ({write.key!r})", "--user")
        for barrier in d.state.barriers:
            if turn is not None and 0 < turn.start < barrier.epoch and barrier.covers(write.key):
                raise forgotten(f"This turn started earlier, and would write {write.key!r}:")
    return puts


def resolve(
    d: Decision, writes: tuple[Write, ...], reads: tuple[Mark, ...], taint: str, rests_on: RestsOn, stale: bool
) -> tuple[Written, ...]:
    """`stale` says that what was read is no longer true."""
    resolved: list[Written] = []
    searchable: list[Written] = []
    latest: dict[str, Written] = {}
    for write in writes:
        key = write.key
        if write.kind == "delete":
            written = Written(key, "delete", rests_on=rests_on)
        else:
            value = limits.canonical(write.value)
            own = taint or (f"the retrieved entry {key!r}" if write.origin == "retrieved" else "")
            written = Written(key, write.kind, value, 0, write.origin, own, rests_on=rests_on)
            if write.kind != "put":
                written = _added(d.state, written, latest.get(key) or _standing(d.state, key))
            elif write.origin == "derived":
                _need_sources(key, reads)
                written = replace(written, derived=d.next_epoch, stale=stale)
            if write.vectors:
                if write.kind != "put":
                    raise invalid(f"Only a put has vectors, and the write to {key!r} is an {write.kind}.")
                vectors.check(write.vectors)
                written = replace(written, vectors=write.vectors)
                searchable.append(written)
            if write.ttl is not None:
                limits.check_seconds(write.ttl, "A time to live")
                written = replace(written, expires=d.now + write.ttl)
        latest[key] = written
        resolved.append(written)
    if searchable:
        similarity.check_dimensions(d.state, searchable)
    return tuple(resolved)


def _need_sources(key: str, reads: tuple[Mark, ...]) -> None:
    if all((mark.space, mark.name) == ("key", key) for mark in reads):
        raise invalid(f"{key!r} cannot be derived from nothing: read its sources in the same turn, or use put.")


def _standing(state: State, key: str) -> Written:
    """The key as it is, in the form of a write that would make it so (but for a list's appended items)."""
    cell = state.cells.get(key)
    if cell is None or cell.value is None:
        return Written(key, "delete")
    return Written(key, "put", Json(cell.value), 0, cell.origin, cell.taint, cell.expires, rests_on=cell.rests_on)


def _added(state: State, new: Written, old: Written) -> Written:
    """An append or an increment. The entry keeps its expiry, and is trusted no more than its least part."""
    key = new.key
    if "derived" in (new.origin, old.origin):
        raise invalid(f"A derived entry is written whole, so {key!r} cannot take an {new.kind}. Use derive or put.")
    was_list = old.kind == "append" or is_list(old.value)
    if new.kind == "append" and not (old.removes or was_list):
        raise invalid(f"{key!r} does not hold a list, so nothing can be appended to it.")
    if new.kind == "increment":
        if not is_number(new.value):
            raise invalid(f"An increment of {key!r} must be by a number.")
        if not old.removes and (was_list or not is_number(old.value)):
            raise invalid(f"{key!r} does not hold a number, so it cannot be incremented.")
        by = msgspec.json.decode(new.value)
        total = add(0 if old.removes else msgspec.json.decode(old.value), by)
        if total is None:
            raise invalid(f"The increment would take {key!r} past the largest number that JSON readers accept.")
        new = replace(new, value=Json(msgspec.json.encode(total)), by=by)
    if old.removes:
        return new
    return replace(
        new,
        origin=least_trusted(old.origin, new.origin),
        taint=old.taint or new.taint,
        expires=old.expires,
        rests_on=state.unfinished(old.rests_on + new.rests_on),
    )


def least_trusted(a: Origin, b: Origin) -> Origin:
    return max(a, b, key=("user", "derived", "model", "retrieved").index)
