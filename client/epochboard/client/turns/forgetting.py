"""Finding out whether what was read has been forgotten or erased. The server can tell only while the turn is open."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Literal

from epochboard.client.connection.link import Link
from epochboard.client.connection.paging import get_readable, list_all
from epochboard.client.errors import Compacted, Forgotten, InvalidInput
from epochboard.client.results import Entry, entry_of
from epochboard.client.turns.state import TurnState
from epochboard.client.values import UNTYPED, decode
from epochboard.schemas.footprints import Version
from epochboard.schemas.reports import KeyHistory, Past

Loss = Literal["whole", "items", "unknown"]
"""What the history has lost of an entry. There is no telling behind the horizon, or after a restore to before then."""


def forgotten() -> Forgotten:
    return Forgotten("Something that was read has since been forgotten. Start afresh, without it.")


async def losses(link: Link, shown: Iterable[Entry], since: int) -> list[tuple[Entry, Loss]]:
    """The entries that the history may no longer have as they were shown. None was read before the epoch `since`."""
    by_epoch: defaultdict[int, list[Entry]] = defaultdict(list)
    for entry in shown:
        by_epoch[max(entry.epoch, since)].append(entry)
    lost: list[tuple[Entry, Loss]] = []
    for epoch, entries in by_epoch.items():
        try:
            left = await get_readable(link, [entry.key for entry in entries], epoch)
        except (Compacted, InvalidInput):
            lost += [(entry, "unknown") for entry in entries]
        else:
            lost += [(each, loss) for each in entries if each.key in left and (loss := _loss(each, left[each.key]))]
    return lost


def _loss(shown: Entry, left: Version | None) -> Loss | None:
    if left is None:
        return "whole"
    value = decode(left.value)
    return "items" if type(shown.value) is list and type(value) is list and len(value) < len(shown.value) else None


async def check_attempts(link: Link, attempts: Iterable[TurnState]) -> None:
    """Raises `Forgotten` if these attempts of a `run` read what was forgotten. docs/security.md lists what it misses.

    The erasure of another subject is no reason to, as far as it can tell: an open turn would only be tried again.
    """
    for attempt in attempts:
        for entry, loss in await losses(link, await _replaced(link, attempt), attempt.known):
            # An old derived value goes with its source, and its key's history does not say so.
            if (loss == "whole" and (attempt.subject or entry.origin == "derived")) or await _key_went(link, entry):
                raise forgotten()


async def _replaced(link: Link, attempt: TurnState) -> list[Entry]:
    """What it read, or was shown by a conflict, that its key no longer has."""
    shown = [*attempt.footprint.versions.values(), *filter(None, attempt.shown[1].values() if attempt.shown else ())]
    now = await get_readable(link, list({version.key: None for version in shown}), None)
    epochs = {key: version.epoch if version else 0 for key, version in now.items()}
    return [entry_of(version, UNTYPED) for version in shown if epochs.get(version.key, version.epoch) != version.epoch]


async def _key_went(link: Link, entry: Entry) -> bool:
    report = partial(KeyHistory, entry.key, brief=True, since=entry.epoch, newest=True)
    return any(past.change.written.kind == "forget" for past in await list_all(link, report, Past))
