"""Reads of any size. Every page of one read shows the same moment."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from epochboard.client.connection.link import Link
from epochboard.client.errors import Forbidden
from epochboard.schemas.footprints import Version
from epochboard.schemas.queries import Get, Page, Scan
from epochboard.schemas.records import Priority
from epochboard.schemas.reports import Listing
from epochboard.schemas.wire import Report

T = TypeVar("T")

KEYS_PER_CALL = 400
"""So many of the longest keys fit a command, even if every character needs escaping."""


async def get_all(link: Link, keys: Sequence[str], at: int | None, priority: Priority | None = None) -> list[Version]:
    found: list[Version] = []
    done = 0
    while done < len(keys):
        asked = tuple(keys[done : done + KEYS_PER_CALL])
        page = await link.call(Get(asked, at), Page, priority=priority)
        found += page.found
        at = page.at
        done += len(asked) if page.last is None else asked.index(page.last) + 1
    return found


async def get_readable(link: Link, keys: Sequence[str], at: int | None) -> dict[str, Version | None]:
    """Ahead of other work. Keys that the agent may not read are left out, and one with no value has None."""
    try:
        found = await get_all(link, keys, at, "interactive")
    except Forbidden:
        if len(keys) == 1:
            return {}
        half = len(keys) // 2
        return await get_readable(link, keys[:half], at) | await get_readable(link, keys[half:], at)
    return dict.fromkeys(keys) | {version.key: version for version in found}


async def scan_all(link: Link, scan: Scan, priority: Priority | None = None) -> list[Version]:
    found: list[Version] = []
    while True:
        page = await link.call(scan, Page, priority=priority)
        found += page.found
        if page.last is None:
            return found
        scan = replace(scan, after=page.last, at=page.at)


async def list_all(link: Link, report: Callable[[str], Report], item: type[T]) -> list[T]:
    """`report` makes the call for the page after a given place."""
    listing: Any = Listing
    items: list[T] = []
    after: str | None = ""
    while after is not None:
        page = await link.call(report(after), listing[item])
        items += page.items
        after = page.next
    return items
