"""Large values. The log holds the text of each once, in parts, and everything else holds a `Reference` in its place.

A reference is a JSON object with a tab inside each brace. No user's value can look like that: values are stored
compact, a string cannot hold a bare tab, and the server turns the tabs of every call into spaces. So an encoded value
is only ever passed on, never decoded and encoded again. No answer shows a reference: the value is spliced in.

A large list is a list of one reference, which stands for all its items. Appending to it is then like to any other.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import msgspec

from epochboard.schemas.base import Json, Shape
from epochboard.schemas.refusals import RefusalError, refuse
from epochboard.schemas.user_data import UserText

T = TypeVar("T")

PART_BYTES = 384 * 1024
"""The most text in one batch. Escaping can double it, and it must still fit a message."""
HEAD_CHARACTERS = 201
"""One more than a report's preview, which then knows that there is more."""

TAB = ord("\t")
"""As a number, which `in` finds several times sooner than bytes."""
_REFERENCE = re.compile(rb"\{\t[^\t]*\t\}")
_STARTS = re.compile(rb"\[?\{\t").match
_encode = msgspec.json.Encoder().encode


class Part(Shape, frozen=True):
    """Some of the JSON text of a large value."""

    hash: str
    start: int
    """In bytes of UTF-8."""
    text: UserText


class Checked(Shape, frozen=True):
    """What the rules ask of an effect's arguments, worked out while they were at hand."""

    schema: str
    """The digest of the one that they were checked against."""
    spelling: str = ""
    """The digest of their normal form: see `arguments`."""
    problem: str = ""


class Reference(Shape, frozen=True):
    large: str
    """The SHA-256 of the value's compact JSON."""
    size: int
    head: str
    items: bool = False
    """It stands for a list without its brackets."""
    digest: str = ""
    """Of an object, which may be arguments: see `fingerprints`."""
    checked: Checked | None = None

    def as_value(self) -> Json:
        marked = b"{\t%b\t}" % _encode(self)[1:-1]
        return Json(b"[%b]" % marked if self.items else marked)

    @property
    def span(self) -> "Span":
        return Span(self.large, int(self.items), self.size - self.items)


class Span(NamedTuple):
    """Some bytes of a large value."""

    hash: str
    start: int
    end: int


_decode = msgspec.json.Decoder(Reference).decode


def has_references(encoded: Json | bytes) -> bool:
    return TAB in bytes(encoded)


def references(encoded: Json | bytes) -> list[Reference]:
    """Those in a value, or in anything that was encoded with values in it."""
    return [_decode(found) for found in _REFERENCE.findall(encoded)] if has_references(encoded) else []


def reference(value: Json) -> Reference | None:
    """If the value starts with one."""
    return references(value)[0] if _STARTS(value) else None


def lost(why: str) -> RefusalError:
    return refuse("UploadLost", f"A large value must be uploaded again: {why}. Nothing was changed.")


def size(encoded: Json | bytes) -> int:
    """At least its length once its large values are spliced in."""
    if TAB not in bytes(encoded):
        return len(encoded)
    return len(encoded) + sum(each.size for each in references(encoded))


def abridged(thing: T) -> T:
    """For listings. In each reference's place is a string: the start of the value's JSON, and its size."""

    def shown(found: re.Match[bytes]) -> bytes:
        each = _decode(found[0])
        return _encode(f"{each.head[each.items :]}… ({each.size:,} bytes)")

    return map_values(thing, lambda value, _: Json(_REFERENCE.sub(shown, bytes(value))))


def start_of(value: Json, characters: int) -> str:
    """Of a value's JSON. Of a large one there are at most `HEAD_CHARACTERS`."""
    found = _REFERENCE.search(value)
    data = memoryview(value)[: min(found.start() if found else len(value), 4 * characters)]
    text = bytes(data).decode(errors="ignore")
    if found:
        each = _decode(found[0])
        text += each.head[each.items :]
    return text[:characters]


def cut(data: bytes) -> int:
    """How much of some text, given `PART_BYTES + 1` bytes of it, makes a part. No character is split."""
    end = min(len(data), PART_BYTES)
    while end < len(data) and data[end] & 0xC0 == 0x80:
        end -= 1
    return end


class Spliced:
    """An encoded answer as its reader gets it, without loading the large values in it."""

    def __init__(self, encoded: Json | bytes) -> None:
        data, at = bytes(encoded), 0
        self._runs: list[memoryview | Span] = []
        for found in _REFERENCE.finditer(data) if b"\t" in data else ():
            self._runs += memoryview(data)[at : found.start()], _decode(found[0]).span
            at = found.end()
        self._runs.append(memoryview(data)[at:])
        lengths = (run.end - run.start if isinstance(run, Span) else len(run) for run in self._runs)
        self._starts = [0, *accumulate(lengths)]

    def __len__(self) -> int:
        return self._starts[-1]

    def between(self, start: int, end: int) -> Iterator[bytes | Span]:
        for index in range(bisect_right(self._starts, start) - 1, len(self._runs)):
            run, first = self._runs[index], self._starts[index]
            if first >= end:
                return
            low, high = max(start - first, 0), min(end, self._starts[index + 1]) - first
            yield Span(run.hash, run.start + low, run.start + high) if isinstance(run, Span) else bytes(run[low:high])


def map_values(thing: T, change: Callable[[Json, Any], Json], container: Any = None) -> T:
    """A call with each of its values changed. `change` also gets the struct that holds the value."""
    mapped: Any = thing
    if isinstance(thing, Json):
        mapped = change(thing, container)
    elif isinstance(thing, msgspec.Struct):
        fields = msgspec.structs.asdict(thing).items()
        mapped = msgspec.structs.replace(thing, **{name: map_values(each, change, thing) for name, each in fields})
    elif type(thing) is tuple:
        mapped = tuple(map_values(each, change, container) for each in mapped)
    result: T = mapped
    return result
