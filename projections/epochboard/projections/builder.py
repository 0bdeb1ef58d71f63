"""Makes new projections from a log's batches, beside those in use."""

from collections.abc import Awaitable, Callable

from epochboard.projections.store import Projections, Rows
from epochboard.schemas.batches import Stored

TRANSACTION_EVENTS = 6000

GiveWay = Callable[[], Awaitable[None]]


class Builder:
    def __init__(self, projections: Projections) -> None:
        self.projections, self._rows = projections, Rows()

    async def add(self, stored: Stored, give_way: GiveWay) -> None:
        for _ in self._rows.adding(stored):
            await give_way()
        if self._rows.size >= TRANSACTION_EVENTS:
            await self.write_rows()

    async def write_rows(self) -> None:
        rows, self._rows = self._rows, Rows()
        await self.projections.apply(rows)
