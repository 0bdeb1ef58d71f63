"""Finding out whether what was read has been forgotten or erased. The server can tell only while the turn is open."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from epochboard.client.connection.link import Link
from epochboard.client.connection.paging import KEYS_PER_CALL, get_all
from epochboard.client.errors import Compacted, Forbidden, Forgotten, InvalidInput
from epochboard.client.results import Entry
from epochboard.client.values import decode


async def check_not_forgotten(link: Link, shown: Sequence[Entry]) -> None:
    """Raises `Forgotten` if the board's history no longer has one of these entries."""
    for start in range(0, len(shown), KEYS_PER_CALL):
        if any(await asyncio.gather(*(_is_gone(link, each) for each in shown[start : start + KEYS_PER_CALL]))):
            raise Forgotten("Something that was read has since been forgotten. Start afresh, without it.")


async def _is_gone(link: Link, shown: Entry) -> bool:
    # With a lost grant, or on a board that was restored to before that epoch, there is no telling.
    with suppress(Forbidden, InvalidInput):
        try:
            found = await get_all(link, (shown.key,), shown.epoch)
        except Compacted as compacted:
            found = await get_all(link, (shown.key,), compacted.horizon)
        if not found:
            return True
        # An erasure by subject takes items out of a list.
        return type(shown.value) is type(then := decode(found[0].value)) is list and len(then) < len(shown.value)
    return False
