"""Finding out whether what was read has been forgotten or erased. The server can tell only while the turn is open."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from epochboard.client.connection.link import Link
from epochboard.client.connection.paging import get_all
from epochboard.client.errors import Compacted, Forbidden, Forgotten, InvalidInput
from epochboard.client.results import Entry
from epochboard.client.values import decode


async def check_not_forgotten(link: Link, shown: Iterable[Entry], since: int) -> None:
    """Raises `Forgotten` if the history no longer has one of these entries. None was read before the epoch `since`."""
    by_epoch: defaultdict[int, list[Entry]] = defaultdict(list)
    for entry in shown:
        by_epoch[max(entry.epoch, since)].append(entry)
    for epoch, entries in by_epoch.items():
        # There is no telling behind the horizon, without the grant, or on a board that was restored to before then.
        with suppress(Compacted, Forbidden, InvalidInput):
            found = await get_all(link, [entry.key for entry in entries], epoch, "interactive")
            left = {version.key: decode(version.value) for version in found}
            if any(entry.key not in left or _lost_items(entry.value, left[entry.key]) for entry in entries):
                raise Forgotten("Something that was read has since been forgotten. Start afresh, without it.")


def _lost_items(shown: object, left: object) -> bool:
    """An erasure by subject takes items out of a list."""
    return type(shown) is list and type(left) is list and len(left) < len(shown)
