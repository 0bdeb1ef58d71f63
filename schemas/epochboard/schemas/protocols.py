"""What each version of the protocol added, and what an older client is sent in its place.

A request states its client's version. A new value of a `Literal`, or a new kind of event, needs a line in `ADDITIONS`.
A new call needs none, since older clients never send it. Nor does a new field with a default: every release skips
fields that it does not know. Nothing is ever removed from a reply, or given another type.
What an older client sends is respelt by `upgrade`.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

import msgspec

from epochboard.schemas import upgrade
from epochboard.schemas.changes import CursorChange
from epochboard.schemas.events import (
    Answered,
    AssignmentChanged,
    BaseEvent,
    CheckoutChanged,
    ErasureChanged,
    Grouped,
    Logged,
    NoticeChanged,
    Redacted,
    TriggerChanged,
)
from epochboard.schemas.insight import EdgeKind
from epochboard.schemas.records import Concern
from epochboard.schemas.refusals import Code
from epochboard.schemas.wire import PROTOCOL

T = TypeVar("T")


class NewValue(NamedTuple):
    since: int
    among: Any
    """The `Literal` that gained it."""
    value: str
    stand_in: str | None
    """None only where every field of that type may be None."""


class NewEvent(NamedTuple):
    """It is left out of what an older client tails."""

    since: int
    kind: type[BaseEvent]


ADDITIONS: tuple[NewValue | NewEvent, ...] = (
    # It suspends a task at once. "Unavailable" would be sent again until the caller's timeout, to the same receipt.
    NewValue(2, Code, "ServerFault", "Overloaded"),
    NewValue(2, Code, "UploadLost", "InvalidInput"),
    NewValue(2, Code, "Outdated", "ReachChanged"),
    # Left uncaught, it too suspends the task, and so undoes nothing.
    NewValue(2, Code, "ChildFailed", "KeyReused"),
    NewValue(2, Code, "Compacted", "InvalidInput"),
    NewValue(2, EdgeKind, "caused", "follows"),
    NewValue(2, Concern, "runaway", None),
    NewValue(2, Concern, "horizon", None),
    NewValue(2, CursorChange, "dropped", "released"),
    NewValue(2, Concern, "handler", None),
    NewValue(2, Concern, "unwritten", None),
    NewValue(2, Code, "TaskFailed", "EffectFailed"),
    NewEvent(2, TriggerChanged),
    NewEvent(2, AssignmentChanged),
    NewEvent(2, CheckoutChanged),
    NewEvent(2, Grouped),
    NewEvent(2, Redacted),
    NewEvent(2, ErasureChanged),
    NewEvent(2, NoticeChanged),
    NewEvent(2, Answered),
)


def spoken(reply: T, protocol: int) -> T:
    """A reply or a refusal, in the terms that a client of that version knows."""
    for version in range(PROTOCOL, protocol, -1):
        reply = _before(version, reply)
    return reply


def _before(version: int, thing: Any) -> Any:
    if isinstance(thing, msgspec.Struct):
        changes = upgrade.as_before(thing) if version == 2 else {}
        stand_ins = _stand_ins(version, type(thing))
        for name in thing.__struct_fields__:
            value = changes.get(name, getattr(thing, name))
            older = _replaced(value, stand_ins[name]) if name in stand_ins else _before(version, value)
            if older is not value:
                changes[name] = older
        return msgspec.structs.replace(thing, **changes) if changes else thing
    if type(thing) in (list, tuple) and thing:
        return type(thing)(_before(version, each) for each in thing if not _is_new_event(version, each))
    if type(thing) is dict and thing:
        return {key: _before(version, each) for key, each in thing.items()}
    return thing


def _is_new_event(version: int, thing: object) -> bool:
    return type(thing) is Logged and NewEvent(version, type(thing.event)) in ADDITIONS


def _replaced(value: Any, stand_ins: dict[str, str | None]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_replaced(each, stand_ins) for each in value)
    if type(value) is dict:
        return {key: _replaced(each, stand_ins) for key, each in value.items()}
    return stand_ins.get(value, value)


@cache
def _stand_ins(version: int, shape: type[msgspec.Struct]) -> dict[str, dict[str, str | None]]:
    """By field, and then by the value that is new in that version."""
    found: dict[str, dict[str, str | None]] = {}
    for field in msgspec.structs.fields(shape):
        for each in ADDITIONS:
            if isinstance(each, NewValue) and each.since == version and each.among in _literals(field.type):
                found.setdefault(field.name, {})[each.value] = each.stand_in
    return found


def _literals(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Literal:
        yield annotation
    else:
        for part in get_args(annotation):
            yield from _literals(part)
