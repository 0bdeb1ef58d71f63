"""The erasures that a backup has missed. A restore logs them as asked, and the first leader carries them out."""

from collections.abc import Iterable

from msgspec.structs import replace

from epochboard.schemas.batches import Batch
from epochboard.schemas.checkpoint import End
from epochboard.schemas.events import ErasureChanged, TermBegan
from epochboard.schemas.fingerprints import keyed
from epochboard.schemas.records import Erasure
from epochboard.server.errors import ServerProblem


class Known:
    """What a backup says of erasures. Feed it every batch."""

    def __init__(self) -> None:
        self._secret = ""
        self._logged: set[tuple[object, ...]] = set()

    def feed(self, batch: Batch) -> None:
        self._secret = next((item.secret for item in batch.checkpoint if isinstance(item, End)), self._secret)
        for event in (*(relic.event for relic in batch.relics()), *batch.events):
            if isinstance(event, TermBegan):
                self._secret = self._secret or event.nonce
            elif isinstance(event, ErasureChanged):
                self._logged.add(_identity(event.record))

    def missed(self, erasures: Iterable[Erasure]) -> list[Erasure]:
        missed = {}
        for each in erasures:
            if each.board != keyed(self._secret, "board", ""):
                raise ServerProblem(f"{each.id} is of another board than this backup. Nothing was restored.")
            if [bool(each.subject), bool(each.key), bool(each.prefix)].count(True) != 1:
                raise ServerProblem(f"{each.id} must name one of a subject, a key or a prefix. Nothing was restored.")
            if _identity(each) not in self._logged:
                missed[_identity(each)] = each
        return list(missed.values())


def asking(erasures: list[Erasure], agent: str, epoch: int) -> list[ErasureChanged]:
    """The events that start at `epoch`. Each keeps the time at which it was first asked for, and so its deadline."""
    fresh = {"state": "asked", "redacted": 0, "unsettled": 0, "copies": (), "ended": 0.0}
    records = (replace(each, id=f"erasure-{at}", **fresh) for at, each in enumerate(erasures, epoch))
    return [ErasureChanged(agent, "asked", record) for record in records]


def _identity(erasure: Erasure) -> tuple[object, ...]:
    """Not its id, which a restore changes."""
    return erasure.created, erasure.subject, erasure.key, erasure.prefix
