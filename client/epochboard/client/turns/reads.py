"""A turn's reads.

The server is asked about a key at most once, so the version that it recorded is the one that the turn has.
Reads of different keys overlap; a scan goes alone.
"""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from epochboard.client.connection.paging import KEYS_PER_CALL, get_all, scan_all
from epochboard.client.errors import CausalCascade
from epochboard.client.turns import intents
from epochboard.client.turns.driver import Driver
from epochboard.client.values import decode
from epochboard.schemas.commands import Read, Seen
from epochboard.schemas.footprints import Version
from epochboard.schemas.queries import Scan


def view(driver: Driver, key: str, allow_stale: bool) -> Version | None:
    footprint = driver.state.footprint
    version = footprint.view(key, driver.link.sender.agent) if footprint.writes else footprint.versions.get(key)
    if version is not None and version.stale and not allow_stale:
        error = CausalCascade(f"The derived entry {key!r} is stale. Derive it again, or read it with allow_stale.")
        error.retryable = False
        raise error
    return version


def values_of(driver: Driver, keys: Iterable[str], allow_stale: bool, kind: Any) -> dict[str, Any]:
    values = {}
    for key in keys:
        if (version := view(driver, key, allow_stale)) is not None:
            values[key] = decode(version.value, kind, key)
    return values


async def read(driver: Driver, keys: tuple[str, ...], growth: bool, allow_stale: bool) -> None:
    state = driver.state
    reading, footprint = driver.reading, state.footprint
    while driver.scanning or (reading and not reading.isdisjoint(keys)):
        await driver.await_news()
    if state.phase != "open":
        state.require_open()
    unread = keys
    loose: tuple[str, ...] = ()
    if footprint.keys or footprint.prefixes or footprint.writes:
        needed = [(key, footprint.growth(key)) for key in keys if not footprint.overwrites(key)]
        unread = tuple(key for key, was in needed if was is None)
        loose = () if growth else tuple(key for key, was in needed if was)
    reading.update(keys)
    try:
        if loose:
            await _tighten(driver, loose, None)
        if unread:
            expected = () if state.habits is None or growth else state.habits.expected(unread)
            read = Read(
                unread,
                None,
                bool(growth),
                bool(allow_stale),
                False,
                expected,
                turn=state.id,
                known=state.known,
                task=state.held,
            )
            seen = await driver.ask(read, Seen)
            if seen.queued:
                await intents.await_turn(driver, first=not read.known)
                seen = await driver.ask(replace(read, expected=(), known=state.known), Seen)
            found = seen.found
            if seen.more:
                have = {version.key for version in found}
                rest = [key for key in unread if key not in have]
                found = found + await get_all(driver.link, rest, seen.at, driver.priority)
            for version in found:
                footprint.versions[version.key] = version
            for key in unread:
                footprint.keys[key] = bool(growth)
    finally:
        reading.difference_update(keys)
        if driver.news is not None:
            driver.announce()


async def scan(driver: Driver, prefix: str, growth: bool, allow_stale: bool) -> list[str]:
    """Returns the keys under the prefix that the turn has read or written, in order."""
    while driver.scanning or driver.reading:
        await driver.await_news()
    driver.state.require_open()
    driver.scanning = True
    try:
        await _scan(driver, prefix, growth, allow_stale)
    finally:
        driver.scanning = False
        driver.announce()
    footprint = driver.state.footprint
    return sorted(key for key in footprint.versions.keys() | footprint.writes.keys() if key.startswith(prefix))


async def _scan(driver: Driver, prefix: str, growth: bool, allow_stale: bool) -> None:
    state = driver.state
    footprint = state.footprint
    earlier = footprint.scanned(prefix)
    if not growth:
        # What the turn already has of this prefix is shown again, so it must now stand exactly.
        loose = tuple(key for key, was in footprint.keys.items() if was and key.startswith(prefix))
        for start in range(0, len(loose), KEYS_PER_CALL):
            await _tighten(driver, loose[start : start + KEYS_PER_CALL], None)
        inner = [other for other, was in footprint.prefixes.items() if was and other.startswith(prefix)]
        for other in dict.fromkeys([*inner, prefix] if earlier else inner):
            await _tighten(driver, (), other)
    if earlier is not None:
        return
    read = Read((), prefix, growth, allow_stale, turn=state.id, known=state.known, task=state.held)
    seen = await driver.ask(read, Seen)
    found = seen.found
    if seen.more:
        rest = Scan(prefix, found[-1].key if found else "", seen.at, task=state.held)
        found = found + await scan_all(driver.link, rest, driver.priority)
    for version in found:
        if footprint.growth(version.key) is None:
            footprint.versions[version.key] = version
    footprint.prefixes[prefix] = growth


async def _tighten(driver: Driver, keys: tuple[str, ...], prefix: str | None) -> None:
    state = driver.state
    await driver.ask(Read(keys, prefix, tighten=True, turn=state.id, known=state.known, task=state.held), Seen)
    state.footprint.keys.update(dict.fromkeys(keys, False))
    if prefix is not None:
        state.footprint.prefixes[prefix] = False
